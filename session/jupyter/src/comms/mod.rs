//! A guest's comms as requests, with no I/O: messages go in, and the control channel's outbox fills.
//!
//! Requests are known by tags, which are never reused. A comm's id leads to a tag only while the
//! comm is open, so a late outcome finds nothing, even when a newer request has that id.

mod answered;
mod envelope;
mod rlm;

use std::collections::HashMap;

use futures_util::StreamExt;
use futures_util::future::{self, Join, Ready};
use futures_util::stream::FuturesUnordered;
use tenure::{
    Call, DoorLimits, Error, ErrorKind, Outcome, Outlet, Progress, Reason, Reply, Request, Revoker,
    Scope, ScopeSpec,
};
use tokio::sync::mpsc;

use crate::wire::{Message, Outbox};
use answered::Answered;

/// Progress waits in its handlers, rather than here, while this much is unsent.
const PROGRESS_WINDOW: usize = 256 << 10;

const MAX_ID_BYTES: usize = 256;

pub(crate) struct Comms {
    scope: Scope,
    /// A revoked scope, so that the kernel refuses and records what an interrupted cell still asks.
    cancelled: Scope,
    limits: DoorLimits,
    outlet: Outlet,
    progress: mpsc::Receiver<Progress>,
    last_tag: u64,
    calls: FuturesUnordered<Join<Ready<u64>, Call>>,
    waiting: HashMap<u64, Waiting>,
    tags_by_comm: HashMap<String, u64>,
    answered: Answered,
    /// The bytes of waiting requests.
    held: usize,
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

struct Waiting {
    /// `None` once the guest has closed the comm.
    caller: Option<Caller>,
    /// The id of the `execute_request` that led to it.
    cell: String,
    revoker: Revoker,
    bytes: usize,
}

pub(crate) enum Event {
    Progress(Progress),
    Outcome(u64, Outcome),
}

impl Comms {
    pub(crate) fn new(scope: Scope, limits: DoorLimits) -> Result<Self, Error> {
        let cancelled = scope.open(ScopeSpec::new())?;
        cancelled.revoke(Reason::Cancelled);
        let (outlet, progress) = Outlet::new(limits.max_frame_bytes, limits.max_held_bytes);
        Ok(Self {
            scope,
            cancelled,
            limits,
            outlet,
            progress,
            last_tag: 0,
            calls: FuturesUnordered::new(),
            waiting: HashMap::new(),
            tags_by_comm: HashMap::new(),
            answered: Answered::default(),
            held: 0,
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
        let asked = match self.check_id(&comm).map(|()| asked) {
            Ok(asked) => asked.and_then(|asked| self.check_room(open.size).map(|()| asked)),
            Err(error) => {
                return out.answer(&open.id, "comm_msg", &envelope::failure(&comm, &error, limit));
            }
        };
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

        self.last_tag += 1;
        let tag = self.last_tag;
        let scope = if is_interrupted { &self.cancelled } else { &self.scope };
        let request = Request::text(&asked.method, &asked.params).outlet(&self.outlet, tag);
        let call = scope.dispatch(request);
        self.tags_by_comm.insert(caller.comm.clone(), tag);
        let (cell, revoker) = (open.parent.clone(), call.revoker());
        self.waiting.insert(tag, Waiting { caller: Some(caller), cell, revoker, bytes: open.size });
        self.held += open.size;
        match call.try_outcome() {
            Ok(outcome) => self.handle(Event::Outcome(tag, outcome), out),
            Err(call) => self.calls.push(future::join(future::ready(tag), call)),
        }
    }

    /// Takes a `comm_close`, after which nothing is sent for that request.
    pub(crate) fn close(&mut self, close: &Message) {
        let Some(comm) = envelope::parse_close(close) else { return };
        self.answered.remove(&comm);
        if let Some(tag) = self.tags_by_comm.remove(&comm)
            && let Some(waiting) = self.waiting.get_mut(&tag)
        {
            waiting.revoker.revoke(Reason::Cancelled);
            waiting.caller = None;
        }
    }

    /// Takes a `comm_msg`, by which a guest can cancel a request and still get its outcome.
    pub(crate) fn message(&self, message: &Message) {
        let tag = envelope::parse_cancel(message).and_then(|comm| self.tags_by_comm.get(&comm));
        if let Some(waiting) = tag.and_then(|tag| self.waiting.get(tag)) {
            waiting.revoker.revoke(Reason::Cancelled);
        }
    }

    pub(crate) fn revoke_those_of(&self, cell: &str) {
        for waiting in self.waiting.values().filter(|waiting| waiting.cell == cell) {
            waiting.revoker.revoke(Reason::Cancelled);
        }
    }

    /// Waits for something to [`handle`](Self::handle), while `unsent` bytes are queued for the
    /// guest. Cancel safe.
    pub(crate) async fn next(&mut self, unsent: usize) -> Event {
        if unsent == 0 {
            self.unsent.clear();
        }
        tokio::select! {
            Some((tag, outcome)) = self.calls.next() => Event::Outcome(tag, outcome),
            Some(progress) = self.progress.recv(), if unsent < PROGRESS_WINDOW => Event::Progress(progress),
            else => future::pending().await,
        }
    }

    pub(crate) fn handle(&mut self, event: Event, out: &mut Outbox) {
        let (tag, outcome) = match event {
            Event::Progress(progress) => return self.report(&progress, out),
            Event::Outcome(tag, outcome) => (tag, outcome),
        };
        // What is queued goes first, so that a reply follows all of its own progress.
        for _ in 0..self.progress.len() {
            let Ok(progress) = self.progress.try_recv() else { break };
            self.report(&progress, out);
        }
        let Some(waiting) = self.waiting.remove(&tag) else { return };
        self.held -= waiting.bytes;
        if let Some(caller) = waiting.caller {
            self.tags_by_comm.remove(&caller.comm);
            self.reply(caller, outcome, out);
        }
    }

    fn check_id(&self, comm: &str) -> Result<(), Error> {
        let problem = if comm.len() > MAX_ID_BYTES {
            format!("a comm's id can have at most {MAX_ID_BYTES} bytes")
        } else if self.tags_by_comm.contains_key(comm) || self.answered.contains(comm) {
            "a comm with this id is still open; close it first, or use a new id".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidRequest, problem))
    }

    fn check_room(&self, bytes: usize) -> Result<(), Error> {
        let limit = self.limits.max_held_bytes;
        if self.held > 0 && self.held + bytes > limit {
            let message =
                format!("requests in flight hold the limit of {limit} bytes; wait for one");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        Ok(())
    }

    fn report(&self, progress: &Progress, out: &mut Outbox) {
        let caller = self.waiting.get(&progress.tag).and_then(|waiting| waiting.caller.as_ref());
        if let Some(caller) = caller.filter(|caller| caller.is_wrapped && self.has_room(out)) {
            let content = envelope::progress(&caller.comm, &progress.value);
            if content.len() <= self.limits.max_frame_bytes {
                out.answer(&caller.opening, "comm_msg", &content);
            }
        }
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
