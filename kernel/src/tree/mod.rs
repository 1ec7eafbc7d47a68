//! The tree of ownership. Scopes and requests are its nodes; what they start hangs beneath them.
//!
//! # Invariants
//!
//! 1. A node's reason is written once, under its lock.
//! 2. Work, children and leases are added under that lock, and only while there is no reason.
//! 3. Every revoker walks the whole subtree itself, even where another has been. With 1 and 2,
//!    nothing can start beneath a node once any call that revokes it has returned.
//! 4. A node stays in its parent's table until it is revoked and owns nothing. So whatever still
//!    runs can be reached from above, waited for, and named.
//!    Only a request that has started nothing, and to which nothing else points, leaves sooner.
//! 5. No thread holds two nodes' locks, and no code of the embedder's runs or is dropped under one.

mod cleanup;
mod owned;
mod revoke;
mod table;
mod wind_down;

use std::any::Any;
use std::borrow::Cow;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use slotmap::SlotMap;
use tokio_util::sync::CancellationToken;

use crate::scope::Routes;
use crate::sync::{AtomicU8, Mutex, MutexGuard, Ordering};
use crate::{Error, Reason};
use cleanup::Cleanup;
pub(crate) use cleanup::Step;
pub use owned::Task;
pub(crate) use owned::{InEffect, Owned, Panicked, catch_panic, runtime};
pub(crate) use revoke::{Revoked, revoke};
pub(crate) use table::Table;
pub use wind_down::{Closing, Unfinished};
pub(crate) use wind_down::{SharedClose, wind_down};

slotmap::new_key_type! {
    pub(crate) struct ChildKey;
    struct WorkKey;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Scope,
    Request,
}

/// What a node stands for.
pub(crate) trait Role: Any + Send + Sync {
    fn kind(&self) -> Kind;
    fn parent(&self) -> Option<&Node>;
    fn grace(&self) -> Duration;
    /// How reports of unfinished work refer to it.
    fn label(&self) -> String;
}

pub(crate) struct Node<R: ?Sized = dyn Role> {
    key: ChildKey,
    /// A [`Reason`], or zero. Atomic so that asking needs no lock.
    reason: AtomicU8,
    state: Mutex<State>,
    pub(crate) role: R,
}

#[derive(Default)]
struct State {
    /// A request's own future still exists.
    has_body: bool,
    /// The node has left its parent's table.
    retired: bool,
    body_waker: Option<Waker>,
    token: Option<CancellationToken>,
    /// Most requests start nothing, and never allocate this.
    holdings: Option<Box<Holdings>>,
}

#[derive(Default)]
struct Holdings {
    /// A place is empty only while a [`Table`] is at work on it.
    children: SlotMap<ChildKey, Option<Arc<Node>>>,
    /// How many of the children are requests.
    requests: usize,
    /// A scope's. They are under this lock, so that admission takes only one.
    routes: Routes,
    /// Scopes that hang elsewhere, but end with this request unless it succeeds.
    leases: Vec<Arc<Node>>,
    work: SlotMap<WorkKey, Work>,
    cleanup: Cleanup,
    waiters: Vec<Waker>,
    labels: Vec<String>,
}

/// The label of the work that stands for a request's last audit record.
pub(crate) const UNAUDITED: &str = "a request has yet to be audited";

struct Work {
    label: Cow<'static, str>,
    waker: Option<Waker>,
}

/// How a request's body ended.
pub(crate) struct BodyEnd {
    /// The reason of a revocation that came first.
    pub(crate) revoked: Option<Reason>,
    /// There is nothing to wait for or to report.
    pub(crate) quiet: bool,
}

impl State {
    #[inline]
    fn holdings(&mut self) -> &mut Holdings {
        #[cold]
        fn first() -> Box<Holdings> {
            Box::default()
        }
        self.holdings.get_or_insert_with(first)
    }

    #[inline]
    fn is_untouched(&self) -> bool {
        self.holdings.is_none() && self.token.is_none()
    }

    fn is_idle(&self) -> bool {
        !self.has_body && self.holdings.as_ref().is_none_or(|held| held.work.is_empty())
    }

    fn is_audited(&self) -> bool {
        self.holdings.iter().flat_map(|held| held.work.values()).all(|work| work.label != UNAUDITED)
    }

    fn owns_nothing(&self) -> bool {
        let is_empty = |held: &Holdings| held.children.is_empty() && held.cleanup.is_done();
        self.is_idle() && self.holdings.as_deref().is_none_or(is_empty)
    }

    /// A walk that has come through a scope leaves provisional leases out: it meets them where
    /// they hang, and meeting them twice would double its work at every level.
    fn beneath(&self, with_leases: bool) -> impl Iterator<Item = &Arc<Node>> {
        self.holdings.iter().flat_map(move |held| {
            held.children.values().flatten().chain(if with_leases { &held.leases[..] } else { &[] })
        })
    }
}

impl<R: Role> Node<R> {
    #[inline]
    pub(crate) fn new(key: ChildKey, role: R) -> Arc<Self> {
        let state = State { has_body: role.kind() == Kind::Request, ..State::default() };
        Arc::new(Self { key, reason: AtomicU8::new(0), state: Mutex::new(state), role })
    }

    /// Gives a [reclaimed](Table::reclaim) node a new place, and its role for a new request.
    #[inline]
    pub(crate) fn reuse(self: &mut Arc<Self>, key: ChildKey) -> Option<&mut R> {
        let node = Arc::get_mut(self)?;
        node.key = key;
        Some(&mut node.role)
    }

    pub(crate) fn revoke(self: &Arc<Self>, reason: Reason) {
        revoke(self.clone(), reason);
    }

    /// Notes that a request's body is gone, and revokes the request as settled. If nothing revoked
    /// it first and it `succeeded`, its leases commit in the same step.
    #[inline]
    pub(crate) fn end_body(self: &Arc<Self>, succeeded: bool) -> BodyEnd {
        let mut state = self.state.lock();
        let revoked = self.reason();
        self.mark(Reason::Settled);
        state.has_body = false;
        let waker = state.body_waker.take();
        if state.is_untouched() {
            state.retired = true;
            drop(state);
            self.leave_parent();
            return BodyEnd { revoked, quiet: true };
        }
        let commits = succeeded && revoked.is_none();
        let committed = commits.then(|| mem::take(&mut state.holdings().leases));
        drop(state);
        drop((waker, committed));
        self.revoke(Reason::Settled);
        BodyEnd { revoked, quiet: self.is_wound_down() }
    }

    /// Registers running work, which replies and closes then wait for.
    pub(crate) fn hold(
        self: &Arc<Self>,
        label: impl Into<Cow<'static, str>>,
    ) -> Result<Hold, Error> {
        let work = Work { label: label.into(), waker: None };
        let key = self.lock_live()?.holdings().work.insert(work);
        Ok(Hold { node: self.clone(), key })
    }
}

impl<R: Role + ?Sized> Node<R> {
    pub(crate) fn reason(&self) -> Option<Reason> {
        Reason::from_code(self.reason.load(Ordering::Acquire))
    }

    #[inline]
    pub(crate) fn ensure_live(&self) -> Result<(), Error> {
        match (self.reason(), self.role.kind()) {
            (None, _) => Ok(()),
            (Some(reason), Kind::Request) => Err(Error::revoked(reason)),
            (Some(reason), Kind::Scope) => Err(Error::closed(reason)),
        }
    }

    /// Runs `commit`, which must take no lock, strictly before any revocation of this node.
    pub(crate) fn while_live(&self, commit: impl FnOnce()) -> Result<(), Error> {
        let _state = self.lock_live()?;
        commit();
        Ok(())
    }

    /// Makes `lease` end with this request, unless the request succeeds.
    pub(crate) fn bind_lease(&self, lease: &Arc<Node>) -> Result<(), Error> {
        self.lock_live()?.holdings().leases.push(lease.clone());
        Ok(())
    }

    /// Has revocation wake the task that polls the request's body.
    pub(crate) fn watch_body(&self, waker: &Waker) {
        self.state.lock().body_waker = Some(waker.clone());
    }

    /// A token that revocation cancels. Cancelling it touches nothing else.
    pub(crate) fn token(&self) -> CancellationToken {
        let mut state = self.state.lock();
        let token = state.token.get_or_insert_default().child_token();
        if self.reason().is_some() {
            token.cancel();
        }
        token
    }

    /// Lets go of the leases that were rolled back, which may hold this request's context.
    pub(crate) fn forget_leases(&self) {
        let _leases = self.state.lock().holdings.as_mut().map(|held| mem::take(&mut held.leases));
    }

    pub(crate) fn add_label(&self, label: String) {
        self.state.lock().holdings().labels.push(label);
    }

    pub(crate) fn children_and_labels(&self) -> (Vec<Arc<Node>>, Vec<String>) {
        let state = self.state.lock();
        let labels = state.holdings.iter().flat_map(|held| held.labels.clone()).collect();
        (state.beneath(false).cloned().collect(), labels)
    }

    #[inline]
    fn lock_live(&self) -> Result<MutexGuard<'_, State>, Error> {
        let state = self.state.lock();
        self.ensure_live()?;
        Ok(state)
    }

    /// Sets the reason unless there is one, and returns the one that stands. Needs the lock.
    fn mark(&self, reason: Reason) -> Reason {
        self.reason().unwrap_or_else(|| {
            self.reason.store(reason as u8, Ordering::Release);
            reason
        })
    }

    /// Ends every change that may have left the node with less: retires it if it can, and wakes
    /// whoever waits on it.
    #[inline]
    fn after_change(&self, state: MutexGuard<'_, State>) {
        if self.reason().is_some() {
            self.retire_and_wake(state);
        }
    }

    fn retire_and_wake(&self, mut state: MutexGuard<'_, State>) {
        let waiters =
            state.holdings.as_mut().map_or(Vec::new(), |held| mem::take(&mut held.waiters));
        state.retired = state.owns_nothing();
        let retired = state.retired;
        drop(state);
        if retired {
            self.leave_parent();
        }
        waiters.into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn leave_parent(&self) {
        if let Some(parent) = self.role.parent() {
            parent.forget(self.key, self.role.kind());
        }
    }

    /// A key that was already forgotten matches nothing, whoever has its slot now.
    #[inline]
    fn forget(&self, key: ChildKey, kind: Kind) {
        let mut state = self.state.lock();
        let held = state.holdings();
        let child = held.children.remove(key);
        held.requests -= usize::from(child.is_some() && kind == Kind::Request);
        self.after_change(state);
    }
}

impl Node {
    pub(crate) fn role_as<R: Role>(&self) -> Option<&R> {
        (&self.role as &dyn Any).downcast_ref()
    }

    /// This node and all beneath it, parents first.
    pub(crate) fn subtree(self: Arc<Self>) -> Vec<Arc<Self>> {
        let mut pending = vec![(self, true)];
        let mut nodes = Vec::new();
        while let Some((node, with_leases)) = pending.pop() {
            let with_leases = with_leases && node.role.kind() == Kind::Request;
            let state = node.state.lock();
            pending.extend(state.beneath(with_leases).map(|child| (child.clone(), with_leases)));
            drop(state);
            nodes.push(node);
        }
        nodes
    }
}

/// Keeps a node from being idle while some work runs.
pub(crate) struct Hold {
    node: Arc<Node>,
    key: WorkKey,
}

impl Hold {
    /// Has revocation wake the task that does the work.
    fn watch(&self, waker: &Waker) {
        if let Some(work) = self.node.state.lock().holdings().work.get_mut(self.key) {
            work.waker = Some(waker.clone());
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut state = self.node.state.lock();
        let _work = state.holdings().work.remove(self.key);
        self.node.after_change(state);
    }
}
