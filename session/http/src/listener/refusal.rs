use std::borrow::Cow;

use http::StatusCode;

/// Why a request was turned away before any route saw it. It holds nothing of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    status: StatusCode,
    code: &'static str,
    message: Cow<'static, str>,
}

impl Refusal {
    pub(crate) fn new(
        status: StatusCode,
        code: &'static str,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self { status, code, message: message.into() }
    }

    /// The status that the reply will have.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// A name for programs to match on, such as `invalid_token`.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The cause and what would mend it.
    pub fn message(&self) -> &str {
        &self.message
    }
}
