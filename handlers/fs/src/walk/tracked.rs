//! The files in Git's index, which Git never ignores. Only their paths are read.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::CWD;
use tenure_support::disk::{self, Missing};

use super::index;
use crate::errors::is_shortage;
use crate::resolve::{MAX_PATH_BYTES, ROOT};

/// What is tracked beneath one folder. The index is read when it is first needed.
pub(super) struct Tracked {
    root: PathBuf,
    /// Relative to the root, with a slash at its end. It is empty for the root.
    folder: String,
    /// Relative to the folder, and sorted.
    paths: OnceLock<io::Result<Vec<Box<[u8]>>>>,
}

impl Tracked {
    pub(super) fn beneath(root: &Path, folder: &str) -> Self {
        let folder = if folder == ROOT { String::new() } else { format!("{folder}/") };
        Self { root: root.into(), folder, paths: OnceLock::new() }
    }

    /// Whether `path`, which lies in the folder, is a tracked file or a submodule.
    pub(super) fn holds(&self, path: &str) -> io::Result<bool> {
        Ok(self.rest_of_first_with(path)?.is_some_and(<[u8]>::is_empty))
    }

    pub(super) fn holds_any_in(&self, folder: &str) -> io::Result<bool> {
        Ok(self.rest_of_first_with(&format!("{folder}/"))?.is_some())
    }

    /// Whether the index was needed and could not be read, so that nothing counted as tracked.
    pub(super) fn is_unknown(&self) -> bool {
        matches!(self.paths.get(), Some(Err(_)))
    }

    /// What follows `start` in the first path that starts so.
    fn rest_of_first_with(&self, start: &str) -> io::Result<Option<&[u8]>> {
        // An index that cannot be read has no say, unless it is the host that is at fault.
        let paths = match self.paths.get_or_init(|| self.read()) {
            Ok(paths) => paths,
            Err(error) if !is_shortage(error) => return Ok(None),
            Err(error) => {
                return Err(io::Error::from_raw_os_error(error.raw_os_error().unwrap_or(0)));
            }
        };
        let start = start.strip_prefix(&self.folder).unwrap_or(start).as_bytes();
        let first = paths.get(paths.partition_point(|path| **path < *start));
        Ok(first.and_then(|path| path.strip_prefix(start)))
    }

    fn read(&self) -> io::Result<Vec<Box<[u8]>>> {
        let folder = self.root.join(&self.folder);
        let top = folder.ancestors().find(|it| it.join(".git").symlink_metadata().is_ok());
        let Some(top) = top else { return Ok(Vec::new()) };
        let mut git = top.join(".git").canonicalize()?;
        if git.is_file() {
            // That of a linked worktree or a submodule says where the folder is.
            let mut line = Vec::new();
            open(&git)?.take(MAX_PATH_BYTES as u64).read_to_end(&mut line)?;
            let to = line.strip_prefix(b"gitdir: ").ok_or(ErrorKind::InvalidData)?;
            git = top.join(OsStr::from_bytes(to.trim_ascii_end())).canonicalize()?;
        }
        // A `.git` deeper down may be a guest's, and must not lead to another project's names.
        if !git.starts_with(&self.root) && !self.root.starts_with(top) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        let within = folder.strip_prefix(top).map_err(io::Error::other)?.join("");
        index::paths(|name| open(&git.join(name)), within.as_os_str().as_bytes())
    }
}

/// Opens the file at an absolute `path` that has no link in it.
fn open(path: &Path) -> io::Result<File> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok(disk::open_file(disk::descend(CWD, folder, Missing::Fail)?, name)?.0)
}
