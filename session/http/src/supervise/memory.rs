//! The cap on the memory of a guest's whole process tree.

use std::future::pending;
use std::time::Duration;

use tenure::Error;
use tenure_process::{Tracking, tracking, usage};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn ensure_measurable() -> Result<(), Error> {
    let message = "a memory cap needs Linux's /proc, which is not here; remove the cap";
    if tracking() == Tracking::Subreaper { Ok(()) } else { Err(Error::failed("no_proc", message)) }
}

/// Waits until the tree whose first process is `leader` uses more than `cap`, and says how much.
pub(super) async fn exceeded(leader: u32, cap: Option<u64>) -> u64 {
    let Some(cap) = cap else { return pending().await };
    loop {
        match spawn_blocking(move || usage::memory_above(leader, cap)).await {
            Ok(Some(bytes)) => return bytes,
            _ => sleep(INTERVAL).await,
        }
    }
}
