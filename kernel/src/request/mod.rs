//! Requests: from admission to the one outcome.

mod admit;
mod call;
mod dispatch;
mod driver;
mod judge;
mod node;
mod outlet;
mod record;
mod settle;

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::ScopeId;
use crate::handler::Json;
pub use call::{Call, Outcome, Reply, Revoker};
pub(crate) use dispatch::dispatch;
pub(crate) use judge::{Claim, Condition, Passed, reconsider};
pub(crate) use node::{RequestNode, RequestRole};
use outlet::Port;
pub use outlet::{Outlet, Progress};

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
    outlet: Option<Port>,
}

impl<'a> Request<'a> {
    /// A request whose params are a JSON tree. Its result will be one too.
    #[inline]
    pub fn value(method: &'a str, params: Value) -> Self {
        Self { method, params: Json::Value(params), timeout: None, outlet: None }
    }

    /// A request whose params are JSON text. Its result will be text too.
    ///
    /// The door that read the text bounds its size and nesting.
    #[inline]
    pub fn text(method: &'a str, params: &'a str) -> Self {
        Self { method, params: Json::Text(params.into()), timeout: None, outlet: None }
    }

    /// Shortens the scope's timeout for this request. It cannot lengthen it.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sends the request's progress to `outlet`, marked with `tag`, and holds its result to the
    /// outlet's limits.
    #[inline]
    pub fn outlet(mut self, outlet: &Outlet, tag: u64) -> Self {
        self.outlet = Some(Port { outlet: outlet.clone(), tag, envelope: 0 });
        self
    }

    /// Counts `bytes` that the door will wrap around the result against the limit of the
    /// [outlet](Self::outlet), which must be set first.
    #[inline]
    pub fn envelope(mut self, bytes: usize) -> Self {
        if let Some(port) = &mut self.outlet {
            port.envelope = bytes;
        }
        self
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method).finish_non_exhaustive()
    }
}
