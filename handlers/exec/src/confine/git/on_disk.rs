//! The denied files that lie in a worktree, by the ids that Git would give them.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use sha2::Digest;
use tenure_kernel::Error;

use super::cache::names_in;
use super::query::Git;
use super::versions::{Judge, as_path};

/// These bound what a large folder adds to a start.
const MAX_DENIED_ENTRIES: usize = 1024;
const MAX_UNTRACKED_ENTRIES: usize = 256;
const MAX_BYTES: u64 = 64 << 10;

/// Files and folders that may not be read, by their absolute paths.
pub(super) type Denied = Vec<PathBuf>;

/// What `judge` denies in the worktree at `top`, whose own folder is `own`.
pub(super) fn denied_in(
    git: &Git,
    own: &Path,
    top: &Path,
    judge: &Judge<'_>,
) -> Result<Denied, Error> {
    let mut args = vec!["--git-dir".as_ref(), own.as_os_str(), "-C".as_ref(), top.as_os_str()];
    args.extend(["--work-tree=.", "ls-files", "-z", "--others", "--directory"].map(OsStr::new));
    // Only its content can make a tracked file a secret, in a history that is open so far.
    args.extend(judge.secret_files.map(|_| OsStr::new("--cached")));
    let list = git.output(&args, &[])?.unwrap_or_default();

    let judge = Judge { are_tracked: false, ..*judge };
    let is_denied = |file: &Path| judge.denies_on_disk(top, file);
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
    Ok(denied)
}

/// The small files at and beneath `denied`, by each id that Git could have given them.
pub(super) fn by_object_id(denied: Denied) -> BTreeMap<String, PathBuf> {
    let mut files = BTreeMap::new();
    for path in files_beneath(denied.into(), MAX_DENIED_ENTRIES) {
        let Some(content) = read(&path).filter(|it| !it.trim_ascii().is_empty()) else { continue };
        // Git may have stored it with other line ends.
        let plain = Vec::from_iter(content.iter().copied().filter(|byte| *byte != b'\r'));
        for content in [content, plain] {
            let ids = [object_id::<sha1::Sha1>(&content), object_id::<sha2::Sha256>(&content)];
            files.extend(ids.map(|id| (id, path.clone())));
        }
    }
    files
}

/// The files among the first `limit` entries, the shallowest first.
fn files_beneath(mut pending: VecDeque<PathBuf>, limit: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for _ in 0..limit {
        let Some(path) = pending.pop_front() else { break };
        if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let room = limit.saturating_sub(pending.len());
            pending.extend(entries.map(|it| it.path()).take(room));
        } else {
            files.push(path);
        }
    }
    files
}

/// `None` for all but a small plain file that no link leads to.
pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    path.symlink_metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_BYTES)?;
    path.canonicalize().ok().filter(|real| real == path)?;
    // It may have become a link or a FIFO meanwhile.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let (file, mut content) = (rustix::fs::open(path, flags, Mode::empty()).ok()?, Vec::new());
    fs::File::from(file).take(MAX_BYTES).read_to_end(&mut content).ok()?;
    Some(content)
}

fn object_id<D: Digest>(content: &[u8]) -> String {
    let digest = D::new_with_prefix(format!("blob {}\0", content.len())).chain_update(content);
    digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
