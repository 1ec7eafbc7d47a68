//! The task of a request that has to wait.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::{Sleep, sleep};
use tracing::{Instrument, Span};

use super::settle::{BodyResult, Settled, settle};
use super::{Call, Outcome, RequestNode};
use crate::tree::Owned;
use crate::{Error, Reason};

pub(super) fn drive(
    runtime: &Handle,
    request: Arc<RequestNode>,
    body: Owned<BodyResult>,
    timeout: Duration,
    span: Option<&Span>,
) -> Call {
    let parked = Parked { body, request: Some(request.clone()), watching: false };
    let driver = Driver { deadline: sleep(timeout), stage: Stage::Parked(parked) };
    let task = match span.filter(|span| !span.is_disabled()) {
        Some(span) => runtime.spawn(driver.instrument(span.clone())),
        None => runtime.spawn(driver),
    };
    Call::running(request, task)
}

/// A body that has had to wait.
struct Parked {
    body: Owned<BodyResult>,
    /// `None` once the request is settled.
    request: Option<Arc<RequestNode>>,
    watching: bool,
}

impl Parked {
    /// Runs the body until the request's result is decided.
    fn poll(&mut self, deadline: Pin<&mut Sleep>, cx: &mut task::Context<'_>) -> Poll<Settled> {
        let Some(request) = &self.request else { return Poll::Pending };
        // This is a whole Tokio task, so its waker never changes.
        if !std::mem::replace(&mut self.watching, true) {
            request.watch_body(cx.waker());
        }
        if request.reason().is_none() && deadline.poll(cx).is_ready() {
            request.revoke(Reason::Deadline);
        }
        let polled = self.body.poll_under(&**request, cx);
        let revoked = request.reason();
        let Some(request) = self.request.take_if(|_| polled.is_ready() || revoked.is_some()) else {
            return Poll::Pending;
        };
        if let Poll::Ready(ended) = polled {
            return Poll::Ready(settle(request, ended));
        }
        // The revoker may be only part of the way down, and the outcome must not overtake it.
        let reason = revoked.unwrap_or(Reason::Closed);
        request.revoke(reason);
        // Revoked inside an effect, which may outlast the grace: it finishes in a task of its own.
        let rest = LastEffect { body: self.body.take(), request: request.clone() };
        tokio::spawn(rest.in_current_span());
        Poll::Ready(Settled { request, result: Err(Error::revoked(reason)), quiet: false })
    }
}

impl Drop for Parked {
    /// Only a runtime that is stopping drops a request before it is settled.
    fn drop(&mut self) {
        if let Some(request) = self.request.take() {
            request.revoke(Reason::Shutdown);
            self.body.discard();
            drop(settle(request, None).conclude(Vec::new()));
        }
    }
}

pin_project_lite::pin_project! {
    /// Written by hand: an `async` block would be larger, and each parked request has one.
    struct Driver {
        #[pin]
        deadline: Sleep,
        stage: Stage,
    }
}

enum Stage {
    Parked(Parked),
    WindingDown(BoxFuture<'static, Outcome>),
}

impl Future for Driver {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Outcome> {
        let this = self.project();
        if let Stage::Parked(parked) = this.stage {
            let settled = ready!(parked.poll(this.deadline, cx));
            if settled.quiet {
                return Poll::Ready(settled.conclude(Vec::new()));
            }
            *this.stage = Stage::WindingDown(settled.wind_down());
        }
        let Stage::WindingDown(ending) = this.stage else { return Poll::Pending };
        ending.as_mut().poll(cx)
    }
}

/// A revoked body, kept only until it leaves its effect.
struct LastEffect {
    body: Owned<BodyResult>,
    request: Arc<RequestNode>,
}

impl Future for LastEffect {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<()> {
        let Self { body, request } = &mut *self;
        body.poll_under(&**request, cx).map(drop)
    }
}

impl Drop for LastEffect {
    fn drop(&mut self) {
        self.body.discard();
        self.request.end_body(false);
    }
}
