//! Keeping results within what the caller takes.

use std::sync::{Arc, LazyLock};

use tenure_kernel::{Context, Error};
use tenure_support::fair::FairQueue;

/// Without it, a burst of requests would start a thread for each.
pub(crate) static READS: LazyLock<FairQueue> = LazyLock::new(|| FairQueue::new(8, 64));

/// A result up to this size needs no room reserved.
pub(crate) const SMALL_BYTES: usize = 8 << 10;

/// The smallest that a listing or search result may be, however few items are asked for.
const MIN_LISTING_BYTES: usize = 64 << 10;

/// The largest result, whatever the caller would take.
const MAX_BYTES: usize = 64 << 20;

/// The largest listing or search result.
const MAX_LISTING_BYTES: usize = 8 << 20;

/// Enough for the field names and numbers around a result's content.
pub(crate) const FRAME_BYTES: usize = 128;

pub(crate) const DEFAULT_LIMIT: u32 = 1000;
pub(crate) const MAX_LIMIT: u32 = 100_000;

pub(crate) fn default_limit() -> u32 {
    DEFAULT_LIMIT
}

/// What the caller takes.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) bytes: usize,
    /// It prefers the start of a file to a `too_large` error, as a model does.
    pub(crate) may_cut: bool,
}

pub(crate) fn room(cx: &Context) -> Room {
    let preferred = cx.preferred_result_bytes();
    let bytes = preferred.or(cx.max_result_bytes()).map_or(MAX_BYTES, |it| it.min(MAX_BYTES));
    Room { bytes, may_cut: preferred.is_some() }
}

/// How many bytes the items of a listing or search of at most `limit` items may take.
pub(crate) fn listing_bytes(cx: &Context, limit: u32) -> usize {
    let wanted = (limit as usize * 1024).clamp(MIN_LISTING_BYTES, MAX_LISTING_BYTES);
    wanted.min(room(cx).bytes).saturating_sub(FRAME_BYTES)
}

pub(crate) async fn reserve(cx: &Context, bytes: usize) -> Result<(), Error> {
    if bytes > SMALL_BYTES { cx.reserve_reply(bytes).await } else { Ok(()) }
}

/// Reserves `bytes` and a margin, which covers most text's escapes and a file that grows meanwhile.
pub(crate) async fn reserve_more(cx: &Context, bytes: usize) -> Result<usize, Error> {
    let room = bytes + bytes / 8;
    reserve(cx, room).await.map(|()| room)
}

/// A result, or how many bytes must be reserved to build it.
pub(crate) enum Attempt<T> {
    Built(T),
    Needs(usize),
}

/// Runs `build` on the blocking pool until its result fits the room that it is given. Nothing large
/// is held while waiting for more.
pub(crate) async fn within_room<T: Send + 'static>(
    cx: &Context,
    build: impl Fn(&Context, usize) -> Result<Attempt<T>, Error> + Send + Sync + 'static,
) -> Result<T, Error> {
    let (build, mut room) = (Arc::new(build), SMALL_BYTES);
    loop {
        let (build, inner) = (build.clone(), cx.clone());
        let turn = READS.acquire(cx.caller()).await?;
        match cx.blocking(turn.held_during(move || build(&inner, room))).await?? {
            Attempt::Built(result) => return Ok(result),
            Attempt::Needs(bytes) => room = reserve_more(cx, bytes).await?,
        }
    }
}
