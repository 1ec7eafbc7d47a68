//! What a running command may read in a history although others may not. Otherwise its own commit
//! could lock it out.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::locate::Repository;
use super::on_disk::read_start;
use super::running::Reader;
use super::versions::as_path;

/// Files go by their paths from the top of any worktree.
pub(super) struct Exemptions<'a> {
    reader: &'a Reader<'a>,
    repository: &'a Repository,
    tops: OnceCell<Vec<PathBuf>>,
}

impl<'a> Exemptions<'a> {
    pub(super) fn new(reader: &'a Reader<'a>, repository: &'a Repository) -> Self {
        Self { reader, repository, tops: OnceCell::new() }
    }

    pub(super) fn cover_all_of(&self, file: &Path) -> bool {
        self.places_of(file).any(|path| (self.reader.is_allowed)(&path))
    }

    pub(super) fn may_cover_some_of(&self, file: &Path) -> bool {
        self.cover_all_of(file) || self.places_of(file).any(|path| (self.reader.has_written)(&path))
    }

    /// The user may have committed other versions of a file that the command has written. Its own
    /// are those that it has stored itself, and the present one.
    pub(super) fn cover_version(&self, file: &Path, id: &[u8], content: &[u8]) -> bool {
        let objects = self.repository.common.join("objects");
        let loose = id.split_at_checked(2).map(|(a, b)| objects.join(as_path(a)).join(as_path(b)));
        let is_own = loose.is_some_and(|it| (self.reader.is_own)(&it));
        let mut written = self.places_of(file).filter(|path| (self.reader.has_written)(path));
        written.any(|path| is_own || read_start(&path).is_some_and(|it| it == content))
    }

    fn places_of(&self, file: &Path) -> impl Iterator<Item = PathBuf> {
        let repository = self.repository;
        let tops = || repository.worktrees().filter_map(|own| repository.top_of(&own)).collect();
        self.tops.get_or_init(tops).iter().map(move |top| top.join(file))
    }
}
