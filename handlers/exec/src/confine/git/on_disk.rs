//! The denied files that lie in a worktree.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tenure_kernel::Error;

use super::cache::names_in;
use super::locate::is_git_folder;
use super::search::Search;
use super::versions::{Judge, Standing, as_path};
use crate::SecretFiles;

/// This bounds what a large folder adds to a start.
const MAX_UNTRACKED_ENTRIES: usize = 256;
/// How much of a file is looked at. The last byte tells a larger file from one of 64 KiB.
pub(super) const START_BYTES: usize = (64 << 10) + 1;

/// Files and folders that may not be read, by their absolute paths.
pub(super) type Denied = Vec<PathBuf>;

/// What is denied in the worktree at `top`, whose own folder is `own`. `None` if Git fails.
pub(super) fn denied_in(
    search: &Search<'_>,
    own: &Path,
    top: &Path,
) -> Result<Option<Denied>, Error> {
    let judge = Judge { are_tracked: false, ..search.judge };
    let mut command = vec!["-C".as_ref(), top.as_os_str()];
    command.extend(["--work-tree=.", "ls-files", "-z", "--others", "--directory"].map(OsStr::new));
    // Only its content can make a tracked file a secret, in a history that is open so far.
    command.extend(judge.secret_files.map(|_| OsStr::new("--cached")));
    let Some(list) = search.git.output_in(own, &command, &[])? else { return Ok(None) };

    let is_denied = |file: &Path| denies(&judge, top, file);
    let mut denied = Denied::new();
    for name in names_in(&list) {
        let path = as_path(name);
        if name.ends_with(b"/") {
            let files = files_beneath([top.join(path)].into(), MAX_UNTRACKED_ENTRIES);
            denied.extend(files.into_iter().filter(|it| it.strip_prefix(top).is_ok_and(is_denied)));
        } else if is_denied(path) {
            denied.push(top.join(path));
        }
    }
    Ok(Some(denied))
}

fn denies(judge: &Judge<'_>, top: &Path, file: &Path) -> bool {
    let path = top.join(file);
    let holds_secret =
        |it: &dyn SecretFiles| read_start(&path).is_some_and(|text| it.holds_secret(file, &text));
    match judge.standing(file) {
        Standing::Open => false,
        Standing::Suspect => {
            path.starts_with(judge.root) && judge.is_denied(file)
                || judge.secret_files.is_some_and(holds_secret)
        }
        Standing::Denied => true,
    }
}

/// The files among the first `limit` entries, the shallowest first.
pub(super) fn files_beneath(mut pending: VecDeque<PathBuf>, limit: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for _ in 0..limit {
        let Some(path) = pending.pop_front() else { break };
        if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            // The files of a history that was set aside are no versions of anything.
            let entries = fs::read_dir(&path).into_iter().filter(|_| !is_git_folder(&path));
            let entries = entries.flatten().flatten();
            let room = limit.saturating_sub(pending.len());
            pending.extend(entries.map(|it| it.path()).take(room));
        } else {
            files.push(path);
        }
    }
    files
}

/// `None` for all but a plain file that no link leads to.
pub(super) fn read_start(path: &Path) -> Option<Vec<u8>> {
    path.symlink_metadata().ok().filter(|it| it.is_file())?;
    path.canonicalize().ok().filter(|real| real == path)?;
    // It may have become a link or a FIFO meanwhile.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let (file, mut content) = (rustix::fs::open(path, flags, Mode::empty()).ok()?, Vec::new());
    fs::File::from(file).take(START_BYTES as u64).read_to_end(&mut content).ok()?;
    Some(content)
}
