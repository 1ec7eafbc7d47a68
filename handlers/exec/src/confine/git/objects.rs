//! Noticing that a repository has gained objects.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::query::{Stamp, stamp};

/// The folders in a repository's `objects`, each of which changes when an object comes or goes.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ObjectStamps(BTreeMap<PathBuf, Stamp>);

impl ObjectStamps {
    pub(super) fn of(common: &Path) -> Self {
        let folders = fs::read_dir(common.join("objects")).into_iter().flatten().flatten();
        Self(folders.map(|it| it.path()).map(|folder| (folder.clone(), stamp(&folder))).collect())
    }

    /// Whether `file` is an object or a pack that may have come since.
    pub(super) fn may_lack(&self, common: &Path, file: &Path) -> bool {
        let is_in_objects = |folder: &&Path| folder.parent() == Some(&common.join("objects"));
        let folder = file.parent().filter(is_in_objects);
        folder.is_some_and(|it| self.0.get(it).copied().flatten() != stamp(it))
    }
}
