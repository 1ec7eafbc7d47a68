//! Scopes: the nodes that carry authority.

mod group;
mod node;
mod route;
#[cfg(feature = "tower")]
mod service;
mod spec;

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use crate::request::{self, revoke_disallowed};
use crate::tree::Step;
use crate::{
    Authority, BoxError, Branch, Call, CancellationToken, Closing, Error, Grant, Handler, Limits,
    Reason, Request, Task, provider,
};
pub use group::CallGroup;
pub(crate) use node::{Origin, ScopeNode, ScopeRole};
pub(crate) use route::{Route, Routes};
pub use spec::ScopeSpec;

/// Names a scope. A kernel never uses an id twice. Those of two kernels may display alike, but are
/// never equal, so a handler that both have can keep state by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId {
    pub(crate) kernel: u64,
    pub(crate) number: u64,
}

impl fmt::Display for ScopeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// A node in the tree of authority: a session, a connection, a job, a lease.
///
/// This is a handle: clones name the same scope, and dropping them closes nothing (but see
/// [`close_on_drop`](Self::close_on_drop)). Once the scope is closed, every handle stays dead.
#[derive(Clone)]
pub struct Scope(pub(crate) Arc<ScopeNode>);

impl Scope {
    /// Opens a scope beneath this one, with at most its authority.
    ///
    /// A deny or ask rule that [could match nothing](crate::Kernel::validate_rule) is an
    /// `invalid_params` error, since what it was meant to guard would stay open.
    pub fn open(&self, spec: ScopeSpec) -> Result<Self, Error> {
        self.0.open(spec, Origin::Host).map(Self)
    }

    /// Makes one request and waits for its result. Dropping the future cancels the request.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Error> {
        self.dispatch(Request::value(method, params)).await?.into_value()
    }

    /// Starts a request. The handler runs right here until it first waits, and then in a task of
    /// its own, so a request that never waits costs no task.
    pub fn dispatch(&self, request: Request<'_>) -> Call {
        request::dispatch(&self.0, None, request)
    }

    /// Revokes this scope and all beneath it. Nothing starts there once this has returned.
    pub fn revoke(&self, reason: Reason) {
        self.0.revoke(reason);
    }

    /// Revokes this scope before it returns; await the result to wait for all that it started.
    ///
    /// Concurrent callers share one attempt. A later call reruns the steps that failed.
    pub fn close(&self) -> Closing {
        self.0.close(Reason::Closed)
    }

    /// Wraps the handle in a guard that revokes the scope when it is dropped.
    pub fn close_on_drop(self) -> CloseOnDrop {
        CloseOnDrop(self)
    }

    /// Replaces this scope's grant. Requests and leases beneath it that the new grant would not
    /// have let through are revoked before this returns; await the result to wait for them.
    ///
    /// If one of its deny or ask rules [could match nothing](crate::Kernel::validate_rule), the
    /// scope is denied everything until it gets another grant. Each denial names that rule, and
    /// so does the result.
    pub fn set_grant(&self, grant: Grant) -> Closing {
        let fault = self.0.core.registry.validate(grant.restrictions()).err();
        // Also in a revoked scope, since the next root takes over the grant of the last.
        self.0.replace_grant(fault.clone().map_or(grant, Grant::denying_all));
        let closing = revoke_disallowed(&self.0);
        // A kernel that has shut down knows no methods, so there every rule would be reported.
        match fault.filter(|_| self.revoked().is_none()) {
            Some(fault) => closing.reporting(fault.to_string()),
            None => closing,
        }
    }

    /// As [`Context::rely_on`](crate::Context::rely_on): revokes this scope as soon as the grants make
    /// `holds` false, which may be now.
    pub fn rely_on(
        &self,
        holds: impl Fn(&Authority) -> bool + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.0.conditions.lock().push(Arc::new(holds));
        if let Some(reason) = self.0.reason_to_revoke() {
            self.revoke(reason);
        }
        self.ensure_open()
    }

    /// Runs a task that ends with this scope.
    pub fn spawn<F>(&self, task: F) -> Result<Task<F::Output>, Error>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.0.spawn(task)
    }

    /// Runs a task that is told to stop and then awaited, such as the supervisor of a process.
    ///
    /// Revocation does not drop it. Its token is cancelled in its turn among the scope's
    /// [clean-up steps](Self::defer), so once all beneath the scope has ended. A close then waits
    /// one grace for it, and names it if it is still running.
    pub fn spawn_graceful<F>(
        &self,
        name: impl Into<String>,
        task: impl FnOnce(CancellationToken) -> F,
    ) -> Result<Task<F::Output>, Error>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.0.spawn_graceful(name.into(), task)
    }

    /// Adds a clean-up step, to run once this scope is revoked and all beneath it has ended.
    ///
    /// Steps run newest first, and one that fails or hangs does not stop the rest. One that fails
    /// is kept, with all that it holds, and runs again on the next [`close`](Self::close).
    pub fn defer<Fut>(
        &self,
        name: impl Into<String>,
        step: impl FnMut() -> Fut + Send + 'static,
    ) -> Result<(), Error>
    where
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.0.defer(Step::repeatable(name.into(), step)?)
    }

    /// Why this scope was revoked, if it was.
    pub fn revoked(&self) -> Option<Reason> {
        self.0.reason()
    }

    /// A token that is cancelled when this scope is revoked. Cancelling it closes nothing.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.0.token()
    }

    /// The live tree from this scope down. It is read node by node, not at one instant.
    pub fn inspect(&self) -> Branch {
        Branch::of_scope(self.0.clone(), &self.0)
    }

    /// Tells [inspection](Self::inspect) of something that the scope owns, such as a process.
    pub fn label(&self, label: impl Into<String>) {
        self.0.add_label(label.into());
    }

    /// This scope's id.
    pub fn id(&self) -> ScopeId {
        self.0.id
    }

    /// The kernel's limits.
    pub fn limits(&self) -> &Limits {
        &self.0.core.limits
    }

    /// Who acts in this scope.
    pub fn principal(&self) -> &str {
        &self.0.principal
    }

    /// The host's value of type `T` for this scope, or the nearest above it.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.0.data()
    }

    /// The grants that bind this scope now.
    pub fn authority(&self) -> Authority {
        self.0.authority()
    }

    /// The handler that has this name now, allowed here or not, to ask the grants about.
    pub fn handler(&self, name: &str) -> Option<Handler> {
        self.0.core.registry.find(name).map(|entry| entry.handler.clone())
    }

    /// The handlers that this scope could be allowed to call, by name.
    pub fn capabilities(&self) -> Vec<Handler> {
        self.0.capabilities()
    }

    /// Has the [providers](crate::Provider) that this scope could be allowed to call register what
    /// they offer, so that [`capabilities`](Self::capabilities) is complete. Revocation
    /// ends it with an error.
    pub async fn discover(&self) -> Result<(), Error> {
        provider::discover(&self.0, &*self.0, "").await;
        self.ensure_open()
    }

    /// A `revoked` error, if the scope has been revoked.
    pub fn ensure_open(&self) -> Result<(), Error> {
        self.revoked().map_or(Ok(()), |reason| Err(Error::revoked(reason)))
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("id", &self.id().number)
            .field("principal", &self.principal())
            .field("revoked", &self.revoked())
            .finish()
    }
}

/// A [`Scope`] that is revoked when this value is dropped.
#[derive(Debug)]
#[must_use = "dropping the guard revokes the scope"]
pub struct CloseOnDrop(Scope);

impl Deref for CloseOnDrop {
    type Target = Scope;

    fn deref(&self) -> &Scope {
        &self.0
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.revoke(Reason::Closed);
    }
}
