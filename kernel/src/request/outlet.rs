use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::handler::Json;
use crate::{Error, ErrorKind};

/// How many progress values may wait in an outlet before handlers wait too.
const PROGRESS_BACKLOG: usize = 32;

/// Results up to this size are bounded by the number of requests in flight alone.
const SMALL_RESULT: usize = 64 << 10;

/// Room is counted in these, since a semaphore hands out at most `u32::MAX` permits at once.
const ROOM_UNIT: usize = 1024;

/// The caller's end of many requests, such as one connection: where their progress goes, and how
/// much of their results it can take.
#[derive(Clone, Debug)]
pub struct Outlet(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    progress: mpsc::Sender<Progress>,
    max_result_bytes: usize,
    room: Arc<Semaphore>,
    room_units: u32,
    /// The bytes of large results that reserved no room, and that the caller still holds.
    backlog: Arc<AtomicUsize>,
    max_backlog: usize,
}

/// A value from [`Context::progress`](crate::Context::progress).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The tag that the request was given with [`Request::outlet`](crate::Request::outlet).
    pub tag: u64,
    /// What the handler reported.
    pub value: Value,
}

impl Outlet {
    /// An outlet, and the receiver of its progress. Drop the receiver to discard progress.
    ///
    /// A result of more than `max_result_bytes` becomes a `too_large` error. Handlers that
    /// [reserve room](crate::Context::reserve_reply) share `room_bytes`, which each holds until
    /// its [`Reply`](crate::Reply) is dropped. Other results of over 64 KiB become `busy` errors
    /// while the undropped ones add up to more than twice `room_bytes`.
    pub fn new(max_result_bytes: usize, room_bytes: usize) -> (Self, mpsc::Receiver<Progress>) {
        let (progress, receiver) = mpsc::channel(PROGRESS_BACKLOG);
        let room_units = units(room_bytes).min(u32::MAX >> 3);
        let room = Arc::new(Semaphore::new(room_units as usize));
        let (backlog, max_backlog) = (Arc::default(), room_bytes.saturating_mul(2));
        let inner = Inner { progress, max_result_bytes, room, room_units, backlog, max_backlog };
        (Self(Arc::new(inner)), receiver)
    }

    /// An outlet that shares this one's room, with a receiver of its own, so that progress which
    /// one reader is slow to take holds up no other. The two count as one outlet to
    /// [`Action::tag_at`](crate::Action::tag_at), so keep their tags distinct.
    pub fn fork(&self) -> (Self, mpsc::Receiver<Progress>) {
        let (progress, receiver) = mpsc::channel(PROGRESS_BACKLOG);
        let (room, backlog) = (self.0.room.clone(), self.0.backlog.clone());
        (Self(Arc::new(Inner { progress, room, backlog, ..*self.0 })), receiver)
    }

    pub(crate) fn shares_room_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.room, &other.0.room)
    }

    pub(crate) fn progress(&self) -> &mpsc::Sender<Progress> {
        &self.0.progress
    }

    pub(crate) fn max_result_bytes(&self) -> usize {
        self.0.max_result_bytes
    }

    pub(crate) async fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.0.room.clone().acquire_many_owned(units(bytes).min(self.0.room_units)).await.ok()
    }

    /// Accepts `result`, or says why the caller cannot take it. A large one for which no room was
    /// `reserved` joins the backlog until the returned guard is dropped.
    #[inline]
    pub(super) fn accept(
        &self,
        result: &Json<'_>,
        envelope: usize,
        reserved: impl FnOnce() -> bool,
    ) -> Result<Option<Backlogged>, Error> {
        let size = envelope.saturating_add(match result {
            Json::Text(text) => text.len(),
            Json::Value(value) => value.to_string().len(),
        });
        let limit = self.0.max_result_bytes;
        if size > limit {
            let message = format!(
                "the reply is {size} bytes, and the limit is {limit}; ask for less at a time"
            );
            return Err(Error::new(ErrorKind::TooLarge, message).with("limit", limit));
        }
        if size <= SMALL_RESULT || reserved() {
            return Ok(None);
        }
        let unread = self.0.backlog.fetch_add(size, Ordering::Relaxed);
        let backlogged = Backlogged { outlet: self.clone(), size };
        if unread > self.0.max_backlog {
            let message = format!(
                "the result was dropped, since {unread} bytes of replies are unread; read them"
            );
            return Err(Error::new(ErrorKind::Busy, message));
        }
        Ok(Some(backlogged))
    }
}

/// Where one request reports to.
pub(crate) struct Port {
    pub(crate) outlet: Outlet,
    pub(crate) tag: u64,
    /// The bytes that the door wraps around the result.
    pub(crate) envelope: usize,
}

#[derive(Debug)]
pub(super) struct Backlogged {
    outlet: Outlet,
    size: usize,
}

impl Drop for Backlogged {
    fn drop(&mut self) {
        self.outlet.0.backlog.fetch_sub(self.size, Ordering::Relaxed);
    }
}

fn units(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(ROOM_UNIT)).unwrap_or(u32::MAX)
}
