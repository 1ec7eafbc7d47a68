//! Scopes: the nodes that carry authority.

mod node;
mod route;
mod spec;

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use crate::request::{self, reconsider};
use crate::tree::Step;
use crate::{
    Authority, BoxError, Branch, Call, CancellationToken, Closing, Error, Gate, Grant, Handler,
    Limits, Meter, Reason, Request, Task, budget, provider,
};
pub(crate) use node::{Basis, ScopeNode, ScopeRole, Tie};
pub(crate) use route::{Route, Routes};
pub use spec::ScopeSpec;

/// Names a scope. A kernel never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScopeId(pub(crate) u64);

impl fmt::Display for ScopeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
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
    pub fn open(&self, spec: ScopeSpec) -> Result<Self, Error> {
        ScopeNode::open(&self.0, spec, Tie::Free).map(Self)
    }

    /// Makes one request and waits for its result. Dropping the future cancels the request.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Error> {
        let mut call = self.dispatch(Request::value(method, params));
        match call.take_tree() {
            Some(tree) => Ok(tree),
            None => call.await?.into_value(),
        }
    }

    /// Starts a request. The handler runs right here until it first waits, and then in a task of
    /// its own, so a request that never waits costs no task.
    #[inline]
    pub fn dispatch(&self, mut request: Request<'_>) -> Call {
        request::dispatch(&self.0, None, &mut request)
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
    pub fn set_grant(&self, grant: Grant) -> Closing {
        self.0.role.replace_grant(grant);
        reconsider(&self.0)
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
        Branch::of_scope(self.0.clone(), &self.0.role)
    }

    /// Tells [inspection](Self::inspect) of something that the scope owns, such as a process.
    pub fn label(&self, label: impl Into<String>) {
        self.0.add_label(label.into());
    }

    /// This scope's id.
    pub fn id(&self) -> ScopeId {
        self.0.role.id
    }

    /// The kernel's limits.
    pub fn limits(&self) -> &Limits {
        &self.0.role.core.limits
    }

    /// Who acts in this scope.
    pub fn principal(&self) -> &str {
        &self.0.role.principal
    }

    /// The host's value of type `T` for this scope, or the nearest above it.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.0.role.data()
    }

    /// The grants that bind this scope now.
    pub fn authority(&self) -> Authority {
        self.0.authority()
    }

    /// The handler that has this name now, allowed here or not, to ask the grants about.
    pub fn handler(&self, name: &str) -> Option<Handler> {
        self.0.role.core.registry.find(name).map(|entry| entry.handler.clone())
    }

    /// The handlers that this scope could be allowed to call, by name.
    pub fn capabilities(&self) -> Vec<Handler> {
        self.0.capabilities()
    }

    /// Has the [providers](crate::Provider) that this scope could be allowed to call register what
    /// they offer, so that [`capabilities`](Self::capabilities) is complete. Revocation
    /// ends it with an error.
    pub async fn discover(&self) -> Result<(), Error> {
        provider::discover(&self.0, &*self.0).await;
        self.ensure_open()
    }

    /// The name of every method, allowed here or not, and `PREFIX.*` for every provider, in order.
    pub fn method_names(&self) -> Vec<String> {
        self.0.role.core.registry.names()
    }

    /// A number that grows after each change of the kernel's handlers or grants. Read it before
    /// [`capabilities`](Self::capabilities), and the listing holds for as long as it stays.
    pub fn revision(&self) -> u64 {
        *self.0.role.core.revision.borrow()
    }

    /// Waits until the [`revision`](Self::revision) is past `seen`. Revocation ends the wait with
    /// an error.
    pub async fn revised(&self, seen: u64) -> Result<(), Error> {
        let mut revision = self.0.role.core.revision.subscribe();
        let revised = async { drop(revision.wait_for(|now| *now > seen).await) };
        self.cancellation_token().run_until_cancelled(revised).await;
        self.ensure_open()
    }

    /// Who answers here when a request asks, for an approver beneath to fall back on.
    pub fn approver(&self) -> Option<impl Gate + use<>> {
        let approver = self.0.role.approver.clone()?;
        Some(move |action| {
            let approver = approver.clone();
            async move { approver.check(&action).await }
        })
    }

    /// What the tightest budget from here up has left; `None` if there is no such budget.
    pub fn remaining(&self, meter: Meter) -> Option<u64> {
        budget::accounts(&self.0, meter).map(|(_, account)| account.remaining()).min()
    }

    /// The [tokens](Meter::TOKENS) spent or reserved here and beneath, with or without a budget.
    pub fn tokens_spent(&self) -> u64 {
        self.0.role.tokens_spent.total()
    }

    fn ensure_open(&self) -> Result<(), Error> {
        self.revoked().map_or(Ok(()), |reason| Err(Error::revoked(reason)))
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope")
            .field("id", &self.id().0)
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
