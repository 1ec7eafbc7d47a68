//! The one way to a handler.
//!
//! The body's first poll happens in the caller. Most requests end there, with no task and no
//! timer. One that waits moves to a task of its own, which also keeps its deadline.
//!
//! Params and results are passed by reference where they can be: moving a JSON tree from enum to
//! enum costs more than the locks do.

use std::sync::Arc;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use tracing::Span;
use tracing::level_filters::LevelFilter;

use super::admit::admit;
use super::driver::drive;
use super::settle::{BodyResult, panicked, settle, settle_at_once};
use super::{Call, Request, RequestId, RequestNode};
use crate::error::shorten;
use crate::scope::ScopeNode;
use crate::tree::{Owned, Panicked, catch_panic, runtime};
use crate::{Context, Error};

pub(crate) fn dispatch(
    scope: &Arc<ScopeNode>,
    caller: Option<&Arc<RequestNode>>,
    request: &mut Request<'_>,
) -> Call {
    let (id, admitted) = admit(scope, caller, request.method, &mut request.outlet);
    // Even a span that nobody listens to takes a tenth of a request's time.
    let span =
        (LevelFilter::current() >= LevelFilter::INFO).then(|| span(scope, id, request.method));
    let span = span.as_deref();
    let _entered = span.map(Span::enter);
    match admitted {
        Ok(node) => run(scope, node, request, span),
        Err(error) => {
            let caller = caller.map(|caller| caller.role.id);
            scope.role.record_refusal(id, caller, request.method, &error);
            Call::ended(Err(error))
        }
    }
}

#[inline(never)]
fn span(scope: &ScopeNode, id: RequestId, method: &str) -> Box<Span> {
    let principal = &*scope.role.principal;
    Box::new(tracing::info_span!("request", %id, method = &*shorten(method), principal))
}

#[inline(always)]
fn run(
    scope: &ScopeNode,
    node: Arc<RequestNode>,
    request: &mut Request<'_>,
    span: Option<&Span>,
) -> Call {
    let route = &node.role.route;
    if route.cleared.is_none() && scope.role.approver.is_some() {
        let excerpt = request.params.excerpt();
        node.role.note(|notes| notes.params = Some(excerpt));
    }
    let started = node.ensure_live().and_then(|()| {
        let start = || route.handler().start(Context(node.clone()), &mut request.params);
        catch_panic(start).unwrap_or_else(|Panicked| Err(panicked()))
    });
    let mut body = match started {
        Ok(body) => Owned::new(body),
        Err(error) => return fail(node, error, span),
    };
    let (mut polled, mut cx) = (Poll::Pending, task::Context::from_waker(Waker::noop()));
    if body.may_run_under(&*node) && body.poll_into(&mut polled, &mut cx).is_err() {
        return fail(node, panicked(), span);
    }
    match &mut polled {
        Poll::Ready(result) => settle_at_once(scope, node, result, span),
        Poll::Pending => park(node, body, request.timeout, span),
    }
}

#[cold]
fn fail(node: Arc<RequestNode>, error: Error, span: Option<&Span>) -> Call {
    settle(node, Some(Ok(Err(error)))).into_call(span)
}

#[inline(never)]
fn park(
    node: Arc<RequestNode>,
    mut body: Owned<BodyResult>,
    timeout: Option<Duration>,
    span: Option<&Span>,
) -> Call {
    if !body.may_run_under(&*node) {
        body.discard();
        return settle(node, None).into_call(span);
    }
    match runtime() {
        Ok(runtime) => {
            let timeout = timeout.unwrap_or(Duration::MAX).min(node.role.route.scope.role.timeout);
            drive(&runtime, node, body, timeout, span)
        }
        Err(error) => {
            body.discard();
            fail(node, error, span)
        }
    }
}
