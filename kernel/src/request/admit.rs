//! Admission: whether a request gets a place in the tree.

use std::sync::Arc;

use tokio::time::Instant;

use super::node::{Audit, Notes, RequestRole};
use super::{Port, RequestNode};
use crate::budget::Seat;
use crate::error::shorten;
use crate::scope::{Route, ScopeNode};
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::tree::{Node, UNAUDITED};
use crate::{Error, ErrorKind, Meter, RequestId, Reservation};

#[inline]
pub(super) fn admit(
    scope: &Arc<ScopeNode>,
    caller: Option<&Arc<RequestNode>>,
    id: RequestId,
    method: &str,
    route: Option<Arc<Route>>,
    outlet: Option<Port>,
) -> Result<Arc<RequestNode>, Error> {
    let core = &scope.role.core;
    let (parent, limit): (&Node, _) = match caller {
        Some(caller) => (&**caller, core.limits.max_in_flight),
        None => (&**scope, scope.role.max_in_flight),
    };
    parent.ensure_live()?;
    if core.audit_failed.load(Ordering::Acquire) {
        let message = "admission is closed: an audit record could not be written; \
                       mend the audit log and restart the host";
        return Err(Error::new(ErrorKind::Closed, message));
    }
    let Some(route) = route else {
        let message = format!("there is no method {:?}", shorten(method));
        return Err(Error::new(ErrorKind::UnknownMethod, message));
    };
    let depth = core.limits.max_call_depth;
    if caller.is_some_and(|caller| caller.callers().count() > depth) {
        let message = format!("calls nest {depth} deep here, which is the limit");
        return Err(Error::new(ErrorKind::Busy, message));
    }

    let needs_notes = core.auditor.is_some() || scope.role.is_budgeted;
    let (notes, charge) = if needs_notes {
        first_notes(scope, caller).map(|(n, c)| (Some(n), c))?
    } else {
        (None, None)
    };
    let epoch = route.epoch;
    let role = RequestRole {
        id,
        caller: caller.cloned(),
        route,
        outlet,
        effect_started: AtomicBool::new(false),
        has_notes: AtomicBool::new(needs_notes),
        notes: Mutex::new(notes),
    };
    let attached = RequestNode::attach(parent, role, limit);
    if let (Err(_), Some(charge)) = (&attached, charge) {
        charge.settle(0);
    }
    attached.inspect(|request| request.catch_up(epoch))
}

/// The notes that a budgeted or audited request starts with, and its charge of one call.
#[cold]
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
