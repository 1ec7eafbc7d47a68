//! Waiting for a revoked subtree to end, and naming what does not (guarantee 5).

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either, Shared, WeakShared, select};
use tokio::time::{Sleep, sleep, timeout};

use super::{Node, Revoked, Role, State, revoke};
use crate::Reason;
use crate::sync::Mutex;

/// A report names this many things, and counts the rest.
const MAX_NAMED: usize = 64;

/// What was still running after the grace, and the clean-up steps that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("teardown is incomplete: {}", .0.join("; "))]
pub struct Unfinished(Vec<String>);

impl Unfinished {
    /// One line for each thing that is left.
    pub fn items(&self) -> &[String] {
        &self.0
    }
}

type Attempt = BoxFuture<'static, Result<(), Unfinished>>;

/// The wait for a revocation that has already happened. Dropping it stops nothing: the clean-up
/// goes on.
#[derive(Clone)]
pub struct Closing(Shared<Attempt>);

impl Closing {
    /// Waits for the `nodes` of a [revocation](revoke), within one grace.
    pub(crate) fn of(nodes: Vec<Arc<Node>>, grace: Duration) -> Self {
        let attempt = async move {
            let left = wind_down(&nodes, grace).await;
            if left.is_empty() { Ok(()) } else { Err(Unfinished(left)) }
        };
        Self(attempt.boxed().shared())
    }

    /// The same wait, which then reports `problem` too.
    pub(crate) fn reporting(self, problem: String) -> Self {
        let attempt = self.map(|closed| {
            let left = closed.err().into_iter().flat_map(|left| left.0);
            Err(Unfinished(std::iter::once(problem).chain(left).collect()))
        });
        Self(attempt.boxed().shared())
    }
}

impl Future for Closing {
    type Output = Result<(), Unfinished>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx)
    }
}

impl fmt::Debug for Closing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Closing").finish_non_exhaustive()
    }
}

/// The close of one node that is under way, for concurrent callers to join.
#[derive(Default)]
pub(crate) struct SharedClose(Mutex<Option<WeakShared<Attempt>>>);

impl SharedClose {
    /// Revokes `node`, then joins the attempt under way or starts one that retries what failed.
    pub(crate) fn close(&self, node: Arc<Node>, reason: Reason) -> Closing {
        let grace = node.grace();
        let Revoked { nodes, failed } = revoke(node, reason);

        let mut current = self.0.lock();
        let running = current.as_ref().and_then(WeakShared::upgrade);
        if let Some(attempt) = running.filter(|attempt| attempt.peek().is_none()) {
            return Closing(attempt);
        }
        failed.iter().rev().for_each(Node::retry_cleanup);
        let closing = Closing::of(nodes, grace);
        *current = closing.0.downgrade();
        closing
    }
}

/// Waits for revoked nodes and their clean-up, and returns what is left of them. They are listed
/// beforehand, parents first, since one whose only fault is a step that panicked leaves the tree.
pub(crate) async fn wind_down(watched: &[Arc<Node>], grace: Duration) -> Vec<String> {
    let mut deadline = pin!(sleep(grace));
    for node in watched.iter().rev() {
        node.finish(deadline.as_mut()).await;
    }

    let mut left: Vec<String> = watched.iter().flat_map(|node| node.problems()).collect();
    left.sort();
    left.dedup();
    if let Some(more @ 1..) = left.len().checked_sub(MAX_NAMED) {
        left.truncate(MAX_NAMED);
        left.push(format!("and {more} more"));
    }
    left
}

/// Waits for all that comes before a node's own clean-up: what is beneath it, then its work.
pub(super) async fn drain(node: &Arc<Node>, grace: Duration) {
    let mut deadline = pin!(sleep(grace));
    for beneath in node.clone().subtree().iter().skip(1).rev() {
        beneath.finish(deadline.as_mut()).await;
    }
    node.until_idle(deadline).await;
}

impl<R: Role + ?Sized> Node<R> {
    /// Whether there is nothing to wait for or to report.
    pub(super) fn is_wound_down(&self) -> bool {
        let state = self.state.lock();
        let is_clear = |contents: &super::Contents| {
            contents.leases.is_empty() && contents.cleanup.problems().next().is_none()
        };
        state.retired && state.contents.as_deref().is_none_or(is_clear)
    }
}

impl Node {
    /// Waits for the node's own work until `deadline`, then for its clean-up, which has bounds of
    /// its own.
    async fn finish(self: &Arc<Self>, deadline: Pin<&mut Sleep>) {
        self.until_idle(deadline).await;
        // The revoker may not have got here yet.
        self.start_cleanup(self.state.lock());
        self.until(|state| {
            state.contents.as_ref().is_none_or(|contents| !contents.cleanup.running)
        })
        .await;
        // Whoever made the last change may not have retired the node yet. Its place must be free
        // by the time that anyone hears of its end.
        self.after_change(self.state.lock());
    }

    async fn until_idle(&self, deadline: Pin<&mut Sleep>) {
        if let Either::Right(_) = select(pin!(self.until(State::is_idle)), deadline).await {
            let last_has_ended = |state: &State| state.work().all(|work| !work.is_last);
            drop(timeout(self.grace(), self.until(last_has_ended)).await);
        }
    }

    async fn until(&self, holds: fn(&State) -> bool) {
        poll_fn(|cx| {
            let mut state = self.state.lock();
            if holds(&state) {
                return Poll::Ready(());
            }
            let waiters = &mut state.contents().waiters;
            if !waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
                waiters.push(cx.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    fn problems(&self) -> Vec<String> {
        let state = self.state.lock();
        let body = state.has_body.then(|| "its handler is still running".to_owned());
        let work = state.work().map(|work| work.label.to_string());
        let cleanup = state.contents.iter().flat_map(|contents| contents.cleanup.problems());
        let problems = body.into_iter().chain(work).chain(cleanup);
        problems.map(|problem| format!("{}: {problem}", self.describe())).collect()
    }
}
