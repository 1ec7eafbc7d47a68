//! A guest's comms as requests, with no I/O: messages go in, and the control channel's outbox fills.

mod answered;
pub(crate) mod envelope;
mod rlm;

use std::future::poll_fn;

use serde_json::Value;
use tenure::{DoorLimits, Error, ErrorKind, Outcome, Reason, Reply, Request, Scope, ScopeSpec};
use tenure_support::in_flight::{Arrival, Event, InFlight, check_room};

use crate::wire::{Message, Outbox};
use answered::Answered;

const MAX_ID_BYTES: usize = 256;

pub(crate) struct Comms {
    scope: Scope,
    /// A revoked scope, so that the kernel refuses and records what an interrupted cell still asks.
    cancelled: Scope,
    limits: DoorLimits,
    in_flight: InFlight<Waiting>,
    answered: Answered,
    /// Large replies, which count against the outlet until they are sent.
    unsent: Vec<Reply>,
}

/// One opening of a comm.
struct Caller {
    comm: String,
    opening: String,
    is_wrapped: bool,
    /// For a request type of the `rlm` package.
    shape: Option<rlm::Shape>,
}

impl Caller {
    fn report(&self, progress: &Value, limit: usize, out: &mut Outbox) {
        let content = self.is_wrapped.then(|| envelope::progress(&self.comm, progress));
        if let Some(content) = content.filter(|content| content.len() <= limit) {
            out.answer(&self.opening, "comm_msg", &content);
        }
    }
}

struct Waiting {
    /// `None` once the guest has closed the comm.
    caller: Option<Caller>,
    /// The id of the `execute_request` that led to it.
    cell: String,
}

impl Comms {
    pub(crate) fn new(scope: Scope, limits: DoorLimits) -> Result<Self, Error> {
        let cancelled = scope.open(ScopeSpec::new())?;
        cancelled.revoke(Reason::Cancelled);
        let in_flight = InFlight::new(limits.max_frame_bytes, limits.max_held_bytes);
        Ok(Self {
            scope,
            cancelled,
            limits,
            in_flight,
            answered: Answered::default(),
            unsent: Vec::new(),
        })
    }

    /// Whether the guest has read enough of its replies for more of its requests to be read.
    pub(crate) fn has_room(&self, out: &Outbox) -> bool {
        out.unsent() <= self.limits.max_held_bytes
    }

    /// Takes a `comm_open`. `is_interrupted` is about the cell that sent it.
    pub(crate) fn open(&mut self, open: &Message, is_interrupted: bool, out: &mut Outbox) {
        let limit = self.limits.max_frame_bytes;
        let Some((comm, asked)) = envelope::parse_open(open, &self.limits) else { return };
        if let Err(error) = self.check_id(&comm) {
            return out.answer(&open.id, "comm_msg", &envelope::failure(&comm, &error, limit));
        }
        let room = check_room(self.in_flight.held_bytes(), open.size, self.limits.max_held_bytes);
        let asked = asked.and_then(|asked| room.map(|()| asked));
        let is_wrapped = asked.as_ref().is_ok_and(|asked| asked.is_wrapped);
        let mut caller = Caller { comm, opening: open.id.clone(), is_wrapped, shape: None };
        let mut asked = match asked {
            Ok(asked) => asked,
            Err(error) => return self.reply(caller, Err(error), out),
        };
        match rlm::translate(&asked.method, &asked.params) {
            Some(Ok(rlm::Translated { method, params, shape })) => {
                (asked.method, asked.params, caller.shape) =
                    (method.into(), params.into(), Some(shape));
            }
            Some(Err(error)) => return self.reply(caller, Err(error), out),
            None => {}
        }

        let scope = if is_interrupted { &self.cancelled } else { &self.scope };
        let id = caller.comm.clone();
        let data = Waiting { caller: Some(caller), cell: open.parent.clone() };
        let arrival = Arrival { id: Some(&id), bytes: open.size, envelope: 0, data };
        self.in_flight.start(scope, Request::text(&asked.method, &asked.params), arrival);
        self.deliver(out);
    }

    /// Takes a `comm_close`, after which nothing is sent for that request.
    pub(crate) fn close(&mut self, close: &Message) {
        let Some(comm) = envelope::parse_close(close) else { return };
        self.answered.remove(&comm);
        if let Some(waiting) = self.in_flight.abandon(&comm) {
            waiting.caller = None;
        }
    }

    /// Takes a `comm_msg`, by which a guest can cancel a request and still get its outcome.
    pub(crate) fn message(&self, message: &Message) {
        envelope::parse_cancel(message).inspect(|comm| self.in_flight.cancel(comm));
    }

    pub(crate) fn revoke_those_of(&self, cell: &str) {
        self.in_flight.cancel_where(|waiting| waiting.cell == cell);
    }

    /// Waits for something to [`deliver`](Self::deliver), while `unsent` bytes are queued for the
    /// guest. Cancel safe.
    pub(crate) async fn ready(&mut self, unsent: usize) {
        if unsent == 0 {
            self.unsent.clear();
        }
        poll_fn(|cx| self.in_flight.poll_ready(cx, unsent)).await;
    }

    /// Moves the progress and the outcomes that are ready into `out`.
    pub(crate) fn deliver(&mut self, out: &mut Outbox) {
        while let Some(event) = self.in_flight.next_event(out.unsent()) {
            match event {
                Event::Progress(Waiting { caller: Some(caller), .. }, value) => {
                    caller.report(&value, self.limits.max_frame_bytes, out);
                }
                Event::Ended(Waiting { caller: Some(caller), .. }, outcome) => {
                    self.reply(caller, outcome, out);
                }
                Event::Progress(..) | Event::Ended(..) => {}
            }
        }
    }

    fn check_id(&self, comm: &str) -> Result<(), Error> {
        let problem = if comm.len() > MAX_ID_BYTES {
            format!("a comm's id can have at most {MAX_ID_BYTES} bytes")
        } else if self.in_flight.contains(comm) || self.answered.contains(comm) {
            "a comm with this id is still open; close it first, or use a new id".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidRequest, problem))
    }

    fn reply(&mut self, caller: Caller, outcome: Outcome, out: &mut Outbox) {
        let limit = self.limits.max_frame_bytes;
        let mut result = outcome.map(|mut reply| {
            let text = reply.take_text();
            self.unsent.extend(Some(reply).filter(Reply::holds_room));
            text
        });
        if let Some(shape) = caller.shape {
            result = shape.reply(result, limit);
        }
        let content = match result {
            Ok(text) => envelope::success(&caller.comm, &text, caller.is_wrapped),
            Err(error) => envelope::failure(&caller.comm, &error, limit),
        };
        out.answer(&caller.opening, "comm_msg", &content);
        self.answered.insert(caller.comm);
    }
}
