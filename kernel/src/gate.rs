use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::request::{RequestNode, RequestRole};
use crate::scope::ScopeNode;
use crate::tree::Node;
use crate::{Error, Outlet, Reason, RequestId, Resource, Scope};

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
}

impl Action {
    /// False once the request, or anything above it, has been revoked.
    ///
    /// A close takes a moment to reach every request. Check this before troubling a person with a
    /// request whose turn came because its neighbour was revoked.
    pub fn is_wanted(&self) -> bool {
        self.node
            .upgrade()
            .is_some_and(|request| request.and_above().all(|it| it.reason().is_none()))
    }

    /// For an approver that gives up waiting for a person, before it denies. It revokes the scopes
    /// above the request that [do not go on unattended](crate::ScopeSpec::end_on_expired_approval).
    /// Once the action is no longer [wanted](Self::is_wanted), it does nothing.
    pub fn expire(&self) {
        let Some(request) = self.node.upgrade().filter(|_| self.is_wanted()) else { return };
        ScopeNode::lineage(&request.role.route.scope)
            .filter(|scope| scope.role.ends_on_expired_approval)
            .for_each(|scope| scope.revoke(Reason::Deadline));
    }

    /// The ruling of a gate that is too loaded to judge. The request does not run; its caller gets
    /// `busy` rather than `denied`, and it counts toward no [limit](crate::DenialLimit) of denials.
    pub fn busy(&self, why: impl Into<String>) -> Ruling {
        if let Some(request) = self.node.upgrade() {
            request.role.note(|notes| notes.gate_is_busy = true);
        }
        Ruling::Deny(why.into())
    }

    /// The [tag](crate::Request::outlet) by which `outlet` knows this request, or one that owns it.
    /// It tells a door which of its guest's requests is asking. A lease has no such owner.
    pub fn tag_at(&self, outlet: &Outlet) -> Option<u64> {
        let request = self.node.upgrade()?;
        let owners = request.and_above().filter_map(Node::role_as::<RequestRole>);
        let mut ports = owners.filter_map(|owner| owner.outlet.as_ref());
        ports.find(|port| port.outlet.shares_room_with(outlet)).map(|port| port.tag)
    }

    /// Whether an effect has begun beneath any request that owns this one, or in this one.
    pub fn follows_an_effect(&self) -> bool {
        self.node.upgrade().is_some_and(|request| {
            let mut owners = request.and_above().filter_map(Node::role_as::<RequestRole>);
            owners.any(RequestRole::effect_started)
        })
    }
}

impl Scope {
    /// What this scope's gates would say to `method` using `resources`: the strictest ruling.
    ///
    /// Neither the grants nor the approver are asked, and nothing runs or is recorded. The gates
    /// see an action that has no params and [is not wanted](Action::is_wanted). They have as long
    /// as a request has, and are dropped if the scope is revoked.
    pub async fn consult_gates(
        &self,
        method: &str,
        resources: Vec<Resource>,
    ) -> Result<Ruling, Error> {
        let scope = &self.0.role;
        let number = Node::table(&*self.0).routes().next_number();
        let action = Action {
            request: RequestId { scope: scope.id, number },
            principal: scope.principal.clone(),
            principals: self.0.principals(),
            method: method.into(),
            resources,
            params: Arc::default(),
            node: Weak::new(),
        };
        let asking = async {
            let mut strictest = Ruling::Allow;
            for gate in &scope.gates {
                match gate.check(&action).await {
                    Ruling::Allow => {}
                    Ruling::Ask => strictest = Ruling::Ask,
                    denial @ Ruling::Deny(_) => return denial,
                }
            }
            strictest
        };
        let revoked = self.cancellation_token();
        let ruling = revoked.run_until_cancelled(tokio::time::timeout(scope.timeout, asking)).await;
        match (self.revoked(), ruling) {
            (None, Some(Ok(ruling))) => Ok(ruling),
            (reason, _) => Err(Error::revoked(reason.unwrap_or(Reason::Deadline))),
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
pub(crate) struct AnyGate(Arc<dyn Fn(Action) -> BoxFuture<'static, Ruling> + Send + Sync>);

impl AnyGate {
    pub(crate) fn new(gate: impl Gate) -> Self {
        let gate = Arc::new(gate);
        Self(Arc::new(move |action| {
            let gate = gate.clone();
            Box::pin(async move { gate.check(action).await })
        }))
    }

    pub(crate) async fn check(&self, action: &Action) -> Ruling {
        let ruling = AssertUnwindSafe((self.0)(action.clone())).catch_unwind().await;
        ruling.unwrap_or_else(|_| Ruling::Deny("a gate panicked".to_owned()))
    }
}
