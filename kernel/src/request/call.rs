use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use serde_json::Value;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tracing::{Instrument, Span};

use super::RequestNode;
use super::node::Details;
use crate::door::ReplyRoom;
use crate::handler::Json;
use crate::{Error, Reason};

/// How a request ended. Each request has exactly one.
pub type Outcome = Result<Reply, Error>;

/// A request's result. Its context is dead by the time that this exists.
#[derive(Debug)]
pub struct Reply {
    result: Json<'static>,
    extras: Option<Box<Extras>>,
}

#[derive(Debug)]
struct Extras {
    unfinished: Vec<String>,
    room: Option<ReplyRoom>,
}

impl Reply {
    pub(super) fn new(
        result: Json<'static>,
        unfinished: Vec<String>,
        details: Option<&mut Details>,
    ) -> Self {
        let room = details.and_then(|details| details.room.take());
        let has_extras = !unfinished.is_empty() || room.is_some();
        Self { result, extras: has_extras.then(|| Box::new(Extras { unfinished, room })) }
    }

    /// The result as a JSON tree. Only text that is nested too deep to parse fails.
    pub fn into_value(mut self) -> Result<Value, Error> {
        self.take_value()
    }

    /// As [`take_text`](Self::take_text), for a door that needs a tree.
    pub fn take_value(&mut self) -> Result<Value, Error> {
        let unreadable = |error| Error::internal(format!("the result cannot be read: {error}"));
        std::mem::replace(&mut self.result, Json::Value(Value::Null))
            .into_value()
            .map_err(unreadable)
    }

    /// Takes the result as JSON text, leaving `null`. What remains still holds the reply's room
    /// in its outlet, for a door to drop once the text is sent.
    pub fn take_text(&mut self) -> String {
        match std::mem::replace(&mut self.result, Json::Value(Value::Null)) {
            Json::Text(text) => text.into_owned(),
            Json::Value(value) => value.to_string(),
        }
    }

    /// The result, if it is held as text. That has every digit of a number that a tree would round.
    pub fn as_text(&self) -> Option<&str> {
        match &self.result {
            Json::Text(text) => Some(text),
            Json::Value(_) => None,
        }
    }

    /// Whether this reply counts against its [`Outlet`](crate::Outlet) until it is dropped.
    pub fn holds_room(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.room.is_some())
    }

    /// What the request had started that did not end within the grace.
    pub fn unfinished(&self) -> &[String] {
        self.extras.as_ref().map_or(&[], |extras| &extras.unfinished)
    }
}

/// A request that has been dispatched. Await it for the outcome; dropping it cancels the request.
///
/// The request runs whether or not this is polled.
#[must_use = "dropping a call cancels its request"]
pub struct Call(State);

enum State {
    Ended(Outcome),
    Running { request: Arc<RequestNode>, task: JoinHandle<Outcome> },
    Taken,
}

impl Call {
    pub(super) fn ended(outcome: Outcome) -> Self {
        Self(State::Ended(outcome))
    }

    /// Moves the `rest` of a request to a task, so that it runs whether or not the caller polls.
    pub(super) fn spawn(
        runtime: &Handle,
        request: Arc<RequestNode>,
        span: &Span,
        rest: impl Future<Output = Outcome> + Send + 'static,
    ) -> Self {
        // Tokio adds 104 bytes, and rounds each waiting request's task up to a multiple of 128.
        #[cfg(test)]
        assert!(size_of_val(&rest) <= 152, "the future has {} bytes", size_of_val(&rest));
        // A span that nobody listens to would only make each waiting request larger.
        let task = match span.is_disabled() {
            true => runtime.spawn(rest),
            false => runtime.spawn(rest.instrument(span.clone())),
        };
        Self(State::Running { request, task })
    }

    /// The outcome of a request that ended without ever waiting; otherwise the call itself.
    pub fn try_outcome(mut self) -> Result<Outcome, Self> {
        match std::mem::replace(&mut self.0, State::Taken) {
            State::Ended(outcome) => Ok(outcome),
            state => Err(Self(state)),
        }
    }

    /// A handle that can revoke this request from anywhere.
    pub fn revoker(&self) -> Revoker {
        match &self.0 {
            State::Running { request, .. } => Revoker(Some(request.clone())),
            State::Ended(_) | State::Taken => Revoker(None),
        }
    }

    /// Revokes the request as cancelled. Its outcome follows once all that it started has ended.
    pub fn cancel(&self) {
        // A task that has finished has itself revoked all beneath its request.
        if let State::Running { request, task } = &self.0
            && !task.is_finished()
        {
            request.revoke(Reason::Cancelled);
        }
    }
}

impl Future for Call {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome> {
        if let State::Running { request, task } = &mut self.0 {
            // The task fails only if its runtime has stopped.
            let outcome =
                ready!(Pin::new(task).poll(cx)).unwrap_or_else(|_| Err(request.abandoned()));
            self.0 = State::Ended(outcome);
        }
        Poll::Ready(match std::mem::replace(&mut self.0, State::Taken) {
            State::Ended(outcome) => outcome,
            _ => Err(Error::internal("this call has already given its outcome")),
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

/// Revokes one request. Once that request has ended, it does nothing.
#[derive(Clone)]
pub struct Revoker(Option<Arc<RequestNode>>);

impl Revoker {
    /// Revokes the request. Nothing starts beneath it once this has returned.
    pub fn revoke(&self, reason: Reason) {
        if let Some(request) = &self.0 {
            request.revoke(reason);
        }
    }
}

impl fmt::Debug for Revoker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Revoker").field(&self.0.as_ref().map(|request| request.id)).finish()
    }
}
