//! Git's index for a command whose root is a subfolder of its repository.
//!
//! Git would take the files that it cannot see for deleted. So it reads a copy of the index that
//! marks them as a sparse checkout does.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::locate::Repository;
use super::query::{Git, Stamp, stamp};

/// The copy that was made last, and the index that it was made from.
pub(super) type LastCopy = Arc<Mutex<Option<(Stamp, Vec<u8>)>>>;

pub(in crate::confine) struct SubfolderIndex {
    git: Git,
    path: PathBuf,
    pub(in crate::confine) top: PathBuf,
    /// From the top.
    subfolder: PathBuf,
    last: LastCopy,
}

impl SubfolderIndex {
    pub(super) fn new(git: &Git, at: &Repository, root: &Path, last: &LastCopy) -> Option<Self> {
        let subfolder = root.strip_prefix(at.top()).ok()?.into();
        let (path, top) = (at.own.join("index"), at.top().into());
        Some(Self { git: git.clone(), path, top, subfolder, last: last.clone() })
    }

    /// What to read in place of `file`, if that is the index. This blocks.
    pub(in crate::confine) fn stand_in(&self, file: &Path) -> Option<Vec<u8>> {
        let now = (file == self.path).then(|| stamp(file))?;
        let mut last = self.last.lock();
        if last.as_ref().is_none_or(|(then, _)| *then != now) {
            *last = self.make_copy().map(|copy| (now, copy));
        }
        last.as_ref().map(|(_, copy)| copy.clone())
    }

    fn make_copy(&self) -> Option<Vec<u8>> {
        let scratch = tempfile::tempdir().ok()?;
        let copy = scratch.path().join("index");
        fs::copy(&self.path, &copy).ok()?;
        // With no files to look at and no hooks, Git runs nothing of the repository's.
        let (own, empty) = (self.path.parent()?, scratch.path().join("empty"));
        fs::create_dir(&empty).ok()?;
        let run = |command: &[&str], input: &[u8]| {
            let mut args = vec!["--git-dir".as_ref(), own.as_os_str()];
            args.extend(["--work-tree".as_ref(), empty.as_os_str()]);
            args.extend(["-c", "core.hooksPath=/dev/null"].iter().chain(command).map(OsStr::new));
            self.git.output_with(&[("GIT_INDEX_FILE", copy.as_ref())], &args, input).ok()?
        };
        let listed = run(&["ls-files", "-z", "-t"], &[])?;
        // A file with a conflict has another tag, and cannot be marked.
        let files =
            listed.split_inclusive(|byte| *byte == 0).filter_map(|it| it.strip_prefix(b"H "));
        let is_outside =
            |file: &&[u8]| !Path::new(OsStr::from_bytes(file)).starts_with(&self.subfolder);
        let outside = Vec::from_iter(files.filter(is_outside)).concat();
        run(&["update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin"], &outside)?;
        fs::read(copy).ok()
    }
}
