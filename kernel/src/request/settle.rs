//! From the end of a body to the outcome: revoke, wait, audit, reply.

use std::slice;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tracing::{Instrument, Span};

use super::{Call, Outcome, Reply, RequestNode};
use crate::denials::count_denial;
use crate::handler::Json;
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
#[inline]
pub(super) fn settle(
    request: Arc<RequestNode>,
    ended: Option<Result<BodyResult, Panicked>>,
) -> Settled {
    let mut result = match ended {
        Some(ended) => ended.unwrap_or_else(|Panicked| Err(panicked())),
        None => Err(Error::revoked(Reason::Shutdown)),
    };
    if let (Ok(json), Some(port)) = (&result, &request.role.outlet) {
        let reserved = || request.role.note(|notes| notes.room.is_some());
        match port.outlet.accept(json, port.envelope, reserved) {
            Ok(None) => {}
            Ok(backlogged) => request.role.note(|notes| notes.backlogged = backlogged),
            Err(error) => result = Err(error),
        }
    }
    let end = request.end_body(result.is_ok());
    if let Some(reason) = end.revoked {
        result = Err(Error::revoked(reason));
    }
    Settled { request, result, quiet: end.quiet }
}

impl Settled {
    #[inline]
    pub(super) fn into_call(self, span: &Span) -> Call {
        if self.quiet {
            Call::ended(self.conclude(Vec::new()))
        } else {
            self.into_waiting_call(span)
        }
    }

    fn into_waiting_call(self, span: &Span) -> Call {
        match runtime() {
            Ok(runtime) => {
                let request = self.request.clone();
                Call::running(request, runtime.spawn(self.wind_down().instrument(span.clone())))
            }
            Err(error) => Call::ended(self.conclude(vec![error.to_string()])),
        }
    }

    /// Waits for all that the request started, and only then concludes it.
    pub(super) fn wind_down(self) -> BoxFuture<'static, Outcome> {
        let (node, grace): (Arc<Node>, _) = (self.request.clone(), self.request.role.grace());
        let mut waiting = ConcludeOnDrop(Some(self));
        Box::pin(async move {
            let unfinished = wind_down(slice::from_ref(&node), grace).await;
            node.forget_leases();
            waiting.0.take().map_or_else(|| Err(panicked()), |this| this.conclude(unfinished))
        })
    }

    #[inline]
    pub(super) fn conclude(self, unfinished: Vec<String>) -> Outcome {
        match self.result {
            Ok(json) if unfinished.is_empty() && !self.request.role.has_notes() => {
                Ok(Reply::plain(json))
            }
            _ => self.conclude_in_full(unfinished),
        }
    }

    fn conclude_in_full(self, unfinished: Vec<String>) -> Outcome {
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
