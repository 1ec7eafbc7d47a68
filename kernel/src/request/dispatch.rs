//! The one way to a handler.
//!
//! The body's first poll happens in the caller. Most requests end there, with no task and no
//! timer. One that waits moves to a task of its own, which also keeps its deadline.

use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use super::admit::admit;
use super::driver::drive;
use super::settle::{panicked, settle};
use super::{Call, Request, RequestNode};
use crate::Context;
use crate::error::shorten;
use crate::scope::ScopeNode;
use crate::tree::{Owned, Panicked, catch_panic, runtime};

pub(crate) fn dispatch(
    scope: &Arc<ScopeNode>,
    caller: Option<&Arc<RequestNode>>,
    request: Request<'_>,
) -> Call {
    let Request { method, params, timeout, outlet } = request;
    let (id, route) = scope.route(method);
    let principal = &*scope.role.principal;
    let span = tracing::info_span!("request", %id, method = &*shorten(method), principal);
    let entered = span.enter();

    let request = match admit(scope, caller, id, method, route, outlet) {
        Ok(request) => request,
        Err(error) => {
            scope.role.record_refusal(id, caller.map(|caller| caller.role.id), method, &error);
            return Call::ended(Err(error));
        }
    };
    if request.role.route.cleared.is_none() && scope.role.approver.is_some() {
        let excerpt = params.excerpt();
        request.role.note(|notes| notes.params = Some(excerpt));
    }
    let started = request.ensure_live().and_then(|()| {
        let start = || request.role.route.handler().start(Context(request.clone()), params);
        catch_panic(start).unwrap_or_else(|Panicked| Err(panicked()))
    });
    let mut body = match started {
        Ok(body) => Owned::new(body),
        Err(error) => return settle(request, Some(Ok(Err(error)))).into_call(&span),
    };
    let first_poll = body.poll_under(&*request, &mut task::Context::from_waker(Waker::noop()));
    if let Poll::Ready(ended) = first_poll {
        return settle(request, ended).into_call(&span);
    }

    let runtime = match runtime() {
        Ok(runtime) => runtime,
        Err(error) => {
            body.discard();
            return settle(request, Some(Ok(Err(error)))).into_call(&span);
        }
    };
    drop(entered);
    let timeout = timeout.unwrap_or(Duration::MAX).min(scope.role.timeout);
    drive(&runtime, request, body, timeout, span)
}
