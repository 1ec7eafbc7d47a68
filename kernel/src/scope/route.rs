//! Each scope remembers where its methods lead and what its grants say to them, so that a request
//! costs the same however many handlers, rules and scopes there are.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::{ScopeNode, ScopeRole};
use crate::grant::Subject;
use crate::registry::Entry;
use crate::{Authority, Decision, Handler, RequestId, Verdict};

pub(crate) struct Route {
    /// Held here so that a request counts one reference, not two. Revocation clears the scope's
    /// routes, which breaks the cycle.
    pub(crate) scope: Arc<ScopeNode>,
    pub(crate) entry: Arc<Entry>,
    /// The route holds for as long as the kernel's epoch is this one.
    pub(crate) epoch: u64,
    pub(crate) authority: Authority,
    /// The grants' answer, if it is an allow and there is nothing to resolve and no gate to pass.
    pub(crate) cleared: Option<Decision>,
}

impl Route {
    pub(crate) fn handler(&self) -> &Handler {
        &self.entry.handler
    }
}

#[derive(Default)]
pub(super) struct Routes {
    epoch: u64,
    /// Only registered names are inserted, so a guest cannot choose keys that collide.
    by_method: HashMap<Box<str>, Arc<Route>, foldhash::fast::RandomState>,
    /// Counted here, where the lock is taken anyway.
    requests: u64,
}

impl ScopeRole {
    /// Routes hold their handlers, which may hold this scope in turn.
    pub(crate) fn forget_routes(&self) {
        let _routes = mem::take(&mut self.routes.lock().by_method);
    }
}

impl ScopeNode {
    /// Numbers a new request, and finds its route.
    #[inline]
    pub(crate) fn route(self: &Arc<Self>, method: &str) -> (RequestId, Option<Arc<Route>>) {
        let epoch = self.role.core.epoch();
        let mut routes = self.role.routes.lock();
        routes.requests += 1;
        let id = RequestId { scope: self.role.id, number: routes.requests };
        if routes.epoch == epoch
            && let Some(route) = routes.by_method.get(method)
        {
            return (id, Some(route.clone()));
        }
        drop(routes);
        (id, self.learn_route(method, epoch))
    }

    #[cold]
    fn learn_route(self: &Arc<Self>, method: &str, epoch: u64) -> Option<Arc<Route>> {
        let registry = &self.role.core.registry;
        let registered = registry.find(method);
        let is_stand_in = registered.is_none();
        let entry = registered.or_else(|| registry.stand_in(method))?;
        let authority = self.authority();
        let is_direct = !entry.handler.resolves() && self.role.gates.is_empty();
        let cleared = Some(authority.judge(&entry.handler, &Subject::Whole))
            .filter(|decision| is_direct && decision.verdict == Verdict::Allow);
        let route = Arc::new(Route { scope: self.clone(), entry, epoch, authority, cleared });

        let mut routes = self.role.routes.lock();
        // Whoever revoked the scope or outdated the route may have cleared the table already.
        if is_stand_in || self.reason().is_some() || self.role.core.epoch() != epoch {
            return Some(route);
        }
        let is_new_epoch = mem::replace(&mut routes.epoch, epoch) != epoch;
        let stale = is_new_epoch.then(|| mem::take(&mut routes.by_method));
        let replaced = routes.by_method.insert(method.into(), route.clone());
        drop(routes);
        drop((stale, replaced));
        Some(route)
    }
}
