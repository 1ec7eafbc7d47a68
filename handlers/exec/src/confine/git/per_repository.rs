//! State for each repository, under a lock of its own, so that a long search holds up no other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// By the repository's own folder.
#[derive(Default)]
pub(super) struct PerRepository<T>(Mutex<HashMap<PathBuf, Arc<Mutex<T>>>>);

impl<T: Default> PerRepository<T> {
    pub(super) fn of(&self, own: &Path) -> Arc<Mutex<T>> {
        self.0.lock().entry(own.into()).or_default().clone()
    }

    /// Has only what `keep` takes from the state of one repository.
    pub(super) fn fork(&self, own: &Path, keep: impl FnOnce(&T) -> T) -> Self {
        let kept = keep(&self.of(own).lock());
        Self(Mutex::new([(own.into(), Arc::new(Mutex::new(kept)))].into()))
    }
}
