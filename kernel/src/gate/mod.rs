//! Gates and approvers: the checks between the grants and a handler's body.

mod once;

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::error::shorten;
use crate::request::RequestNode;
use crate::scope::ScopeNode;
use crate::{Error, ErrorKind, Reason, RequestId, Resource, Scope};

/// A check that runs after the grant and before the handler's body, such as a policy engine or an
/// approval. It can only narrow what the grant allows.
///
/// Its future belongs to the request: revocation drops it, so a late answer runs nothing. A gate
/// that panics denies. Any `Fn(Action) -> impl Future<Output = Ruling>` is a gate.
///
/// ```
/// use serde_json::json;
/// use tenure_kernel::{Action, Context, Grant, Handler, Kernel, Ruling, ScopeSpec};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tenure_kernel::BoxError> {
/// let no_interns = |action: Action| async move {
///     match &*action.principal {
///         "intern" => Ruling::Deny("ask a colleague".to_owned()),
///         _ => Ruling::Allow,
///     }
/// };
/// let ship = Handler::define("app.ship").build(|_: Context, tag: String| async { Ok(tag) });
/// let spec = ScopeSpec::new().grant(Grant::new().allow("app.ship")?).gate(no_interns);
/// let kernel = Kernel::builder().handler(ship).root(spec).build()?;
/// assert_eq!(kernel.root()?.call("app.ship", json!("v1")).await?, "v1");
///
/// let intern = kernel.root()?.open(ScopeSpec::new().principal("intern"))?;
/// let refusal = intern.call("app.ship", json!("v2")).await.unwrap_err();
/// assert!(refusal.message().contains("ask a colleague"));
/// # Ok(()) }
/// ```
pub trait Gate: Send + Sync + 'static {
    /// Rules on one action.
    fn check(&self, action: Action) -> impl Future<Output = Ruling> + Send;

    /// False for one that only watches, and so loses nothing by what it does not see.
    fn can_refuse(&self) -> bool {
        true
    }
}

impl<F, Fut> Gate for F
where
    F: Fn(Action) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Ruling> + Send,
{
    fn check(&self, action: Action) -> impl Future<Output = Ruling> + Send {
        self(action)
    }
}

/// What a request is about to do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Action {
    /// The request.
    pub request: RequestId,
    /// The principal of its scope.
    pub principal: Arc<str>,
    /// Each principal from the root scope's down to the request's own, so that a name which is
    /// used in two places of the tree can be told apart.
    pub principals: Vec<Arc<str>>,
    /// The method asked for.
    pub method: Arc<str>,
    /// The real resources, as the handler resolved them.
    pub resources: Vec<Resource>,
    /// The params as JSON text, for a person to read: past 8 KiB they are cut, and say so. They
    /// are a guest's own words, and may hold secrets. Empty in a scope with no approver, and for a
    /// request that the grants allowed outright, with nothing to resolve and no gate to pass.
    pub params: Arc<str>,
    pub(crate) node: Weak<RequestNode>,
    pub(crate) scope: Weak<ScopeNode>,
    pub(crate) notes: Arc<Notes>,
}

/// What the gate that is being asked has said besides its ruling.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    is_busy: AtomicBool,
    is_by_stored_rule: AtomicBool,
}

impl Action {
    /// False once the request, or anything above it, has been revoked.
    ///
    /// A close takes a moment to reach every request. Check this before troubling a person with a
    /// request whose turn came because its neighbour was revoked.
    pub fn is_wanted(&self) -> bool {
        self.node
            .upgrade()
            .is_some_and(|request| request.and_owners().all(|it| it.reason().is_none()))
    }

    /// The kernel's root scope, to own what outlives the request, such as a policy engine's
    /// process. It is an error once the request's scope is gone.
    pub fn root(&self) -> Result<Scope, Error> {
        let scope = self.scope.upgrade().ok_or_else(|| Error::closed(Reason::Closed))?;
        let root = ScopeNode::lineage(&scope).find(|it| it.is_root()).unwrap_or(&scope);
        Ok(Scope(root.clone()))
    }

    /// For an approver that gives up waiting for a person, before it denies. It revokes the scopes
    /// above the request that [do not go on unattended](crate::ScopeSpec::end_on_expired_approval).
    /// Once the action is no longer [wanted](Self::is_wanted), it does nothing.
    pub fn expire(&self) {
        let Some(request) = self.node.upgrade().filter(|_| self.is_wanted()) else { return };
        ScopeNode::lineage(&request.scope)
            .filter(|scope| scope.ends_on_expired_approval)
            .for_each(|scope| scope.revoke(Reason::Deadline));
    }

    /// The ruling of a gate that is too loaded to judge. The request does not run; its caller gets
    /// `busy` rather than `denied`, and it counts toward no [limit](crate::DenialLimit) of denials.
    pub fn busy(&self, why: impl Into<String>) -> Ruling {
        self.notes.is_busy.store(true, Ordering::Relaxed);
        Ruling::Deny(why.into())
    }

    /// For an approver that says yes by a rule which it has stored, and which may be withdrawn. It
    /// is then asked about each repeat, even in an [incidental](crate::ScopeSpec::incidental) scope.
    pub fn note_stored_rule(&self) {
        self.notes.is_by_stored_rule.store(true, Ordering::Relaxed);
    }

    /// Takes back a yes: revokes the request, if it is still running.
    pub fn revoke(&self) {
        if let Some(request) = self.node.upgrade() {
            request.revoke(Reason::GrantChanged);
        }
    }
}

/// A gate's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    /// No objection. From an approver: yes.
    Allow,
    /// The approver must agree. From an approver: nobody is there to ask, which is a no.
    Ask,
    /// No, with the reason that the caller is given.
    Deny(String),
}

/// A gate of any type.
#[derive(Clone)]
pub(crate) struct AnyGate {
    check: Arc<dyn Fn(Action) -> BoxFuture<'static, Ruling> + Send + Sync>,
    pub(crate) can_refuse: bool,
}

impl AnyGate {
    pub(crate) fn new(gate: impl Gate) -> Self {
        let (can_refuse, gate) = (gate.can_refuse(), Arc::new(gate));
        let check = move |action| {
            let gate = gate.clone();
            async move { gate.check(action).await }.boxed()
        };
        Self { check: Arc::new(check), can_refuse }
    }

    pub(crate) fn ruling(&self, action: Action) -> impl Future<Output = Ruling> + use<> {
        let ruling = AssertUnwindSafe((self.check)(action)).catch_unwind();
        ruling.map(|it| it.unwrap_or_else(|_| Ruling::Deny("a gate panicked".to_owned())))
    }

    /// The ruling, or a `busy` error if the gate was too loaded to give one.
    pub(crate) fn check(&self, action: Action) -> impl Future<Output = Result<Ruling, Error>> {
        let notes = action.notes.clone();
        self.ruling(action).map(move |ruling| {
            match (notes.is_busy.swap(false, Ordering::Relaxed), ruling) {
                (true, Ruling::Deny(why)) => Err(Error::new(ErrorKind::Busy, shorten(&why))),
                (_, ruling) => Ok(ruling),
            }
        })
    }
}
