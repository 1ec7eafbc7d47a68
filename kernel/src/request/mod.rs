//! Requests: from admission to the one outcome. Start with [`dispatch()`].

mod admit;
mod audit;
mod call;
mod dispatch;
mod judge;
mod node;
mod recheck;
mod running;
mod span;

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::ScopeId;
use crate::door::ReplyTo;
use crate::handler::Json;
pub use call::{Call, Outcome, Reply, Revoker};
pub(crate) use dispatch::dispatch;
pub(crate) use node::{RequestNode, RequestRole};
pub(crate) use recheck::revoke_disallowed;

/// Names a request, as `SCOPE.NUMBER`. A kernel never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId {
    pub(crate) scope: ScopeId,
    pub(crate) number: u64,
}

impl RequestId {
    /// The scope that the request was made in.
    pub fn scope(self) -> ScopeId {
        self.scope
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.scope, self.number)
    }
}

/// A request to [dispatch](crate::Scope::dispatch). It says what is asked, never who asks.
#[must_use]
pub struct Request<'a> {
    method: &'a str,
    params: Json<'a>,
    timeout: Option<Duration>,
    preferred_result_bytes: Option<usize>,
    full_progress: bool,
    pub(crate) reply_to: Option<ReplyTo>,
}

impl<'a> Request<'a> {
    /// A request whose params are a JSON tree. Its result will be one too, unless the handler
    /// gives a `RawValue`.
    pub fn value(method: &'a str, params: Value) -> Self {
        Self::new(method, Json::Value(params))
    }

    /// A request whose params are JSON text. Its result will be text too.
    ///
    /// The door that read the text bounds its size and nesting.
    pub fn text(method: &'a str, params: &'a str) -> Self {
        Self::new(method, Json::Text(params.into()))
    }

    /// As [`text`](Self::text), for a door that has rewritten the params.
    pub fn owned_text(method: &'a str, params: String) -> Self {
        Self::new(method, Json::Text(params.into()))
    }

    fn new(method: &'a str, params: Json<'a>) -> Self {
        Self {
            method,
            params,
            timeout: None,
            preferred_result_bytes: None,
            full_progress: false,
            reply_to: None,
        }
    }

    /// Asks the handler for a result of at most `bytes`, if need be a first part. It is a wish, not
    /// a limit: see [`Context::preferred_result_bytes`](crate::Context::preferred_result_bytes).
    pub fn prefer_result_bytes(mut self, bytes: usize) -> Self {
        self.preferred_result_bytes = Some(bytes);
        self
    }

    /// Asks the handler to report all its output as progress, however much there is. See
    /// [`Context::wants_full_progress`](crate::Context::wants_full_progress).
    pub fn full_progress(mut self) -> Self {
        self.full_progress = true;
        self
    }

    /// Shortens the scope's timeout for this request. It cannot lengthen it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method).finish_non_exhaustive()
    }
}
