//! The paths that a command has made, to tell its repositories from those that somebody else made
//! while it ran.

use std::collections::{BTreeSet, HashSet};
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use super::git::is_git;

/// Past this, every path counts as the command's.
const MAX_PATHS: usize = 1 << 20;
const MAX_MARKERS: usize = 1024;

#[derive(Default)]
pub(super) struct CreatedPaths {
    /// A build makes very many, so only their hashes are kept.
    hashes: HashSet<u64>,
    /// The first `.git`s among them.
    pub(super) markers: BTreeSet<PathBuf>,
}

impl CreatedPaths {
    pub(super) fn add(&mut self, path: &Path) {
        if self.hashes.len() < MAX_PATHS {
            self.hashes.insert(self.hash(path));
        }
        if path.file_name().is_some_and(is_git) && self.markers.len() < MAX_MARKERS {
            self.markers.insert(path.into());
        }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        self.hashes.contains(&self.hash(path))
    }

    /// A folder that is renamed brings what is in it.
    pub(super) fn may_hold(&self, path: &Path) -> bool {
        self.hashes.len() == MAX_PATHS
            || path.ancestors().any(|it| self.hashes.contains(&self.hash(it)))
    }

    fn hash(&self, path: &Path) -> u64 {
        self.hashes.hasher().hash_one(path)
    }
}
