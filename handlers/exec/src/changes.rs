//! Which files a scope's programs have changed, at a cost that does not grow with the root.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// Later ones are not noted, so that a program cannot fill the host's memory with them.
const MAX_PATHS: usize = 200_000;

/// Notes each path in the root that a confined program is about to write, to say later what came of
/// it. Give a clone to a scope with [`ScopeSpec::data`](tenure_kernel::ScopeSpec::data).
///
/// It sees nothing where the sandbox has no broker.
#[derive(Clone, Debug, Default)]
pub struct Changes(Arc<Mutex<HashMap<PathBuf, Option<Stamp>>>>);

/// What happened to a file or a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It is there, and was not before.
    Added,
    /// It was written, or replaced.
    Modified,
    /// It was there, and is not now.
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stamp {
    Folder { inode: u64 },
    File { inode: u64, bytes: u64, changed: (i64, i64) },
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.symlink_metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(if file.is_dir() {
            Self::Folder { inode: file.ino() }
        } else {
            Self::File { inode: file.ino(), bytes: file.len(), changed }
        })
    }
}

impl Changes {
    /// Notes the state of `path`, unless it has been noted. This blocks briefly.
    pub fn note(&self, path: &Path) {
        let mut before = self.0.lock();
        if before.len() < MAX_PATHS && !before.contains_key(path) {
            before.insert(path.into(), Stamp::of(path));
        }
    }

    /// Whether every path has been noted.
    pub fn is_complete(&self) -> bool {
        self.0.lock().len() < MAX_PATHS
    }

    /// The noted paths that are no longer as they were, in order. What lies in a folder that was
    /// added, replaced or removed is left out. This blocks.
    pub fn list(&self) -> Vec<(PathBuf, Change)> {
        let compare = |(path, before): (&PathBuf, &Option<Stamp>)| {
            let change = match (*before, Stamp::of(path)) {
                // It came and went, and so did whatever was in it under this name.
                (None, None) => None,
                (before, now) if before == now => return None,
                (None, _) => Some(Change::Added),
                (_, None) => Some(Change::Removed),
                _ => Some(Change::Modified),
            };
            Some((path.clone(), change))
        };
        let mut changes: Vec<_> = self.0.lock().iter().filter_map(compare).collect();
        changes.sort();
        changes.dedup_by(|(path, _), (folder, _)| path.starts_with(folder));
        changes.into_iter().filter_map(|(path, change)| Some((path, change?))).collect()
    }
}
