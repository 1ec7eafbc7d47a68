//! Each scope remembers where its methods lead and which grants bind them, so that finding both
//! costs the same however many handlers and scopes there are.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::{ScopeNode, ScopeRole};
use crate::grant::Subject;
use crate::registry::Entry;
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::tree::Node;
use crate::{Authority, Decision, Verdict};

pub(crate) struct Route {
    pub(crate) entry: Arc<Entry>,
    /// The route holds for as long as its scope's epoch is this one.
    pub(crate) epoch: u64,
    pub(crate) authority: Authority,
    /// The grants' answer, if it is an allow and there is nothing to resolve and no gate to pass.
    pub(crate) allowed: Option<Decision>,
}

#[derive(Default)]
pub(crate) struct Routes {
    /// Counts the changes that outdate a route: removed handlers, and replaced grants from here up.
    epoch: AtomicU64,
    /// Only registered names are inserted, so a guest cannot choose keys that collide.
    known: Mutex<HashMap<Arc<str>, Arc<Route>, foldhash::fast::RandomState>>,
}

impl Routes {
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    /// Lets go of the routes, and so of their handlers, which may hold this scope in turn.
    pub(super) fn clear(&self) {
        // Dropped once the lock is released, since dropping a handler can run any code.
        let _routes = mem::take(&mut *self.known.lock());
    }
}

impl ScopeNode {
    /// `None` if there is no such method.
    pub(crate) fn route(self: &Arc<Self>, method: &str) -> Option<Arc<Route>> {
        if let Some(route) = self.routes.known.lock().get(method) {
            return Some(route.clone());
        }
        let epoch = self.routes.epoch();
        let registered = self.core.registry.find(method);
        let is_stand_in = registered.is_none();
        let entry = registered.or_else(|| self.core.registry.stand_in(method))?;
        let authority = self.authority();
        let allowed = (!entry.handler.resolves() && self.gates.is_empty())
            .then(|| authority.judge(&entry.handler, &Subject::Whole))
            .filter(|decision| decision.verdict == Verdict::Allow);
        let route = Arc::new(Route { entry, epoch, authority, allowed });

        let mut known = self.routes.known.lock();
        // Whoever revoked the scope or outdated the route may have cleared the table already.
        if !is_stand_in && self.reason().is_none() && self.routes.epoch() == epoch {
            known.entry(route.entry.handler.shared_name()).or_insert_with(|| route.clone());
        }
        Some(route)
    }

    /// Outdates the routes of this scope and of those beneath it. Other scopes keep theirs.
    pub(crate) fn outdate_routes(self: &Arc<Self>) {
        let nodes = Node::subtree(self.clone());
        for scope in nodes.iter().filter_map(|node| node.role_as::<ScopeRole>()) {
            scope.routes.epoch.fetch_add(1, Ordering::AcqRel);
            scope.routes.clear();
        }
        self.core.revise();
    }
}
