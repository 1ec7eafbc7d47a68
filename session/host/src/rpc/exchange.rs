//! One connection's requests and replies, with no I/O: frames go in, and the outbox fills.

use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use slotmap::SlotMap;
use tenure_kernel::{
    Call, Error, ErrorKind, Outcome, Outlet, Progress, Reason, Request, Revoker, Scope,
};
use tokio::sync::mpsc;

use super::DoorLimits;
use super::frame::Frame;
use super::message::{self, Line, Message, Rejection};
use super::outbox::{Outbox, envelope_len, write_error, write_result};
use super::scan::Members;

/// Progress waits in its handlers, rather than here, while this much is unsent.
const PROGRESS_WINDOW: usize = 256 << 10;

slotmap::new_key_type! {
    struct BatchKey;
}

pub(super) struct Exchange {
    scope: Scope,
    limits: DoorLimits,
    outlet: Outlet,
    progress: mpsc::Receiver<Progress>,
    pub(super) outbox: Outbox,
    /// The tag of the last request. Tags are never reused, though ids may be.
    last_tag: u64,
    /// Only requests that had to wait are in these three.
    calls: FuturesUnordered<TaggedCall>,
    waiting: HashMap<u64, Waiting>,
    tags_by_id: HashMap<Box<str>, u64>,
    batches: SlotMap<BatchKey, Batch>,
    /// The bytes of waiting requests, and of replies that wait for the rest of their batch.
    held: usize,
}

struct Waiting {
    id: Option<Box<str>>,
    batch: Option<BatchKey>,
    revoker: Revoker,
    bytes: usize,
}

struct Batch {
    replies: Vec<u8>,
    /// Its waiting requests, plus one while its members are being read.
    outstanding: usize,
}

struct TaggedCall(u64, Call);

impl Future for TaggedCall {
    type Output = (u64, Outcome);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.1).poll(cx).map(|outcome| (self.0, outcome))
    }
}

impl Exchange {
    pub(super) fn new(scope: Scope, limits: DoorLimits) -> Self {
        let (outlet, progress) = Outlet::new(limits.max_frame_bytes, limits.max_held_bytes);
        Self {
            scope,
            limits,
            outlet,
            progress,
            outbox: Outbox::default(),
            last_tag: 0,
            calls: FuturesUnordered::new(),
            waiting: HashMap::new(),
            tags_by_id: HashMap::new(),
            batches: SlotMap::with_key(),
            held: 0,
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    /// Whether the peer has read enough of its replies for more of its requests to be read.
    pub(super) fn has_room(&self) -> bool {
        self.outbox.unsent() <= self.limits.max_held_bytes
    }

    pub(super) fn holds_progress_back(&self) -> bool {
        !self.is_idle() && self.outbox.unsent() >= PROGRESS_WINDOW
    }

    pub(super) fn receive(&mut self, frame: Frame<'_>) {
        match frame {
            Frame::Oversize(head) => {
                let limit = self.limits.max_frame_bytes;
                let message = format!("the line is over the limit of {limit} bytes; send less");
                let error = Error::new(ErrorKind::TooLarge, message).with("limit", limit);
                self.reply(message::leading_id(head), None, Err(error));
            }
            Frame::Line(line) => match message::split(line, &self.limits) {
                Ok(Line::Single(members)) => self.receive_message(Ok(members), line.len(), None),
                Ok(Line::Batch(members)) => {
                    let batch = self.batches.insert(Batch { replies: Vec::new(), outstanding: 1 });
                    for member in members {
                        let text = member.get();
                        self.receive_message(message::members(text), text.len(), Some(batch));
                    }
                    self.leave_batch(batch);
                }
                Err(rejection) => self.receive_message(Err(rejection), line.len(), None),
            },
        }
    }

    /// Moves the progress and the outcomes that are ready into the outbox.
    pub(super) fn collect(&mut self, cx: &mut Context<'_>) {
        if self.is_idle() {
            return;
        }
        while !self.holds_progress_back()
            && let Poll::Ready(Some(progress)) = self.progress.poll_recv(cx)
        {
            self.report(&progress);
        }
        while let Poll::Ready(Some((tag, outcome))) = self.calls.poll_next_unpin(cx) {
            self.flush_progress(tag, None);
            let Some(waiting) = self.waiting.remove(&tag) else { continue };
            self.held -= waiting.bytes;
            if let Some(id) = &waiting.id {
                self.tags_by_id.remove(&*message::id_key(id));
                self.reply(id, waiting.batch, outcome);
            }
            if let Some(batch) = waiting.batch {
                self.leave_batch(batch);
            }
        }
    }

    #[inline]
    fn receive_message(
        &mut self,
        members: Result<Members<'_>, Rejection<'_>>,
        bytes: usize,
        batch: Option<BatchKey>,
    ) {
        let message = match members.and_then(message::parse) {
            Ok(message) => message,
            Err(Rejection(id, error)) => return self.reply(id, batch, Err(error)),
        };
        let refusal = if message.id.is_some_and(|id| self.tag_of(id).is_some()) {
            message::invalid("a request with this id is still in flight; use a new id")
        } else if message.method == "$/cancelRequest" {
            self.cancel(message.params);
            message::invalid("`$/cancelRequest` is a notification; it was heeded, but needs no id")
        } else if self.held > 0 && self.held + bytes > self.limits.max_held_bytes {
            let limit = self.limits.max_held_bytes;
            let message =
                format!("requests in flight hold the limit of {limit} bytes; wait for one");
            Error::new(ErrorKind::Busy, message)
        } else {
            return self.dispatch(&message, bytes, batch);
        };
        if let Some(id) = message.id {
            self.reply(id, batch, Err(refusal));
        }
    }

    #[inline]
    fn dispatch(&mut self, message: &Message<'_>, bytes: usize, batch: Option<BatchKey>) {
        self.last_tag += 1;
        let tag = self.last_tag;
        let request = Request::text(&message.method, message.params)
            .outlet(&self.outlet, tag)
            .envelope(message.id.map_or(0, envelope_len));
        let call = match (self.scope.dispatch(request).try_outcome(), message.id) {
            (Ok(_), None) => return self.flush_progress(tag, None),
            (Ok(outcome), Some(id)) => {
                self.flush_progress(tag, Some(id));
                return self.reply(id, batch, outcome);
            }
            (Err(call), _) => call,
        };

        // Nothing waits for a notification, not even its batch.
        let batch = batch.filter(|_| message.id.is_some());
        if let Some(batch) = batch.and_then(|batch| self.batches.get_mut(batch)) {
            batch.outstanding += 1;
        }
        self.tags_by_id.extend(message.id.map(|id| (message::id_key(id).into(), tag)));
        let id = message.id.map(Box::from);
        self.waiting.insert(tag, Waiting { id, batch, revoker: call.revoker(), bytes });
        self.held += bytes;
        self.calls.push(TaggedCall(tag, call));
    }

    #[inline]
    fn tag_of(&self, id: &str) -> Option<u64> {
        if self.is_idle() { None } else { self.tags_by_id.get(&*message::id_key(id)).copied() }
    }

    fn cancel(&self, params: &str) {
        let tag = message::cancelled_id(params).and_then(|id| self.tag_of(id));
        if let Some(waiting) = tag.and_then(|tag| self.waiting.get(&tag)) {
            waiting.revoker.revoke(Reason::Cancelled);
        }
    }

    /// Sends the progress that is queued, so that the reply to `tag` comes after all of its own.
    /// `id` is for a request that never waited. A peer that is past its budget gets none.
    fn flush_progress(&mut self, tag: u64, id: Option<&str>) {
        if self.progress.is_empty() || !self.has_room() {
            return;
        }
        for _ in 0..self.progress.max_capacity() {
            let Ok(progress) = self.progress.try_recv() else { break };
            match id.filter(|_| progress.tag == tag) {
                Some(id) => self.outbox.notify(
                    "$/progress",
                    id,
                    &progress.value,
                    self.limits.max_frame_bytes,
                ),
                None => self.report(&progress),
            }
        }
    }

    fn report(&mut self, progress: &Progress) {
        if let Some(Waiting { id: Some(id), .. }) = self.waiting.get(&progress.tag) {
            self.outbox.notify("$/progress", id, &progress.value, self.limits.max_frame_bytes);
        }
    }

    fn reply(&mut self, id: &str, batch: Option<BatchKey>, outcome: Outcome) {
        let limit = self.limits.max_frame_bytes;
        if let Ok(reply) = &outcome
            && !reply.unfinished().is_empty()
        {
            self.outbox.notify("$/unfinished", id, &reply.unfinished(), limit);
        }
        match (batch, outcome) {
            (Some(batch), outcome) => self.reply_in_batch(id, batch, outcome),
            (None, Err(error)) => self.outbox.push(|out| write_error(out, id, &error, limit)),
            (None, Ok(mut reply)) => {
                self.outbox.push(|out| write_result(out, id, &reply.take_text()));
                if reply.holds_room() {
                    self.outbox.keep_until_sent(reply);
                }
            }
        }
    }

    fn reply_in_batch(&mut self, id: &str, batch: BatchKey, outcome: Outcome) {
        let Some(Batch { replies, .. }) = self.batches.get_mut(batch) else { return };
        let before = replies.len();
        replies.push(if before == 0 { b'[' } else { b',' });
        let limit = self.limits.max_frame_bytes;
        let room = (limit.saturating_sub(replies.len() + "]".len()))
            .min(self.limits.max_held_bytes.saturating_mul(2).saturating_sub(self.held));
        match outcome.map(|mut reply| reply.take_text()) {
            Ok(result) if envelope_len(id) + result.len() <= room => {
                write_result(replies, id, &result)
            }
            Ok(_) => {
                let message = format!(
                    "the request succeeded, but its result does not fit in the batch's reply, \
                     whose limit is {limit} bytes; send large requests on their own"
                );
                let error = Error::new(ErrorKind::TooLarge, message).with("succeeded", true);
                write_error(replies, id, &error, limit);
            }
            Err(error) => write_error(replies, id, &error, room),
        }
        self.held += replies.len() - before;
    }

    fn leave_batch(&mut self, key: BatchKey) {
        let Some(batch) = self.batches.get_mut(key) else { return };
        batch.outstanding -= 1;
        if batch.outstanding == 0
            && let Some(Batch { replies, .. }) = self.batches.remove(key)
            && !replies.is_empty()
        {
            self.held -= replies.len();
            self.outbox.push(|out| {
                out.extend_from_slice(&replies);
                out.push(b']');
            });
        }
    }
}
