//! Started commands by owner and id.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tenure_kernel::{Error, ScopeId};

use super::process::Process;

/// How many ended commands one scope can still read. Older ones are forgotten as new ones start.
const MAX_ENDED: usize = 32;

/// One scope's commands, oldest first.
type Owned = BTreeMap<u64, (String, Arc<Process>)>;

#[derive(Default)]
pub(crate) struct Table {
    by_owner: Mutex<HashMap<ScopeId, Owned>>,
    started: AtomicU64,
    /// Keys the ids, so that they tell nothing about other scopes' commands.
    hasher: RandomState,
}

impl Table {
    pub(super) fn insert(self: &Arc<Self>, owner: ScopeId, process: Arc<Process>) -> Registration {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let id = format!("{:016x}", self.hasher.hash_one(number));
        let mut by_owner = self.by_owner.lock();
        let owned = by_owner.entry(owner).or_default();
        let ended = owned.values().rev().map(|(_, process)| process).filter(|p| p.has_ended());
        let forgotten: Vec<_> = ended.skip(MAX_ENDED).cloned().collect();
        owned.insert(number, (id.clone(), process.clone()));
        drop(by_owner);
        forgotten.iter().for_each(|process| process.release());
        Registration { table: self.clone(), owner, number, id, process }
    }

    /// Another scope's command is not found, just like one that never existed.
    pub(super) fn get(&self, owner: ScopeId, id: &str) -> Result<Arc<Process>, Error> {
        let by_owner = self.by_owner.lock();
        let mut owned = by_owner.get(&owner).into_iter().flat_map(Owned::values);
        let found = owned.find(|(known, process)| known == id && !process.is_released());
        found.map(|(_, process)| process.clone()).ok_or_else(|| {
            let message = "this scope has no command with that id; it may have been stopped. \
                           Use an id that `exec.start` returned on this connection";
            Error::failed("not_found", message)
        })
    }
}

/// Removes a command from the table when it is dropped.
pub(super) struct Registration {
    table: Arc<Table>,
    owner: ScopeId,
    number: u64,
    pub(super) id: String,
    process: Arc<Process>,
}

impl Registration {
    pub(super) fn process(&self) -> Arc<Process> {
        self.process.clone()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut by_owner = self.table.by_owner.lock();
        let Some(owned) = by_owner.get_mut(&self.owner) else { return };
        owned.remove(&self.number);
        if owned.is_empty() {
            by_owner.remove(&self.owner);
        }
    }
}
