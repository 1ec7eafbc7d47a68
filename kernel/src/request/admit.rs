//! Admission: whether a request gets a place in the tree.

use std::sync::Arc;

use tokio::time::Instant;

use super::node::{Audit, Notes, RequestRole};
use super::{Port, RequestNode};
use crate::budget::Seat;
use crate::error::shorten;
use crate::scope::{Route, ScopeNode};
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::tree::{Kind, Node, Table, UNAUDITED};
use crate::{Error, ErrorKind, Meter, RequestId, Reservation};

/// A request that has yet to get its place.
struct Applicant<'a> {
    id: RequestId,
    caller: Option<&'a Arc<RequestNode>>,
    outlet: &'a mut Option<Port>,
}

/// Numbers a request, and admits it or says why not.
#[inline(always)]
pub(super) fn admit(
    scope: &Arc<ScopeNode>,
    caller: Option<&Arc<RequestNode>>,
    method: &str,
    outlet: &mut Option<Port>,
) -> (RequestId, Result<Arc<RequestNode>, Error>) {
    let mut table = Node::table(&**scope);
    let routes = table.routes();
    let id = RequestId { scope: scope.role.id, number: routes.next_number() };
    let applicant = Applicant { id, caller, outlet };
    let admitted = match routes.find(method, scope.role.core.epoch()) {
        // With nothing else to ask or to charge, the lock that found the route gives the place.
        Some(lane) if caller.is_none() && !needs_notes(scope) => {
            let limit = scope.role.max_in_flight;
            match lane.spare.take() {
                Some(spare) => applicant.move_into(table, limit, spare),
                None => {
                    let route = lane.route.clone();
                    applicant.attach(table, limit, route, None)
                }
            }
        }
        lane => {
            let route = lane.map(|lane| lane.route.clone());
            drop(table);
            applicant.admit_in_full(scope, method, route)
        }
    };
    (id, admitted)
}

impl Applicant<'_> {
    #[inline(never)]
    fn admit_in_full(
        self,
        scope: &Arc<ScopeNode>,
        method: &str,
        route: Option<Arc<Route>>,
    ) -> Result<Arc<RequestNode>, Error> {
        let core = &scope.role.core;
        let (parent, limit): (&Node, _) = match self.caller {
            Some(caller) => (&**caller, core.limits.max_in_flight),
            None => (&**scope, scope.role.max_in_flight),
        };
        parent.ensure_live()?;
        if core.audit_failed.load(Ordering::Acquire) {
            let message = "admission is closed: an audit record could not be written; \
                           mend the audit log and restart the host";
            return Err(Error::new(ErrorKind::Closed, message));
        }
        let Some(route) = route.or_else(|| scope.learn_route(method)) else {
            let message = format!("there is no method {:?}", shorten(method));
            return Err(Error::new(ErrorKind::UnknownMethod, message));
        };
        let depth = core.limits.max_call_depth;
        if self.caller.is_some_and(|caller| caller.callers().count() > depth) {
            let message = format!("calls nest {depth} deep here, which is the limit");
            return Err(Error::new(ErrorKind::Busy, message));
        }

        let first = needs_notes(scope).then(|| first_notes(scope, self.caller)).transpose()?;
        let (notes, charge) = first.unzip();
        let attached = self.attach(parent.table(), limit, route, notes);
        if let (Err(_), Some(charge)) = (&attached, charge.flatten()) {
            charge.settle(0);
        }
        attached
    }

    /// As [`attach`](Self::attach), in the node that an earlier request on the route has left.
    #[inline(always)]
    fn move_into(
        self,
        table: Table<'_>,
        limit: usize,
        mut spare: Arc<RequestNode>,
    ) -> Result<Arc<RequestNode>, Error> {
        let request = table.attach(Kind::Request, limit, |key| {
            let Some(role) = spare.reuse(key) else {
                return Node::new(key, self.into_role(spare.role.route.clone(), None));
            };
            (role.id, role.outlet) = (self.id, self.outlet.take());
            spare
        });
        request.inspect(|request| request.catch_up(request.role.route.epoch))
    }

    #[inline(never)]
    fn attach(
        self,
        table: Table<'_>,
        limit: usize,
        route: Arc<Route>,
        notes: Option<Box<Notes>>,
    ) -> Result<Arc<RequestNode>, Error> {
        let request =
            table.attach(Kind::Request, limit, |key| Node::new(key, self.into_role(route, notes)));
        request.inspect(|request| request.catch_up(request.role.route.epoch))
    }

    fn into_role(self, route: Arc<Route>, notes: Option<Box<Notes>>) -> RequestRole {
        RequestRole {
            id: self.id,
            caller: self.caller.cloned(),
            route,
            outlet: self.outlet.take(),
            effect_started: AtomicBool::new(false),
            has_notes: AtomicBool::new(notes.is_some()),
            notes: Mutex::new(notes),
        }
    }
}

#[inline]
fn needs_notes(scope: &ScopeNode) -> bool {
    scope.role.core.auditor.is_some() || scope.role.is_budgeted
}

/// The notes that a budgeted or audited request starts with, and its charge of one call.
fn first_notes(
    scope: &Arc<ScopeNode>,
    caller: Option<&Arc<RequestNode>>,
) -> Result<(Box<Notes>, Option<Reservation>), Error> {
    let mut notes = Box::<Notes>::default();
    if scope.role.core.auditor.is_some() {
        let hold = caller.map_or_else(|| scope.hold(UNAUDITED), |caller| caller.hold(UNAUDITED))?;
        notes.audit =
            Some(Audit { admitted: Instant::now(), announced: Arc::default(), _hold: hold });
    }
    if !scope.role.is_budgeted {
        return Ok((notes, None));
    }
    if caller.is_none() {
        notes.seat = Some(Seat::take(scope)?);
    }
    Ok((notes, Some(Reservation::take(scope, Meter::CALLS, 1)?)))
}
