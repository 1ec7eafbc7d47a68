//! A request as a node of the tree, and what it remembers.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Span;

use crate::budget::ConcurrencyPermit;
use crate::door::{ReplyRoom, ReplyTo};
use crate::grant::{Claim, Condition, Justification};
use crate::scope::{Origin, Route, ScopeNode};
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::tree::{Kind, Node, Role, WorkGuard};
use crate::{Decision, Error, Handler, Reason, RequestId, Resource, ScopeSpec};

pub(crate) type RequestNode = Node<RequestRole>;

pub(crate) struct RequestRole {
    pub(crate) id: RequestId,
    pub(crate) scope: Arc<ScopeNode>,
    /// The request that made this one as a nested call.
    pub(super) caller: Option<Arc<RequestNode>>,
    pub(crate) route: Arc<Route>,
    pub(crate) reply_to: Option<ReplyTo>,
    effect_started: AtomicBool,
    details: Mutex<Option<Box<Details>>>,
}

/// What only some requests need.
#[derive(Default)]
pub(crate) struct Details {
    /// What it has asked the grants for.
    pub(super) claims: Vec<Claim>,
    pub(super) conditions: Vec<Condition>,
    /// The strictest answer so far.
    pub(super) decision: Option<Decision>,
    /// The params as an approver would be shown them.
    pub(super) params: Option<Arc<str>>,
    pub(super) audit: Option<Audit>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) preferred_result_bytes: Option<usize>,
    pub(crate) full_progress: bool,
    /// From when the default timeout counts, if the handler has renewed it.
    pub(crate) renewed: Option<Instant>,
    _permit: Option<ConcurrencyPermit>,
    pub(crate) room: Option<ReplyRoom>,
    /// Kept here, and so only until the reply, since a lease may keep the context for much longer.
    pub(super) span: Option<Span>,
    /// Makes a close wait for the reply. It is last, so that all else is gone by then.
    _guard: Option<WorkGuard>,
}

impl Details {
    pub(super) fn initial(
        guard: Option<WorkGuard>,
        audit: Option<Audit>,
        permit: Option<ConcurrencyPermit>,
    ) -> Option<Box<Self>> {
        (guard.is_some() || permit.is_some())
            .then(|| Box::new(Self { audit, _permit: permit, _guard: guard, ..Self::default() }))
    }

    pub(super) fn resources(&self) -> Vec<Resource> {
        self.claims.iter().filter_map(|claim| claim.subject.resource()).cloned().collect()
    }
}

pub(crate) struct Audit {
    pub(super) admitted: Instant,
    /// Whether the record before the first effect has been kept. Locked while it is written.
    pub(super) has_first_record: Arc<Mutex<bool>>,
}

impl Audit {
    pub(super) fn begin() -> Self {
        Self { admitted: Instant::now(), has_first_record: Arc::default() }
    }
}

impl Role for RequestRole {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn owner(&self) -> Option<&Node> {
        match &self.caller {
            Some(caller) => Some(&**caller),
            None => Some(&*self.scope),
        }
    }

    fn grace(&self) -> Duration {
        self.scope.core.limits.grace
    }

    fn span(&self) -> Span {
        self.details.lock().as_ref().and_then(|it| it.span.clone()).unwrap_or_else(Span::none)
    }

    fn describe(&self) -> String {
        format!("request {} for {}", self.id, self.handler().name())
    }
}

impl RequestRole {
    pub(crate) fn new(
        id: RequestId,
        scope: Arc<ScopeNode>,
        caller: Option<Arc<RequestNode>>,
        route: Arc<Route>,
        reply_to: Option<ReplyTo>,
        details: Option<Box<Details>>,
    ) -> Self {
        let (effect_started, details) = (AtomicBool::new(false), Mutex::new(details));
        Self { id, scope, caller, route, reply_to, effect_started, details }
    }

    pub(crate) fn handler(&self) -> &Handler {
        &self.route.entry.handler
    }

    /// Reads or changes the details, under their lock.
    pub(crate) fn details<T>(&self, change: impl FnOnce(&mut Details) -> T) -> T {
        change(self.details.lock().get_or_insert_default())
    }

    pub(super) fn take_details(&self) -> Option<Box<Details>> {
        self.details.lock().take()
    }

    /// The resources that have been judged so far.
    pub(crate) fn resources(&self) -> Vec<Resource> {
        self.details.lock().as_deref().map(Details::resources).unwrap_or_default()
    }

    /// What the grants have been asked so far, and must go on allowing.
    pub(super) fn justification(&self) -> Justification {
        let copy = |it: &Details| (it.claims.clone(), it.conditions.clone());
        let (mut claims, conditions) = self.details.lock().as_deref().map(copy).unwrap_or_default();
        claims.extend(self.route.allowed.is_some().then_some(Claim::WHOLE_ALLOWED));
        Justification { handler: self.handler().clone(), claims, conditions }
    }

    pub(crate) fn effect_started(&self) -> bool {
        self.effect_started.load(Ordering::Acquire)
    }
}

impl RequestNode {
    /// This request, then each that it is a nested call of.
    pub(super) fn callers(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |request| request.caller.as_deref())
    }

    /// This request, then each scope and request that owns it.
    pub(crate) fn and_owners(&self) -> impl Iterator<Item = &Node> {
        iter::successors(Some(self as &Node), |node| node.owner())
    }

    /// The point at which an effect starts, or is refused. The caller tracks it as work.
    pub(crate) fn begin_effect(&self) -> Result<(), Error> {
        self.ensure_live()?;
        self.audit_first_effect()?;
        // Under the lock, so that whoever revokes this request also sees that the effect began.
        self.while_live(|| {
            for request in self.and_owners().filter_map(Node::role_as::<RequestRole>) {
                request.effect_started.store(true, Ordering::Release);
            }
        })
    }

    /// Opens a scope that outlives this request only if it, and every request above it, succeeds.
    pub(crate) fn lease(
        &self,
        owner: &Arc<ScopeNode>,
        spec: ScopeSpec,
    ) -> Result<Arc<ScopeNode>, Error> {
        self.ensure_live()?;
        let lease = owner.open(spec, Origin::Lease(self.justification()))?;
        let node: Arc<Node> = lease.clone();
        if let Err(error) = self.callers().try_for_each(|request| request.bind_lease(&node)) {
            lease.revoke(error.reason().unwrap_or(Reason::Closed));
            return Err(error);
        }
        Ok(lease)
    }

    /// The error of a request whose task was dropped by its runtime.
    pub(super) fn abandoned(&self) -> Error {
        Error::revoked(self.reason().filter(|r| *r != Reason::Settled).unwrap_or(Reason::Shutdown))
            .concluded(self.effect_started(), Vec::new())
    }
}
