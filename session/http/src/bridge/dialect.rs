//! The shapes in which each kind of client expects errors, events and listings.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::problem::Problem;
use crate::body::{Body, error_response};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    OpenAi,
    Anthropic,
    /// Results and errors as every other door has them.
    Tenure,
}

impl Dialect {
    pub(super) fn of(request: &Parts) -> Self {
        match super::without_version(request.uri.path()).split('/').next() {
            Some("chat" | "responses" | "embeddings") => Self::OpenAi,
            Some("messages") => Self::Anthropic,
            Some("call" | "policy" | "health") => Self::Tenure,
            _ if request.headers.contains_key("anthropic-version") => Self::Anthropic,
            _ => Self::OpenAi,
        }
    }

    pub(super) fn error(self, problem: &Problem) -> Value {
        let (code, message) = (problem.code(), problem.error.message());
        let kind = self.error_type(problem.status);
        match self {
            Self::OpenAi => {
                let param = problem.error.detail("path");
                json!({"error": {"type": kind, "code": code, "message": message, "param": param}})
            }
            Self::Anthropic => {
                json!({"type": "error", "error": {"type": kind, "code": code, "message": message}})
            }
            Self::Tenure => json!({"error": problem.error}),
        }
    }

    /// As [`error`](Self::error), whose tree would round the numbers in Tenure's details.
    fn error_text(self, problem: &Problem) -> String {
        let text = match self {
            Self::Tenure => serde_json::to_string(&BTreeMap::from([("error", &problem.error)])),
            _ => serde_json::to_string(&self.error(problem)),
        };
        text.unwrap_or_default()
    }

    fn error_type(self, status: StatusCode) -> &'static str {
        match (status.as_u16(), self) {
            (401, _) => "authentication_error",
            (402, Self::OpenAi) => "insufficient_quota",
            (402, _) => "billing_error",
            (403, _) => "permission_error",
            (404, Self::Anthropic) => "not_found_error",
            (413, Self::Anthropic) => "request_too_large",
            (429, _) => "rate_limit_error",
            (..500, _) => "invalid_request_error",
            (_, Self::OpenAi) => "server_error",
            (504, _) => "timeout_error",
            _ => "api_error",
        }
    }

    pub(super) fn response(self, problem: &Problem) -> Response<Body> {
        let mut response = error_response(problem.status, self.error_text(problem));
        let headers = response.headers_mut();
        headers.extend(problem.retry_after().map(|seconds| (RETRY_AFTER, seconds.into())));
        if problem.is_final() {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }

    pub(super) fn error_event(self, problem: &Problem) -> Bytes {
        event((self != Self::OpenAi).then_some("error"), &self.error_text(problem)).into()
    }

    /// The entry for an alias in a list of models.
    pub(super) fn model(self, id: &Value) -> Value {
        if self == Self::Anthropic {
            json!({"type": "model", "id": id, "display_name": id, "created_at": "1970-01-01T00:00:00Z"})
        } else {
            json!({"object": "model", "id": id, "created": 0, "owned_by": "tenure"})
        }
    }

    pub(super) fn models(self, ids: &[&Value]) -> Value {
        let data = Vec::from_iter(ids.iter().map(|id| self.model(id)));
        if self == Self::Anthropic {
            json!({"data": data, "has_more": false, "first_id": ids.first(), "last_id": ids.last()})
        } else {
            json!({"object": "list", "data": data})
        }
    }
}

/// A server-sent event. A line break would begin another field, and in JSON it is mere spacing.
pub(super) fn event(name: Option<&str>, data: &str) -> String {
    let one_line = |text: &str| text.replace(['\r', '\n'], " ");
    let name = name.map(|name| format!("event: {}\n", one_line(name))).unwrap_or_default();
    format!("{name}data: {}\n\n", one_line(data))
}
