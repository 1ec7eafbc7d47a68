//! The histories that a running command can reach, which may close, and to which more may be added.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::Cache;
use super::inquiry::{Inquirer, Inquiry};
use super::is_git;
use super::locate::Repository;
use crate::confine::file_rules::FileRules;

pub(super) const UNJUDGED_SUBMODULE: &str =
    "its submodule is not checked out in the root, so it may hold a denied file";

/// A running command.
pub(in crate::confine) struct Reader<'a> {
    pub(in crate::confine) rules: &'a FileRules,
    pub(in crate::confine) cache: &'a Cache,
    /// Whether it may read a file whatever that holds. Such a file closes no history, or the
    /// command's own commit could lock it out.
    pub(in crate::confine) is_exempt: &'a dyn Fn(&Path) -> bool,
    /// Whether it has made a file or folder itself, and so knows what is in that.
    pub(in crate::confine) is_own: &'a dyn Fn(&Path) -> bool,
    /// Whether a rule or a setting opens a `.git` by name.
    pub(in crate::confine) is_named: &'a dyn Fn(&Path) -> bool,
}

pub(in crate::confine) struct Histories {
    inquirer: Inquirer,
    known: Mutex<Known>,
}

struct Known {
    markers: BTreeSet<PathBuf>,
    /// The own folder of each of those repositories.
    folders: BTreeSet<PathBuf>,
    /// Those that are open for as long as they hold no denied file.
    open: Vec<Arc<Inquiry>>,
}

impl Histories {
    /// `all` were there at the command's start.
    pub(super) fn new(inquirer: Inquirer, all: &[Repository], open: Vec<Inquiry>) -> Self {
        let known = Known {
            markers: all.iter().map(|it| it.marker.clone()).collect(),
            folders: all.iter().map(|it| it.own.clone()).collect(),
            open: open.into_iter().map(Arc::new).collect(),
        };
        Self { inquirer, known: known.into() }
    }

    /// Why `path` is part of a history that has closed since the start. This may block.
    pub(in crate::confine) fn why_closed(
        &self,
        path: &Path,
        reader: &Reader<'_>,
    ) -> Option<String> {
        let mut known = self.known.lock();
        self.add_repository_at(path, &mut known, reader);
        let open = Vec::from_iter(known.open.iter().filter(|it| it.covers(path)).cloned());
        let is_submodule = |folder: &&Path| {
            let has_it = |it: &Arc<Inquiry>| it.repository().may_have_submodule_at(folder);
            open.iter().any(has_it) && folder.join("HEAD").is_file()
        };
        let submodule = path.ancestors().skip(1).find(is_submodule);
        if submodule.is_some_and(|it| !known.folders.contains(it) && !(reader.is_own)(it)) {
            return Some(UNJUDGED_SUBMODULE.into());
        }
        drop(known);
        open.iter().find_map(|it| it.why_closed_since(path, reader))
    }

    /// Git reads a submodule's `.git` before it goes to the folder that this names.
    fn add_repository_at(&self, path: &Path, known: &mut Known, reader: &Reader<'_>) -> Option<()> {
        let root = &self.inquirer.root;
        let marker = path.ancestors().find(|it| it.file_name().is_some_and(is_git))?;
        if !marker.starts_with(root) || known.markers.contains(marker) || (reader.is_own)(marker) {
            return None;
        }
        let repository = Repository::at(marker.into())?;
        known.markers.insert(marker.into());
        known.folders.insert(repository.own.clone());
        let is_near = repository.common.starts_with(root) || repository.is_trusted;
        let inquiry = || Arc::new(Inquiry::new(&self.inquirer, repository, Vec::new()));
        known.open.extend((is_near && !(reader.is_named)(marker)).then(inquiry));
        Some(())
    }
}
