//! The requests in flight in one process, and the lines on their way to it.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tenure::{Context, Error, ErrorKind, Reason, Scope};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc};

use super::Limits;
use crate::error::size;
use crate::wire::{Answer, Message, Order, PING};

/// How many reports may wait for one request before the process is read no further.
const BACKLOG: usize = 4;

/// A call to the host holds one share of the memory limit, or as many as its params fill.
const CALL_SHARES: u32 = 4096;

pub(super) struct Link {
    root: Scope,
    limits: Limits,
    lines: mpsc::UnboundedSender<Vec<u8>>,
    unsent_bytes: AtomicUsize,
    /// A line was dropped, since too much was unsent.
    overflow: Notify,
    call_shares: Semaphore,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    last: u64,
    requests: HashMap<u64, mpsc::Sender<Message>>,
    /// The error of every request, once the process is gone.
    loss: Option<Error>,
}

/// The supervisor's end of a link. Dropping it fails the requests.
pub(super) struct Outbox {
    pub(super) link: Arc<Link>,
    lines: mpsc::UnboundedReceiver<Vec<u8>>,
}

/// One request's place on a link. Once this is dropped, reports about it are refused.
pub(super) struct OpenRequest {
    link: Arc<Link>,
    request: u64,
    cx: Context,
}

impl Link {
    pub(super) fn new(root: Scope, limits: Limits) -> (Arc<Self>, Outbox) {
        let (sender, lines) = mpsc::unbounded_channel();
        let link = Arc::new(Self {
            root,
            limits,
            lines: sender,
            unsent_bytes: AtomicUsize::new(0),
            overflow: Notify::new(),
            call_shares: Semaphore::new(CALL_SHARES as usize),
            table: Mutex::default(),
        });
        (Arc::clone(&link), Outbox { link, lines })
    }

    /// Hands the process a request. It never waits for room, so no chain of calls can deadlock.
    pub(super) fn open(
        self: &Arc<Self>,
        cx: &Context,
        name: &str,
        params: &Value,
    ) -> Result<(OpenRequest, mpsc::Receiver<Message>), Error> {
        let (sender, reports) = mpsc::channel(BACKLOG);
        let mut table = self.table.lock();
        let limit = self.limits.max_in_flight;
        if table.requests.len() >= limit {
            let message = format!("the extension has {limit} requests in flight; call again later");
            return Err(Error::new(ErrorKind::Busy, message));
        }
        table.last += 1;
        let request = table.last;
        if table.loss.is_none() {
            table.requests.insert(request, sender);
        }
        drop(table);
        self.send(&Order::Serve { request, name, params, wants_progress: cx.wants_progress() });
        Ok((OpenRequest { link: Arc::clone(self), request, cx: cx.clone() }, reports))
    }

    /// Passes `report` to its request, if that is in flight here.
    pub(super) async fn deliver(&self, request: u64, report: Message) {
        let sender = self.table.lock().requests.get(&request).cloned();
        let awaiting = match report {
            Message::Call { call, .. } | Message::Permit { call, .. } => Some(call),
            _ => None,
        };
        if let Some(sender) = sender
            && sender.send(report).await.is_ok()
        {
            return;
        }
        if let Some(call) = awaiting {
            let message = "this context's request has ended; use that of a request in flight";
            let outcome = Answer::Error(&Error::new(ErrorKind::Revoked, message));
            self.send(&Order::Reply { request, call, outcome });
        }
    }

    /// Fails every request, now and from now on. The first error stays.
    pub(super) fn close(&self, error: Error) {
        let mut table = self.table.lock();
        table.loss.get_or_insert(error);
        table.requests.clear();
    }

    pub(super) async fn overflowed(&self) {
        self.overflow.notified().await;
    }

    pub(super) fn ping(&self) {
        self.send_line(PING.into());
    }

    fn send(&self, order: &Order<'_>) {
        if let Ok(line) = serde_json::to_vec(order) {
            self.send_line(line);
        }
    }

    fn send_line(&self, mut line: Vec<u8>) {
        line.push(b'\n');
        if self.unsent_bytes.fetch_add(line.len(), Ordering::Relaxed) > self.limits.max_memory_bytes
        {
            self.overflow.notify_one();
        } else {
            drop(self.lines.send(line));
        }
    }
}

impl Outbox {
    pub(super) async fn next(&mut self) -> Option<Vec<u8>> {
        let line = self.lines.recv().await?;
        self.link.unsent_bytes.fetch_sub(line.len(), Ordering::Relaxed);
        Some(line)
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        let message = "the extension's process was ended; the next call starts another";
        self.link.close(Error::failed("crashed", message));
    }
}

impl OpenRequest {
    /// Room in the host for a call of this size. The process's own limit does not count that.
    pub(super) fn room_for(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Error> {
        let limit = self.link.limits.max_memory_bytes;
        let shares = bytes.div_ceil(limit / CALL_SHARES as usize).clamp(1, CALL_SHARES as usize);
        self.link.call_shares.try_acquire_many(shares as u32).map_err(|_| {
            let message = format!(
                "the extension's calls in flight may number {CALL_SHARES} and hold {}; await some",
                size(limit)
            );
            Error::new(ErrorKind::Busy, message)
        })
    }

    pub(super) fn reply(&self, call: u64, outcome: Result<&Value, &Error>) {
        let outcome = outcome.map_or_else(Answer::Error, Answer::Result);
        self.link.send(&Order::Reply { request: self.request, call, outcome });
    }

    pub(super) fn progress(&self, call: u64, value: &Value) {
        self.link.send(&Order::Progress { call, value });
    }

    /// Why the reports have ended.
    pub(super) async fn why_closed(&self) -> Error {
        // A shutdown may end the process first. Wait to be revoked, so that the request reports that.
        if self.link.root.revoked().is_some() {
            pending::<()>().await;
        }
        let loss = self.link.table.lock().loss.clone();
        loss.unwrap_or_else(|| Error::failed("crashed", "the extension's process is gone"))
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.link.table.lock().requests.remove(&self.request);
        let reason = self.cx.revoked().unwrap_or(Reason::Settled).as_str();
        self.link.send(&Order::End { request: self.request, reason });
    }
}
