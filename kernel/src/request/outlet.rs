use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::handler::Json;
use crate::{Error, ErrorKind};

/// How many progress values may wait in an outlet before handlers wait too.
const PROGRESS_BACKLOG: usize = 32;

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
    /// its [`Reply`](crate::Reply) is dropped.
    pub fn new(max_result_bytes: usize, room_bytes: usize) -> (Self, mpsc::Receiver<Progress>) {
        let (progress, receiver) = mpsc::channel(PROGRESS_BACKLOG);
        let room_units = units(room_bytes).min(u32::MAX >> 3);
        let room = Arc::new(Semaphore::new(room_units as usize));
        (Self(Arc::new(Inner { progress, max_result_bytes, room, room_units })), receiver)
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

    pub(crate) fn ensure_fits(&self, result: &Json<'_>) -> Result<(), Error> {
        let size = match result {
            Json::Text(text) => text.len(),
            Json::Value(value) => value.to_string().len(),
        };
        let limit = self.0.max_result_bytes;
        if size <= limit {
            return Ok(());
        }
        let message =
            format!("the result is {size} bytes, and the limit is {limit}; ask for less at a time");
        Err(Error::new(ErrorKind::TooLarge, message).with("limit", limit))
    }
}

fn units(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(ROOM_UNIT)).unwrap_or(u32::MAX)
}
