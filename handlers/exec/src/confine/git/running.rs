//! The histories that a running command can reach, which may close, and to which more may be added.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::cache::Cache;
use super::inquiry::{Inquirer, Inquiry};
use super::locate::Repository;
use super::marker_around;
use crate::confine::file_rules::FileRules;

pub(super) const UNJUDGED_SUBMODULE: &str =
    "its submodule is not checked out in the root, so it may hold a denied file";

/// Where `git fsck` puts plain copies of dangling blobs, which no pruning removes.
pub(super) const LOST_AND_FOUND: &str = "lost-found/other";
pub(super) const RECOVERED: &str = "what Git has recovered may be a denied file";

/// A running command.
pub(in crate::confine) struct Reader<'a> {
    pub(in crate::confine) rules: &'a FileRules,
    pub(in crate::confine) cache: &'a Cache,
    /// Whether a rule or a setting opens a file by name.
    pub(in crate::confine) is_allowed: &'a dyn Fn(&Path) -> bool,
    /// Whether a file is open to it for having written that, whatever it holds.
    pub(in crate::confine) has_written: &'a dyn Fn(&Path) -> bool,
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
    /// Each repository's marker, with its own folder. A marker may come to lead to another.
    places: Vec<[PathBuf; 2]>,
    /// Those that are open for as long as they hold no denied file.
    open: Vec<Arc<Inquiry>>,
}

impl Histories {
    /// `all` were there at the command's start.
    pub(super) fn new(inquirer: Inquirer, all: &[Repository], open: Vec<Inquiry>) -> Self {
        let known = Known {
            places: all.iter().map(place_of).collect(),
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
        let is_known = |folder: &Path| known.places.iter().any(|[_, own]| own == folder);
        let submodule = path.ancestors().skip(1).find(is_submodule);
        if submodule.is_some_and(|it| !is_known(it) && !(reader.is_own)(it)) {
            return Some(UNJUDGED_SUBMODULE.into());
        }
        drop(known);
        let has_recovered =
            |it: &Arc<Inquiry>| path.parent() == Some(&it.repository().common.join(LOST_AND_FOUND));
        if open.iter().any(has_recovered) && path.exists() && !(reader.is_own)(path) {
            return Some(RECOVERED.into());
        }
        open.iter().find_map(|it| it.why_closed_since(path, reader))
    }

    /// Git reads a submodule's `.git` before it goes to the folder that this names.
    fn add_repository_at(&self, path: &Path, known: &mut Known, reader: &Reader<'_>) -> Option<()> {
        let root = &self.inquirer.root;
        let marker = marker_around(path)?;
        let repository = marker.starts_with(root).then(|| Repository::at(marker.into()))??;
        let place = Some(place_of(&repository)).filter(|it| !known.places.contains(it))?;
        known.places.push(place);
        let is_named = (reader.is_named)(marker) || (reader.is_named)(&repository.common);
        let is_near = repository.common.starts_with(root) || repository.is_trusted;
        let inquiry = || Arc::new(Inquiry::new(&self.inquirer, repository, Vec::new()));
        known.open.extend((is_near && !is_named).then(inquiry));
        Some(())
    }
}

fn place_of(repository: &Repository) -> [PathBuf; 2] {
    [repository.marker.clone(), repository.own.clone()]
}
