use std::collections::HashSet;
use std::mem;

/// At least this many of the newest ids are remembered, and at most twice as many.
const GENERATION: usize = 4096;

/// The comms that have their reply and are still open. A guest may never close them, so the oldest
/// are forgotten.
#[derive(Default)]
pub(super) struct Answered {
    newer: HashSet<String>,
    older: HashSet<String>,
}

impl Answered {
    pub(super) fn insert(&mut self, comm: String) {
        if self.newer.len() == GENERATION {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert(comm);
    }

    pub(super) fn contains(&self, comm: &str) -> bool {
        self.newer.contains(comm) || self.older.contains(comm)
    }

    pub(super) fn remove(&mut self, comm: &str) {
        self.newer.remove(comm);
        self.older.remove(comm);
    }
}
