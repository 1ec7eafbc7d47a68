//! The table of the requests that a door has in flight. It does no I/O.

use std::collections::HashMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};
use tenure_kernel::{
    Call, Error, ErrorKind, Outcome, Outlet, Progress, Reason, Request, Revoker, Scope,
};
use tokio::sync::mpsc;

/// Progress waits in its handlers, rather than in the door, while this much is unsent.
pub const PROGRESS_WINDOW: usize = 256 << 10;

/// Whether a request of `bytes` may join requests that hold `held`. One alone always may.
pub fn check_room(held: usize, bytes: usize, limit: usize) -> Result<(), Error> {
    if held == 0 || held.saturating_add(bytes) <= limit {
        return Ok(());
    }
    let message = format!("requests in flight hold the limit of {limit} bytes; wait for one");
    Err(Error::new(ErrorKind::Busy, message))
}

/// One guest's requests, each with the door's own `T`. Dropping the table cancels them.
///
/// A guest's id leads to a request only while that is in flight. Outcomes and progress go by keys
/// that are never reused, so neither can reach a newer request with the same id.
pub struct InFlight<T> {
    outlet: Outlet,
    max_held_bytes: usize,
    held_bytes: usize,
    requests: SlotMap<DefaultKey, Entry<T>>,
    keys_by_id: HashMap<Arc<str>, DefaultKey>,
    calls: FuturesUnordered<KeyedCall>,
    progress: mpsc::Receiver<Progress>,
    /// What has been taken from the two above, and not yet given to the door.
    next_progress: Option<Progress>,
    next_outcome: Option<(DefaultKey, Outcome)>,
    /// How many of the queued progress values came before `next_outcome`.
    progress_before: usize,
}

struct Entry<T> {
    id: Option<Arc<str>>,
    bytes: usize,
    revoker: Revoker,
    data: T,
}

/// What a door knows of a request besides its method and params.
#[derive(Debug)]
pub struct Arrival<'a, T> {
    /// The guest's id, in one spelling for each. It must not be [in use](InFlight::contains).
    pub id: Option<&'a str>,
    /// Its size, which counts as held until it has ended.
    pub bytes: usize,
    /// The bytes that the door will wrap around its result.
    pub envelope: usize,
    /// What the door needs to answer it.
    pub data: T,
}

/// Something to tell the guest. A request's outcome comes after all of its progress.
#[derive(Debug)]
pub enum Event<'a, T> {
    /// A request has reported progress.
    Progress(&'a T, Value),
    /// A request has ended, and its id is free.
    Ended(T, Outcome),
}

impl<T> InFlight<T> {
    /// A table for results of up to `max_result_bytes`, and `max_held_bytes` of unsent replies.
    pub fn new(max_result_bytes: usize, max_held_bytes: usize) -> Self {
        let (outlet, progress) = Outlet::new(max_result_bytes, max_held_bytes);
        Self {
            outlet,
            max_held_bytes,
            held_bytes: 0,
            requests: SlotMap::new(),
            keys_by_id: HashMap::new(),
            calls: FuturesUnordered::new(),
            progress,
            next_progress: None,
            next_outcome: None,
            progress_before: 0,
        }
    }

    /// Whether every request has ended.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Whether a request with this id is in flight.
    pub fn contains(&self, id: &str) -> bool {
        self.keys_by_id.contains_key(id)
    }

    /// The size of the requests in flight, for [`check_room`].
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Dispatches a request. It may end at once, so take the [events](Self::next_event) next.
    pub fn start(&mut self, scope: &Scope, request: Request<'_>, arrival: Arrival<'_, T>) {
        let Arrival { id, bytes, envelope, data } = arrival;
        let mut call = None;
        let key = self.requests.insert_with_key(|key| {
            let request = request.outlet(&self.outlet, key.data().as_ffi()).envelope(envelope);
            let revoker = call.insert(scope.dispatch(request)).revoker();
            Entry { id: None, bytes, revoker, data }
        });
        let Some(call) = call else { return };
        self.held_bytes += bytes;
        // There is room for one outcome, so a second waits among the calls.
        let ended = if self.next_outcome.is_none() { call.try_outcome() } else { Err(call) };
        match ended {
            Ok(outcome) => self.note_outcome(key, outcome),
            // Only a request that has yet to end can be cancelled, or clash with another.
            Err(call) => {
                let id = id.map(Arc::from);
                self.keys_by_id.extend(id.clone().map(|id| (id, key)));
                self.requests[key].id = id;
                self.calls.push(KeyedCall(key, call));
            }
        }
    }

    /// Revokes the request with this id, if there is one. Its outcome follows.
    pub fn cancel(&self, id: &str) {
        self.keys_by_id.get(id).and_then(|key| self.requests.get(*key)).inspect(|it| it.cancel());
    }

    /// Revokes each request that `chooses` picks.
    pub fn cancel_where(&self, chooses: impl Fn(&T) -> bool) {
        self.requests.values().filter(|entry| chooses(&entry.data)).for_each(Entry::cancel);
    }

    /// As [`cancel`](Self::cancel), but frees the id at once.
    pub fn abandon(&mut self, id: &str) -> Option<&mut T> {
        let entry = self.requests.get_mut(self.keys_by_id.remove(id)?)?;
        entry.cancel();
        entry.id = None;
        Some(&mut entry.data)
    }

    /// Ready when there may be an [event](Self::next_event). `unsent` is what the door has yet to
    /// write: poll again once that has fallen below [`PROGRESS_WINDOW`].
    pub fn poll_ready(&mut self, cx: &mut Context<'_>, unsent: usize) -> Poll<()> {
        if self.next_progress.is_some() || self.next_outcome.is_some() {
            return Poll::Ready(());
        }
        // Outcomes first, so that a stream of progress cannot hold them up.
        if let Poll::Ready(Some((key, outcome))) = self.calls.poll_next_unpin(cx) {
            self.note_outcome(key, outcome);
        } else if unsent < PROGRESS_WINDOW
            && let Poll::Ready(Some(progress)) = self.progress.poll_recv(cx)
        {
            self.next_progress = Some(progress);
        } else {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// The next event that is ready. A guest that leaves more `unsent` than may be held does not
    /// get the last progress of a request that has ended.
    pub fn next_event(&mut self, unsent: usize) -> Option<Event<'_, T>> {
        while let Some(Progress { tag, value, .. }) = self.take_progress(unsent) {
            let key = KeyData::from_ffi(tag).into();
            if self.requests.contains_key(key) {
                return Some(Event::Progress(&self.requests[key].data, value));
            }
        }
        let (key, outcome) = self.next_outcome.take()?;
        let Entry { id, bytes, data, .. } = self.requests.remove(key)?;
        id.inspect(|id| _ = self.keys_by_id.remove(id));
        (self.held_bytes, self.progress_before) = (self.held_bytes - bytes, 0);
        Some(Event::Ended(data, outcome))
    }

    fn note_outcome(&mut self, key: DefaultKey, outcome: Outcome) {
        (self.next_outcome, self.progress_before) = (Some((key, outcome)), self.progress.len());
    }

    fn take_progress(&mut self, unsent: usize) -> Option<Progress> {
        self.next_progress.take().or_else(|| {
            let left =
                self.progress_before.checked_sub(1).filter(|_| unsent <= self.max_held_bytes);
            self.progress_before = left?;
            self.progress.try_recv().ok()
        })
    }
}

impl<T> Entry<T> {
    fn cancel(&self) {
        self.revoker.revoke(Reason::Cancelled);
    }
}

impl<T> fmt::Debug for InFlight<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InFlight").field("requests", &self.requests.len()).finish_non_exhaustive()
    }
}

struct KeyedCall(DefaultKey, Call);

impl Future for KeyedCall {
    type Output = (DefaultKey, Outcome);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.1).poll(cx).map(|outcome| (self.0, outcome))
    }
}
