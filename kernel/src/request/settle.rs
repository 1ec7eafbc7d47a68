//! From the end of a body to the outcome: revoke, wait, audit, reply.

use std::mem;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tracing::{Instrument, Span};

use super::{Call, Outcome, Reply, RequestNode, RequestRole};
use crate::denials::count_denial;
use crate::handler::Json;
use crate::scope::ScopeNode;
use crate::tree::{Node, Panicked, Role, runtime, wind_down};
use crate::{Error, ErrorKind, Reason};

pub(super) type BodyResult = Result<Json<'static>, Error>;

pub(super) fn panicked() -> Error {
    Error::internal("the handler panicked; this is a fault in the host")
}

/// A request whose result is decided, and whose context is dead.
pub(super) struct Settled {
    pub(super) request: Arc<RequestNode>,
    pub(super) result: BodyResult,
    /// There is nothing to wait for.
    pub(super) quiet: bool,
}

/// Decides the result of a request whose body is gone. `ended` is `None` if it was revoked.
pub(super) fn settle(
    request: Arc<RequestNode>,
    ended: Option<Result<BodyResult, Panicked>>,
) -> Settled {
    let Some(ended) = ended else {
        let end = request.end_body(false);
        let result = Err(Error::revoked(end.revoked.unwrap_or(Reason::Shutdown)));
        return Settled { request, result, quiet: end.quiet };
    };
    let mut result = ended.unwrap_or_else(|Panicked| Err(panicked()));
    hold_to_outlet(&request, &mut result);
    end(request, result)
}

/// As [`settle`], for a body that has given its `result` without ever waiting.
#[inline(always)]
pub(super) fn settle_at_once(
    scope: &ScopeNode,
    mut request: Arc<RequestNode>,
    result: &mut BodyResult,
    span: Option<&Span>,
) -> Call {
    hold_to_outlet(&request, result);
    if let Ok(json) = result
        && request.role.caller.is_none()
        && !request.role.has_notes()
    {
        match recycle(scope, request) {
            Ok(()) => return Call::ended(Ok(Reply::plain(json.take()))),
            Err(traced) => request = traced,
        }
    }
    end(request, mem::replace(result, Ok(Json::NULL))).into_call(span)
}

/// Ends a request that has left no trace, and keeps its node for the next. Any other is returned.
#[inline(always)]
fn recycle(scope: &ScopeNode, mut request: Arc<RequestNode>) -> Result<(), Arc<RequestNode>> {
    // Dropped once the lock is released, as is a node that is not kept.
    let mut _outlet = None;
    let mut table = Node::table(scope);
    let clear = |role: &mut RequestRole| {
        let is_clear = !role.has_notes();
        _outlet = role.outlet.take_if(|_| is_clear);
        is_clear
    };
    if !table.reclaim(&mut request, clear) {
        return Err(request);
    }
    if let Some(lane) = table.routes().lane_of(&request.role.route).filter(|it| it.spare.is_none())
    {
        lane.spare = Some(request);
    }
    Ok(())
}

/// Replaces a result that the caller cannot take by the reason why.
#[inline(always)]
fn hold_to_outlet(request: &RequestNode, result: &mut BodyResult) {
    if let (Ok(json), Some(port)) = (&*result, &request.role.outlet) {
        let reserved = || request.role.note(|notes| notes.room.is_some());
        match port.outlet.accept(json, port.envelope, reserved) {
            Ok(None) => {}
            Ok(backlogged) => request.role.note(|notes| notes.backlogged = backlogged),
            Err(error) => *result = Err(error),
        }
    }
}

/// Revokes the request as settled. A revocation that came first replaces its result.
fn end(request: Arc<RequestNode>, result: BodyResult) -> Settled {
    let end = request.end_body(result.is_ok());
    let result = end.revoked.map_or(result, |reason| Err(Error::revoked(reason)));
    Settled { request, result, quiet: end.quiet }
}

impl Settled {
    #[inline(never)]
    pub(super) fn into_call(self, span: Option<&Span>) -> Call {
        if self.quiet {
            Call::ended(self.conclude(Vec::new()))
        } else {
            self.into_waiting_call(span.cloned().unwrap_or_else(Span::none))
        }
    }

    fn into_waiting_call(self, span: Span) -> Call {
        match runtime() {
            Ok(runtime) => {
                let request = self.request.clone();
                Call::running(request, runtime.spawn(self.wind_down().instrument(span)))
            }
            Err(error) => Call::ended(self.conclude(vec![error.to_string()])),
        }
    }

    /// Waits for all that the request started, and only then concludes it.
    pub(super) fn wind_down(self) -> BoxFuture<'static, Outcome> {
        let (node, grace): (Arc<Node>, _) = (self.request.clone(), self.request.role.grace());
        let mut waiting = ConcludeOnDrop(Some(self));
        Box::pin(async move {
            let unfinished = wind_down(&node.clone().subtree(), grace).await;
            node.forget_leases();
            waiting.0.take().map_or_else(|| Err(panicked()), |this| this.conclude(unfinished))
        })
    }

    pub(super) fn conclude(self, unfinished: Vec<String>) -> Outcome {
        let role = &self.request.role;
        if !unfinished.is_empty() {
            tracing::warn!(?unfinished, "the request ended with work left over");
        }
        let mut notes = role.take_notes();
        let outcome = match self.result {
            Ok(json) => Ok(Reply::new(json, unfinished, notes.as_deref_mut())),
            Err(error) => Err(error.concluded(role.effect_started(), unfinished)),
        };
        if let (Err(error), None) = (&outcome, &role.caller)
            && error.kind() == ErrorKind::Denied
        {
            count_denial(&role.route.scope, role.route.handler().name(), error);
        }
        if let Some(notes) = notes {
            role.record_end(&notes, &outcome);
        }
        outcome
    }
}

/// Sees that a request is audited even if the runtime stops while it winds down.
struct ConcludeOnDrop(Option<Settled>);

impl Drop for ConcludeOnDrop {
    fn drop(&mut self) {
        if let Some(mut settled) = self.0.take() {
            // The record must say what the caller is told.
            settled.result = Err(settled.request.abandoned());
            drop(settled.conclude(vec!["the runtime stopped first".to_owned()]));
        }
    }
}
