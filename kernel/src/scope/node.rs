use std::any::Any;
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use super::spec::{Data, DataMap};
use crate::budget::{Account, Tally};
use crate::denials::Denials;
use crate::gate::AnyGate;
use crate::grant::Layer;
use crate::kernel::Core;
use crate::request::{Claim, Condition, RequestNode};
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::tree::{ChildKey, Kind, Node, Role, SharedClose};
use crate::{Authority, Closing, Error, ErrorKind, Grant, Handler, Reason, ScopeId, ScopeSpec};

pub(crate) type ScopeNode = Node<ScopeRole>;

pub(crate) struct ScopeRole {
    pub(crate) id: ScopeId,
    pub(crate) core: Arc<Core>,
    /// Where authority comes from. Only the kernel's top node has none.
    pub(crate) parent: Option<Arc<ScopeNode>>,
    pub(crate) tie: Tie,
    depth: usize,
    pub(crate) principal: Arc<str>,
    has_own_principal: bool,
    grant: Mutex<Option<Grant>>,
    grant_changes: AtomicU64,
    /// For a scope that ends with any change of a grant above it: how many there had been.
    pub(crate) grants_above: Option<u64>,
    pub(crate) ends_on_expired_approval: bool,
    pub(crate) accounts: Vec<Account>,
    /// Some scope from here up has a budget.
    pub(crate) is_budgeted: bool,
    pub(crate) tokens_spent: Tally,
    data: Vec<Data>,
    data_maps: Vec<DataMap>,
    pub(crate) gates: Vec<AnyGate>,
    pub(crate) approver: Option<AnyGate>,
    pub(crate) denials: Option<Denials>,
    pub(crate) timeout: Duration,
    pub(crate) max_in_flight: usize,
    closing: SharedClose,
}

/// What a scope depends on, besides its parent.
pub(crate) enum Tie {
    Free,
    /// It hangs beneath a request, and ends with it.
    Request(Arc<RequestNode>),
    /// It is a lease, which lasts while the grants still allow the request that made it.
    Lease(Basis),
}

pub(crate) struct Basis {
    pub(crate) handler: Handler,
    pub(crate) claims: Vec<Claim>,
    pub(crate) conditions: Vec<Condition>,
}

impl Role for ScopeRole {
    fn kind(&self) -> Kind {
        Kind::Scope
    }

    fn parent(&self) -> Option<&Node> {
        match &self.tie {
            Tie::Request(request) => Some(&**request),
            Tie::Free | Tie::Lease(_) => Some(&**self.parent.as_ref()?),
        }
    }

    fn grace(&self) -> Duration {
        self.core.limits.grace
    }

    fn label(&self) -> String {
        match &self.tie {
            Tie::Lease(basis) => format!("lease {} from {}", self.id, basis.handler.name()),
            Tie::Free | Tie::Request(_) => format!("scope {} of {}", self.id, self.principal),
        }
    }
}

impl ScopeRole {
    fn new(core: &Arc<Core>, parent: Option<&Arc<ScopeNode>>, spec: ScopeSpec, tie: Tie) -> Self {
        let above = parent.map(|parent| &parent.role);
        let limits = &core.limits;
        let data_maps: Vec<_> =
            above.iter().flat_map(|it| it.data_maps.clone()).chain(spec.data_maps).collect();
        let own_data = spec
            .data
            .into_iter()
            .map(|value| data_maps.iter().rev().fold(value, |it, map| map(it)));
        Self {
            id: core.next_scope_id(),
            core: core.clone(),
            parent: parent.cloned(),
            tie,
            depth: above.map_or(0, |above| above.depth + 1),
            has_own_principal: spec.principal.is_some(),
            principal: (spec.principal.or_else(|| Some(above?.principal.clone())))
                .unwrap_or_else(|| "host".into()),
            grant: Mutex::new(spec.grant),
            grant_changes: AtomicU64::new(0),
            grants_above: spec.ends_on_grant_change.then(|| grant_changes(parent)),
            ends_on_expired_approval: spec.ends_on_expired_approval,
            is_budgeted: !spec.budgets.is_empty() || above.is_some_and(|above| above.is_budgeted),
            tokens_spent: Tally::default(),
            accounts: spec.budgets.iter().map(|&(meter, n)| Account::new(meter, n)).collect(),
            data: above.iter().flat_map(|above| above.data.clone()).chain(own_data).collect(),
            data_maps,
            gates: above.iter().flat_map(|above| above.gates.clone()).chain(spec.gates).collect(),
            approver: spec.approver.or_else(|| above?.approver.clone()),
            denials: spec.denial_limit.map(Denials::new),
            timeout: spec.timeout.unwrap_or(above.map_or(limits.timeout, |above| above.timeout)),
            max_in_flight: (spec.max_in_flight)
                .unwrap_or(above.map_or(limits.max_in_flight, |above| above.max_in_flight)),
            closing: SharedClose::default(),
        }
    }

    pub(crate) fn data<T: Any>(&self) -> Option<&T> {
        self.data.iter().rev().find_map(|value| value.downcast_ref())
    }

    pub(crate) fn grant(&self) -> Option<Grant> {
        self.grant.lock().clone()
    }

    pub(super) fn replace_grant(&self, grant: Grant) {
        let _previous = self.grant.lock().replace(grant);
        self.grant_changes.fetch_add(1, Ordering::AcqRel);
        self.core.advance_epoch();
    }

    pub(crate) fn grant_changes_above(&self) -> u64 {
        grant_changes(self.parent.as_ref())
    }
}

/// How often a grant has been replaced, from `scope` up.
fn grant_changes(scope: Option<&Arc<ScopeNode>>) -> u64 {
    let lineage = scope.into_iter().flat_map(ScopeNode::lineage);
    lineage.map(|scope| scope.role.grant_changes.load(Ordering::Acquire)).sum()
}

impl ScopeNode {
    /// The node above every root scope, which lasts until shutdown. It takes no requests.
    pub(crate) fn top(core: &Arc<Core>) -> Arc<Self> {
        Self::new(ChildKey::default(), ScopeRole::new(core, None, ScopeSpec::new(), Tie::Free))
    }

    pub(crate) fn open(parent: &Arc<Self>, spec: ScopeSpec, tie: Tie) -> Result<Arc<Self>, Error> {
        let core = &parent.role.core;
        let limit = core.limits.max_scope_depth;
        if parent.role.depth > limit {
            let message = format!("scopes nest {limit} deep here, which is the limit");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let owner: Arc<Node> = match &tie {
            Tie::Request(request) => request.clone(),
            Tie::Free | Tie::Lease(_) => parent.clone(),
        };
        let role = ScopeRole::new(core, Some(parent), spec, tie);
        let scope = owner
            .table()
            .attach(Kind::Scope, core.limits.max_child_scopes, |key| Self::new(key, role))?;
        // A change of grant may have walked past the parent just before the scope hung in it.
        if let Some(reason) = scope.role.objection() {
            scope.revoke(reason);
            return Err(Error::revoked(reason));
        }
        Ok(scope)
    }

    /// This scope, then each above it.
    pub(crate) fn lineage(scope: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        iter::successors(Some(scope), |scope| scope.role.parent.as_ref())
    }

    /// The principals of the root scope and of each scope down to this one that has its own.
    pub(crate) fn principals(self: &Arc<Self>) -> Vec<Arc<str>> {
        let named =
            Self::lineage(self).filter(|it| it.role.has_own_principal || it.role.depth == 1);
        let mut principals: Vec<_> = named.map(|scope| scope.role.principal.clone()).collect();
        principals.reverse();
        principals
    }

    pub(crate) fn close(self: &Arc<Self>, reason: Reason) -> Closing {
        self.role.closing.close(self.clone(), reason)
    }

    pub(crate) fn authority(self: &Arc<Self>) -> Authority {
        let mut layers = Vec::new();
        let mut own = true;
        for scope in Self::lineage(self) {
            layers.extend(scope.role.grant().map(|grant| Layer { grant, own }));
            own &= !scope.role.has_own_principal;
        }
        Authority(layers.into())
    }

    pub(crate) fn capabilities(self: &Arc<Self>) -> Vec<Handler> {
        let authority = self.authority();
        let mut handlers = self.role.core.registry.handlers();
        handlers.retain(|handler| authority.could_allow(handler));
        handlers
    }
}
