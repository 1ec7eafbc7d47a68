//! Where a request's progress and result go, and how much of them may wait there (guarantee 14).

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use super::HeldBytes;
use crate::handler::Json;
use crate::request::RequestRole;
use crate::{Context, Error, ErrorKind, Request};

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
    room: Arc<Room>,
}

/// How much of its results a caller has left unread.
#[derive(Debug)]
struct Room {
    free: Arc<Semaphore>,
    units: u32,
    /// Lets one request at a time wait for the room that all callers share.
    turn: Mutex<()>,
    /// The bytes of results that reserved room.
    reserved: AtomicUsize,
    /// The bytes of large results that reserved none.
    backlog: AtomicUsize,
    max_backlog: usize,
}

impl Room {
    fn held(&self) -> usize {
        self.reserved.load(Ordering::Relaxed) + self.backlog.load(Ordering::Relaxed)
    }

    fn count(&self, is_reserved: bool) -> &AtomicUsize {
        if is_reserved { &self.reserved } else { &self.backlog }
    }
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
    /// while the undropped ones add up to more than twice `room_bytes`. Both kinds also count towards
    /// [what all callers may hold](crate::Limits::max_total_held_bytes).
    pub fn new(max_result_bytes: usize, room_bytes: usize) -> (Self, mpsc::Receiver<Progress>) {
        let (progress, receiver) = mpsc::channel(PROGRESS_BACKLOG);
        let units = units(room_bytes).min(u32::MAX >> 3);
        let room = Arc::new(Room {
            free: Arc::new(Semaphore::new(units as usize)),
            units,
            turn: Mutex::default(),
            reserved: AtomicUsize::default(),
            backlog: AtomicUsize::default(),
            max_backlog: room_bytes.saturating_mul(2),
        });
        (Self(Arc::new(Inner { progress, max_result_bytes, room })), receiver)
    }

    /// An outlet that shares this one's room, with a receiver of its own, so that progress which
    /// one reader is slow to take holds up no other. The two count as one outlet to
    /// [`Action::tag_at`](crate::Action::tag_at), so keep their tags distinct.
    pub fn fork(&self) -> (Self, mpsc::Receiver<Progress>) {
        let (progress, receiver) = mpsc::channel(PROGRESS_BACKLOG);
        (Self(Arc::new(Inner { progress, room: self.0.room.clone(), ..*self.0 })), receiver)
    }

    pub(super) fn shares_room_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.room, &other.0.room)
    }
}

impl Request<'_> {
    /// Sends the request's progress to `outlet`, marked with `tag`, and holds its result to the
    /// outlet's limits.
    pub fn outlet(mut self, outlet: &Outlet, tag: u64) -> Self {
        self.reply_to = Some(ReplyTo { outlet: outlet.clone(), tag, envelope: 0 });
        self
    }

    /// Counts `bytes` that the door will wrap around the result against the limit of the
    /// [outlet](Self::outlet), which must be set first.
    pub fn envelope(mut self, bytes: usize) -> Self {
        if let Some(reply_to) = &mut self.reply_to {
            reply_to.envelope = bytes;
        }
        self
    }
}

/// Progress and large results.
impl Context {
    /// Reports progress, waiting while the caller is behind. If nobody listens, it is discarded.
    pub async fn progress(&self, value: Value) -> Result<(), Error> {
        let Some(ReplyTo { outlet, tag, .. }) = &self.0.reply_to else { return self.ensure_live() };
        let Ok(place) = outlet.0.progress.reserve().await else { return self.ensure_live() };
        // Tracked, so that the value is in the channel before the reply can be seen.
        let _guard = self.0.track("progress is being sent")?;
        place.send(Progress { tag: *tag, value });
        Ok(())
    }

    /// Whether anybody listens to [`progress`](Self::progress).
    pub fn wants_progress(&self) -> bool {
        self.0.reply_to.as_ref().is_some_and(|it| !it.outlet.0.progress.is_closed())
    }

    /// Waits until the caller has room for a result of about `bytes`. Call it before building a
    /// large one, so that a caller who does not read cannot make results pile up.
    pub async fn reserve_reply(&self, bytes: usize) -> Result<(), Error> {
        if let Some(ReplyTo { outlet: Outlet(outlet), .. }) = &self.0.reply_to {
            // Waiting while holding room could deadlock with another request that does the same.
            drop(self.0.details(|details| details.room.take()));
            let (room, buffers) = (&outlet.room, &self.0.scope.core.buffers);
            let units = units(bytes).min(room.units);
            let permit = room.free.clone().acquire_many_owned(units).await.ok();
            let room = {
                let _turn = room.turn.lock().await;
                let held = buffers.hold(|| room.held(), bytes.min(outlet.max_result_bytes)).await;
                Some(ReplyRoom::new(room, permit, held))
            };
            let _guard = self.0.track("room for the reply is being reserved")?;
            drop(self.0.details(|details| std::mem::replace(&mut details.room, room)));
        }
        self.ensure_live()
    }

    /// The size of the largest result that the caller takes, if it has a limit.
    pub fn max_result_bytes(&self) -> Option<usize> {
        let ReplyTo { outlet, envelope, .. } = self.0.reply_to.as_ref()?;
        Some(outlet.0.max_result_bytes.saturating_sub(*envelope))
    }

    /// The size of result that the caller would rather have, as a model does. A handler that can
    /// stop early should then do so, and give `truncated: true` with a `next_NAME` for each param
    /// `NAME` that says where to go on. It is never past [the limit](Self::max_result_bytes).
    pub fn preferred_result_bytes(&self) -> Option<usize> {
        let preferred = self.0.details(|details| details.preferred_result_bytes)?;
        Some(preferred.min(self.max_result_bytes().unwrap_or(usize::MAX)))
    }

    /// Whether the caller wants all output as [progress](Self::progress), to have its end if the
    /// request is stopped. For others, a handler may stop reporting after a while.
    pub fn wants_full_progress(&self) -> bool {
        self.0.details(|details| details.full_progress)
    }
}

impl RequestRole {
    /// Passes `result` on, or says why the caller cannot take it. A large one for which no room was
    /// reserved counts in the outlet's backlog until its reply is dropped.
    pub(crate) fn accept_result(&self, result: Json<'static>) -> Result<Json<'static>, Error> {
        let Some(ReplyTo { outlet, envelope, .. }) = &self.reply_to else { return Ok(result) };
        let size = envelope.saturating_add(result.text_len());
        let limit = outlet.0.max_result_bytes;
        if size > limit {
            let message = format!(
                "the reply is {size} bytes, and the limit is {limit}; ask for less at a time"
            );
            return Err(Error::new(ErrorKind::TooLarge, message).with("limit", limit));
        }
        if size <= SMALL_RESULT || self.details(|details| details.room.is_some()) {
            return Ok(result);
        }
        let (room, buffers) = (&outlet.0.room, &self.scope.core.buffers);
        let unread = room.backlog.load(Ordering::Relaxed);
        let held = (unread <= room.max_backlog).then(|| buffers.try_hold(room.held(), size));
        let Some(held) = held.flatten() else {
            let message = match unread <= room.max_backlog {
                true => "the result was dropped, since the host holds too many unread replies; read yours, or try again".to_owned(),
                false => format!("the result was dropped, since {unread} bytes of replies are unread; read them"),
            };
            return Err(Error::new(ErrorKind::Busy, message));
        };
        self.details(|details| details.room = Some(ReplyRoom::new(room, None, held)));
        Ok(result)
    }
}

/// Where one request reports to.
pub(crate) struct ReplyTo {
    pub(super) outlet: Outlet,
    pub(super) tag: u64,
    /// The bytes that the door wraps around the result.
    envelope: usize,
}

/// One result's share of what its caller, and all callers, may leave unread.
#[derive(Debug)]
pub(crate) struct ReplyRoom {
    room: Arc<Room>,
    /// `None` for a result in the backlog.
    permit: Option<OwnedSemaphorePermit>,
    held: HeldBytes,
}

impl ReplyRoom {
    fn new(room: &Arc<Room>, permit: Option<OwnedSemaphorePermit>, held: HeldBytes) -> Self {
        room.count(permit.is_some()).fetch_add(held.bytes(), Ordering::Relaxed);
        Self { room: room.clone(), permit, held }
    }
}

impl Drop for ReplyRoom {
    /// Those who wait are woken after this, when `held` is dropped.
    fn drop(&mut self) {
        self.room.count(self.permit.is_some()).fetch_sub(self.held.bytes(), Ordering::Relaxed);
    }
}

fn units(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(ROOM_UNIT)).unwrap_or(u32::MAX)
}
