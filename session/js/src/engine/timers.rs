use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// When each timer is due. Their callbacks stay in JavaScript.
#[derive(Default)]
pub(super) struct Timers {
    queue: BTreeSet<(Instant, u64)>,
    due: HashMap<u64, Instant>,
}

impl Timers {
    pub(super) fn arm(&mut self, id: u64, delay: Duration) {
        self.disarm(id);
        let due = Instant::now() + delay;
        self.due.insert(id, due);
        self.queue.insert((due, id));
    }

    pub(super) fn disarm(&mut self, id: u64) {
        if let Some(due) = self.due.remove(&id) {
            self.queue.remove(&(due, id));
        }
    }

    /// How long until the first is due.
    pub(super) fn wait(&self) -> Option<Duration> {
        self.queue.first().map(|(due, _)| due.saturating_duration_since(Instant::now()))
    }

    pub(super) fn take_due(&mut self) -> Option<u64> {
        let &(_, id) = self.queue.first().filter(|(due, _)| *due <= Instant::now())?;
        self.disarm(id);
        Some(id)
    }
}
