//! What the tasks of one run tell each other.

use tokio::sync::watch;
use tokio::time::Instant;

/// Why a connection is of no more use, once that is so. The first cause stays.
#[derive(Clone, Default)]
pub(super) struct Closed(watch::Sender<Option<String>>);

impl Closed {
    pub(super) fn set(&self, cause: impl Into<String>) {
        self.0.send_modify(|first| _ = first.get_or_insert_with(|| cause.into()));
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub(super) async fn wait(&self) -> String {
        let mut state = self.0.subscribe();
        state.wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default()
    }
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
    pub(super) fn new() -> Self {
        Self(watch::Sender::new(Counts { announced: 0, listed: 0, listed_at: Instant::now() }))
    }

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
