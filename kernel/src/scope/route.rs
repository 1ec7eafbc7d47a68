//! Each scope remembers where its methods lead and what its grants say to them, so that a request
//! costs the same however many handlers, rules and scopes there are.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use super::ScopeNode;
use crate::grant::Subject;
use crate::registry::Entry;
use crate::request::RequestNode;
use crate::tree::{Kind, Node};
use crate::{Authority, Decision, Handler, Verdict};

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
    lane: usize,
}

impl Route {
    pub(crate) fn handler(&self) -> &Handler {
        &self.entry.handler
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    epoch: u64,
    known: Option<Known>,
    /// Counted here, where the lock is taken anyway.
    requests: u64,
}

#[derive(Default)]
struct Known {
    /// Only registered names are inserted, so a guest cannot choose keys that collide.
    places: HashMap<Box<str>, usize, foldhash::fast::RandomState>,
    lanes: Vec<Lane>,
}

pub(crate) struct Lane {
    pub(crate) route: Arc<Route>,
    /// The node of a request that left no trace, for the next one on this route.
    pub(crate) spare: Option<Arc<RequestNode>>,
}

impl Routes {
    #[inline]
    pub(crate) fn next_number(&mut self) -> u64 {
        self.requests += 1;
        self.requests
    }

    #[inline]
    pub(crate) fn find(&mut self, method: &str, epoch: u64) -> Option<&mut Lane> {
        let Known { places, lanes } = self.known.as_mut().filter(|_| self.epoch == epoch)?;
        lanes.get_mut(*places.get(method)?)
    }

    /// `None` if `route` has been forgotten.
    #[inline]
    pub(crate) fn lane_of(&mut self, route: &Arc<Route>) -> Option<&mut Lane> {
        let lane = self.known.as_mut()?.lanes.get_mut(route.lane)?;
        Arc::ptr_eq(&lane.route, route).then_some(lane)
    }

    /// Takes the routes out, to be dropped once the lock is released.
    pub(crate) fn take(&mut self) -> impl Sized + use<> {
        self.known.take()
    }
}

impl ScopeNode {
    /// Lets go of the outdated routes from here down, and so of the handlers that they hold.
    pub(crate) fn forget_routes(self: &Arc<Self>) {
        for scope in Node::subtree(self.clone()).iter().filter(|it| it.role.kind() == Kind::Scope) {
            let _routes = scope.table().routes().take();
        }
    }

    pub(crate) fn learn_route(self: &Arc<Self>, method: &str) -> Option<Arc<Route>> {
        let epoch = self.role.core.epoch();
        let registry = &self.role.core.registry;
        let registered = registry.find(method);
        let is_stand_in = registered.is_none();
        let entry = registered.or_else(|| registry.stand_in(method))?;
        let authority = self.authority();
        let is_direct = !entry.handler.resolves() && self.role.gates.is_empty();
        let cleared = Some(authority.judge(&entry.handler, &Subject::Whole))
            .filter(|decision| is_direct && decision.verdict == Verdict::Allow);
        let route = Route { scope: self.clone(), entry, epoch, authority, cleared, lane: 0 };

        let mut table = Node::table(&**self);
        let routes = table.routes();
        // Whoever revoked the scope or outdated the route may have cleared the table already.
        let is_late = self.reason().is_some() || self.role.core.epoch() != epoch;
        if is_stand_in || is_late || routes.find(method, epoch).is_some() {
            return Some(Arc::new(route));
        }
        let is_new_epoch = mem::replace(&mut routes.epoch, epoch) != epoch;
        let stale = is_new_epoch.then(|| routes.take());
        let Known { places, lanes } = routes.known.get_or_insert_default();
        let route = Arc::new(Route { lane: lanes.len(), ..route });
        places.insert(method.into(), route.lane);
        lanes.push(Lane { route: route.clone(), spare: None });
        drop(table);
        drop(stale);
        Some(route)
    }
}
