//! What the tasks of one run share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SetOnce, watch};
use tokio::time::Instant;

use crate::secret::Mask;

/// Calls that one server is sent at a time. Others wait.
pub(super) const MAX_CALLS: usize = 256;

#[derive(Clone)]
pub(crate) struct State {
    pub(crate) mask: Mask,
    pub(crate) changes: Changes,
    /// Why the connection is of no more use, once that is so.
    pub(crate) closed: Arc<SetOnce<String>>,
    /// One for each call in flight.
    pub(super) permits: Arc<Semaphore>,
    /// The longest wait at each step of the close. They all fit in the kernel's grace.
    pub(super) patience: Duration,
}

impl State {
    pub(super) fn new(mask: Mask, patience: Duration) -> Self {
        let counts = Counts { announced: 0, listed: 0, listed_at: Instant::now() };
        let (changes, permits) = (Changes(watch::Sender::new(counts)), Semaphore::new(MAX_CALLS));
        Self { mask, changes, closed: Arc::default(), permits: Arc::new(permits), patience }
    }

    /// Notes that the connection is of no more use. The first cause stays.
    pub(super) fn close(&self, cause: impl Into<String>) {
        drop(self.closed.set(cause.into()));
    }
}

/// Why a request has no result. Each follows the words "the server".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The run is over, and tells why once it has ended.
    #[error("closed the connection")]
    Ended,
    #[error("{0}")]
    Lost(String),
    #[error("answered with an error: {words}")]
    Refused {
        code: i32,
        words: String,
        /// As JSON text.
        data: Option<String>,
    },
    #[error("answered with more than its limit of {0} bytes; ask for less")]
    TooLarge(usize),
    #[error("did not answer within its timeout of {0:?}, and was told to stop")]
    Slow(Duration),
}

/// Counts the changes to the tool list that are known of, and those that have been read.
#[derive(Clone)]
pub(crate) struct Changes(watch::Sender<Counts>);

struct Counts {
    announced: u64,
    listed: u64,
    listed_at: Instant,
}

impl Changes {
    pub(crate) fn announce(&self) {
        self.0.send_modify(|counts| counts.announced += 1);
    }

    pub(crate) fn announced(&self) -> u64 {
        self.0.borrow().announced
    }

    /// Notes a reading of the list that began after `covered` announcements.
    pub(crate) fn listed(&self, covered: u64) {
        self.0.send_modify(|it| (it.listed, it.listed_at) = (covered, Instant::now()));
    }

    pub(crate) fn listed_at(&self) -> Instant {
        self.0.borrow().listed_at
    }

    /// Waits for an announcement that no reading covers, and returns their count.
    pub(crate) async fn next(&self) -> u64 {
        drop(self.0.subscribe().wait_for(|counts| counts.announced > counts.listed).await);
        self.announced()
    }

    /// Waits until the announcements so far are covered.
    pub(super) async fn covered(&self) {
        let wanted = self.announced();
        drop(self.0.subscribe().wait_for(|counts| counts.listed >= wanted).await);
    }
}
