//! Futures that belong to a node: revocation drops them, unless they are inside an effect.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Hold, Node, Role, Step};
use crate::sync::thread_local;
use crate::{Error, Reason};

thread_local! {
    /// The effects that the future being polled on this thread has begun and not ended.
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro has no const form")]
    static OPEN_EFFECTS: Cell<i32> = Cell::new(0);
}

/// While this exists, revocation does not drop the owned future that made it.
pub(crate) struct InEffect(());

impl InEffect {
    pub(crate) fn enter() -> Self {
        OPEN_EFFECTS.with(|open| open.set(open.get().wrapping_add(1)));
        Self(())
    }
}

impl Drop for InEffect {
    fn drop(&mut self) {
        OPEN_EFFECTS.with(|open| open.set(open.get().wrapping_sub(1)));
    }
}

/// Code of the embedder's panicked. The payload is not kept: it may hold anything.
pub(crate) struct Panicked;

#[inline(always)]
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, Panicked> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| {
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            mem::forget(second);
        }
        Panicked
    })
}

pub(crate) fn runtime() -> Result<Handle, Error> {
    Handle::try_current().map_err(|_| Error::internal("this must run inside a Tokio runtime"))
}

/// A future of the embedder's, which may panic when it is polled or dropped.
pub(crate) struct Owned<T> {
    future: Option<BoxFuture<'static, T>>,
    open_effects: i32,
}

impl<T> Owned<T> {
    pub(crate) fn new(future: BoxFuture<'static, T>) -> Self {
        Self { future: Some(future), open_effects: 0 }
    }

    /// Moves the future out, to be polled by another task.
    pub(crate) fn take(&mut self) -> Self {
        Self { future: self.future.take(), open_effects: self.open_effects }
    }

    /// Polls the future, and drops it as soon as it is done.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, Panicked>> {
        let mut output = Poll::Pending;
        self.poll_into(&mut output, cx)?;
        output.map(Ok)
    }

    /// As [`poll`](Self::poll), for an output that is dear to move.
    #[inline(always)]
    pub(crate) fn poll_into(
        &mut self,
        output: &mut Poll<T>,
        cx: &mut Context<'_>,
    ) -> Result<(), Panicked> {
        let outer = OPEN_EFFECTS.with(|open| open.replace(self.open_effects));
        let polled = catch_panic(|| {
            let Some(mut future) = self.future.take() else { return };
            *output = future.as_mut().poll(cx);
            if output.is_pending() {
                self.future = Some(future);
            }
        });
        self.open_effects = OPEN_EFFECTS.with(|open| open.replace(outer));
        polled
    }

    /// Polls the future for as long as `owner` lets it run; `None` once it may not.
    pub(crate) fn poll_under(
        &mut self,
        owner: &Node,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<T, Panicked>>> {
        if self.may_run_under(owner) {
            let polled = self.poll(cx);
            if polled.is_ready() || self.may_run_under(owner) {
                return polled.map(Some);
            }
        }
        self.discard();
        Poll::Ready(None)
    }

    #[inline]
    pub(crate) fn may_run_under(&self, owner: &Node) -> bool {
        owner.reason().is_none() || self.open_effects > 0
    }

    #[inline]
    pub(crate) fn discard(&mut self) {
        if let Some(future) = self.future.take()
            && catch_panic(|| drop(future)).is_err()
        {
            tracing::error!("a revoked future panicked as it was dropped");
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.discard();
    }
}

/// The fields drop in this order, so the owner is never idle while the future exists.
struct OwnedTask<T> {
    future: Owned<T>,
    hold: Hold,
    watching: bool,
}

impl<T> Future for OwnedTask<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { future, hold, watching } = &mut *self;
        // This is a whole Tokio task, so its waker never changes.
        if !mem::replace(watching, true) {
            hold.watch(cx.waker());
        }
        Poll::Ready(match ready!(future.poll_under(&hold.node, cx)) {
            Some(Ok(output)) => Ok(output),
            Some(Err(Panicked)) => Err(Error::internal("the task panicked")),
            None => Err(Error::revoked(hold.node.reason().unwrap_or(Reason::Closed))),
        })
    }
}

impl<R: Role> Node<R> {
    pub(crate) fn spawn<F>(self: &Arc<Self>, future: F) -> Result<Task<F::Output>, Error>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let hold = self.hold("a task is still running")?;
        let task = OwnedTask { future: Owned::new(Box::pin(future)), hold, watching: false };
        Ok(Task(runtime()?.spawn(task.in_current_span())))
    }

    /// Runs a task that a clean-up step tells to stop, and then waits for.
    pub(crate) fn spawn_graceful<F>(
        self: &Arc<Self>,
        name: String,
        task: impl FnOnce(CancellationToken) -> F,
    ) -> Result<Task<F::Output>, Error>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        // Guards, so that neither side waits for ever if a stopping runtime drops the other.
        let (stops, ends) = (stop.clone().drop_guard(), ended.clone().drop_guard());
        let step = Step::once(name, async move {
            drop(stops);
            ended.cancelled().await;
        })?;
        self.lock_live()?.holdings().cleanup.add(step);
        let mut task = Owned::new(Box::pin(task(stop)));
        let run = async move {
            let output = poll_fn(|cx| task.poll(cx)).await;
            drop(ends);
            output.map_err(|Panicked| Error::internal("the task panicked"))
        };
        Ok(Task(runtime()?.spawn(run.in_current_span())))
    }

    /// Runs `code` on the blocking pool. That thread holds the node until `code` has returned,
    /// since dropping this future cannot stop it.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        label: &'static str,
        code: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let hold = self.hold(label)?;
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let span = tracing::Span::current();
        runtime()?.spawn_blocking(move || {
            let hold = hold;
            let output = hold.node.ensure_live().and_then(|()| {
                catch_panic(|| span.in_scope(code))
                    .map_err(|Panicked| Error::internal("blocking work panicked"))
            });
            // An output that nobody waits for is dropped here, before the hold is.
            drop(sender.send(output));
        });
        receiver.await.unwrap_or_else(|_| Err(Error::revoked(Reason::Shutdown)))
    }
}

/// A task that ends with its owner. Awaiting it gives its output; dropping it changes nothing.
pub struct Task<T>(JoinHandle<Result<T, Error>>);

impl<T> Future for Task<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let joined = ready!(Pin::new(&mut self.0).poll(cx));
        Poll::Ready(joined.unwrap_or_else(|_| Err(Error::revoked(Reason::Shutdown))))
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
