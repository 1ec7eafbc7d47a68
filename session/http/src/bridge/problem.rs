//! From the kernel's errors to statuses.

use http::StatusCode;
use serde_json::Value;
use tenure::{Error, ErrorKind, Reason};

/// An error, and the status that it is sent with.
pub(super) struct Problem {
    pub(super) status: StatusCode,
    pub(super) error: Error,
}

impl Problem {
    /// One that arose before any request was dispatched.
    pub(super) fn own(status: StatusCode, code: &str, message: impl Into<String>) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => ErrorKind::Closed,
            StatusCode::FORBIDDEN => ErrorKind::Denied,
            StatusCode::PAYLOAD_TOO_LARGE => ErrorKind::TooLarge,
            StatusCode::TOO_MANY_REQUESTS => ErrorKind::Busy,
            _ => ErrorKind::InvalidRequest,
        };
        Self { status, error: Error::new(kind, message).with("code", code) }
    }

    /// Its `code`, or else its kind.
    pub(super) fn code(&self) -> &str {
        self.error.code().unwrap_or(self.error.kind().as_str())
    }

    /// In whole seconds.
    pub(super) fn retry_after(&self) -> Option<u64> {
        self.error.detail("retry_after")?.as_f64().map(|seconds| seconds.ceil() as u64)
    }

    /// Whether a client that retries on this status by itself should be told not to.
    pub(super) fn is_final(&self) -> bool {
        matches!(self.error.kind(), ErrorKind::Revoked | ErrorKind::Closed | ErrorKind::Internal)
            || self.code() == "not_configured"
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { status: status_of(&error), error: without_echo(error) }
    }
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::ParseError | ErrorKind::InvalidRequest | ErrorKind::InvalidParams => {
            StatusCode::BAD_REQUEST
        }
        ErrorKind::UnknownMethod => StatusCode::NOT_FOUND,
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::OverBudget => StatusCode::PAYMENT_REQUIRED,
        ErrorKind::Revoked | ErrorKind::Closed => match error.reason() {
            Some(Reason::Closed | Reason::Restart | Reason::Shutdown) => StatusCode::UNAUTHORIZED,
            Some(Reason::Budget) => StatusCode::PAYMENT_REQUIRED,
            Some(Reason::GrantChanged) => StatusCode::FORBIDDEN,
            Some(Reason::Deadline) => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        },
        ErrorKind::Failed => match error.code() {
            Some("rate_limited") => StatusCode::TOO_MANY_REQUESTS,
            Some("upstream_timeout") => StatusCode::GATEWAY_TIMEOUT,
            Some("upstream_error" | "broken_reply") => StatusCode::BAD_GATEWAY,
            Some("upstream_refused") => match error.detail("status").and_then(Value::as_u64) {
                Some(404) => StatusCode::NOT_FOUND,
                Some(413) => StatusCode::PAYLOAD_TOO_LARGE,
                Some(422) => StatusCode::UNPROCESSABLE_ENTITY,
                // These are about the host's account, and the caller would take them for its own.
                Some(401..=403 | 407) => StatusCode::BAD_GATEWAY,
                _ => StatusCode::BAD_REQUEST,
            },
            Some("not_configured") => StatusCode::SERVICE_UNAVAILABLE,
            Some("wrong_api") => StatusCode::BAD_REQUEST,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        },
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// serde quotes the value that it could not use, which may be a prompt.
fn without_echo(error: Error) -> Error {
    const QUOTING: [&str; 3] = ["invalid type: ", "invalid value: ", "unknown variant "];
    match error.kind() {
        ErrorKind::UnknownMethod => {
            let message = "there is no such method; `host.capabilities` lists those you may call";
            Error::new(ErrorKind::UnknownMethod, message)
        }
        ErrorKind::InvalidParams if QUOTING.iter().any(|it| error.message().contains(it)) => {
            // A message that was cut short ends inside the value.
            let whole = Some(error.message()).filter(|message| !message.ends_with('…'));
            let expected = whole.and_then(|message| message.rsplit_once(", expected "));
            let expected = expected.map_or("another type or value", |(_, expected)| expected);
            let path = error.detail("path").and_then(Value::as_str).unwrap_or_default();
            Error::invalid_params(path, format!("expected {expected}"))
        }
        _ => error,
    }
}
