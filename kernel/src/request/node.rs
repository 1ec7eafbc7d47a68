use std::iter;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::outlet::Backlogged;
use super::{Claim, Condition, Port};
use crate::budget::Seat;
use crate::scope::{Basis, Route, ScopeNode, Tie};
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::tree::{Hold, Kind, Node, Role};
use crate::{Decision, Error, Reason, RequestId, Resource, ScopeSpec};

pub(crate) type RequestNode = Node<RequestRole>;

pub(crate) struct RequestRole {
    pub(crate) id: RequestId,
    /// The request that made this one as a nested call.
    pub(super) caller: Option<Arc<RequestNode>>,
    pub(crate) route: Arc<Route>,
    pub(crate) outlet: Option<Port>,
    pub(super) effect_started: AtomicBool,
    /// `notes` is in use, so that a request without any never takes the lock.
    pub(super) has_notes: AtomicBool,
    pub(super) notes: Mutex<Option<Box<Notes>>>,
}

/// What only some requests need.
#[derive(Default)]
pub(crate) struct Notes {
    /// What the grants have let it do.
    pub(super) claims: Vec<Claim>,
    pub(super) conditions: Vec<Condition>,
    /// The strictest answer so far.
    pub(super) decision: Option<Decision>,
    /// The params as an approver would be shown them.
    pub(super) params: Option<Arc<str>>,
    pub(super) audit: Option<Audit>,
    pub(crate) gate_is_busy: bool,
    pub(crate) exit_code: Option<i32>,
    pub(super) seat: Option<Seat>,
    pub(crate) room: Option<OwnedSemaphorePermit>,
    pub(super) backlogged: Option<Backlogged>,
}

impl Notes {
    pub(super) fn resources(&self) -> Vec<Resource> {
        self.claims.iter().filter_map(|claim| claim.subject.resource()).cloned().collect()
    }
}

pub(super) struct Audit {
    pub(super) admitted: Instant,
    /// Whether the record before the first effect has been kept. Locked while it is written.
    pub(super) announced: Arc<Mutex<bool>>,
    /// Makes a close wait for the last record.
    pub(super) _hold: Hold,
}

impl Role for RequestRole {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    fn parent(&self) -> Option<&Node> {
        match &self.caller {
            Some(caller) => Some(&**caller),
            None => Some(&*self.route.scope),
        }
    }

    fn grace(&self) -> Duration {
        self.route.scope.role.core.limits.grace
    }

    fn label(&self) -> String {
        format!("request {} for {}", self.id, self.route.handler().name())
    }
}

impl RequestRole {
    pub(crate) fn note<T>(&self, change: impl FnOnce(&mut Notes) -> T) -> T {
        let mut notes = self.notes.lock();
        self.has_notes.store(true, Ordering::Release);
        change(notes.get_or_insert_default())
    }

    #[inline]
    pub(super) fn has_notes(&self) -> bool {
        self.has_notes.load(Ordering::Acquire)
    }

    pub(super) fn take_notes(&self) -> Option<Box<Notes>> {
        if self.has_notes() { self.notes.lock().take() } else { None }
    }

    /// The resources that have been judged so far.
    pub(crate) fn resources(&self) -> Vec<Resource> {
        self.notes.lock().as_deref().map(Notes::resources).unwrap_or_default()
    }

    pub(crate) fn effect_started(&self) -> bool {
        self.effect_started.load(Ordering::Acquire)
    }
}

impl RequestNode {
    /// This request, then each that it is a nested call of.
    pub(super) fn callers(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |request| request.role.caller.as_deref())
    }

    /// This request, then each scope and request that owns it.
    pub(crate) fn and_above(&self) -> impl Iterator<Item = &Node> {
        iter::successors(Some(self as &Node), |node| node.role.parent())
    }

    /// The point at which an effect starts, or is refused. The caller holds the node.
    pub(crate) fn begin_effect(&self) -> Result<(), Error> {
        self.ensure_live()?;
        self.record_first_effect()?;
        // Under the lock, so that whoever revokes this request also sees that the effect began.
        self.while_live(|| {
            for request in self.and_above().filter_map(Node::role_as::<RequestRole>) {
                request.effect_started.store(true, Ordering::Release);
            }
        })
    }

    /// Opens a scope that outlives this request only if it, and every request above it, succeeds.
    pub(crate) fn lease(&self, spec: ScopeSpec) -> Result<Arc<ScopeNode>, Error> {
        self.ensure_live()?;
        let basis = Basis {
            handler: self.role.route.handler().clone(),
            claims: self.role.claims(),
            conditions: self.role.conditions(),
        };
        let lease = ScopeNode::open(&self.role.route.scope, spec, Tie::Lease(basis))?;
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
            .concluded(self.role.effect_started(), Vec::new())
    }
}
