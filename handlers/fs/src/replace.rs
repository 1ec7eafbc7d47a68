//! Replacing a file in one step, so that whoever looks finds the old one or the new one.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{self, AtFlags, FlockOperation, Gid, Mode, Stat, Uid};
use rustix::io::Errno;
use tenure_kernel::Error;
use tenure_support::disk::{self, Draft, Missing};
use tokio::sync::{Mutex, MutexGuard};

use crate::Root;
use crate::errors::{self, At};
use crate::open::{self, Found};
use crate::resolve::split;

/// Waits until nothing else in this process is changing `path`, from whichever root.
pub(crate) async fn lock_path(root: &Root, path: &str) -> MutexGuard<'static, ()> {
    static LOCKS: [Mutex<()>; 256] = [const { Mutex::const_new(()) }; 256];
    let mut hasher = DefaultHasher::new();
    root.path().join(path).hash(&mut hasher);
    LOCKS[hasher.finish() as usize % LOCKS.len()].lock().await
}

/// Keeps other hosts from changing an entry of `folder` until it is dropped. Any program can hold
/// such a lock for ever, so after a short wait the change goes ahead without it.
pub(crate) fn lock_folder(folder: &OwnedFd) -> Option<Locked> {
    let folder = disk::open_dir(folder, ".").ok()?;
    for _ in 0..500 {
        match fs::flock(&folder, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(Duration::from_millis(1)),
            locked => return locked.ok().map(|()| Locked(folder)),
        }
    }
    None
}

pub(crate) struct Locked(OwnedFd);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough while a child that was forked meanwhile shares the descriptor.
        let _ = fs::flock(&self.0, FlockOperation::Unlock);
    }
}

/// Refuses a file that a plain `open` for writing would, since a rename would not.
pub(crate) fn ensure_replaceable(found: &Found<'_>, path: &str) -> Result<(), Error> {
    open::ensure_regular(path, &found.stat)?;
    fs::accessat(&found.folder, found.name, fs::Access::WRITE_OK, AtFlags::empty()).at(path)
}

/// Puts `content` at the resolved `path`, making the folders above it.
///
/// With `expected`, it does so only if the file is still that one, unchanged; otherwise the error's
/// code is `changed`.
pub(crate) fn replace(
    root: &Root,
    path: &str,
    content: &[u8],
    expected: Option<&Stat>,
) -> Result<(), Error> {
    let (folder, name) = split(path);
    let missing = if expected.is_some() { Missing::Fail } else { Missing::Create };
    let folder = disk::descend(root.dir(), folder, missing).at(path)?;
    let old = match disk::stat_in(&folder, name) {
        Err(Errno::NOENT) => None,
        old => Some(old.at(path)?),
    };
    old.iter().try_for_each(|old| open::ensure_regular(path, old))?;

    let draft = write_draft(&folder, content, old.as_ref()).at(path)?;
    let _locked = lock_folder(&folder);
    if let Some(expected) = expected
        && !disk::stat_in(&folder, name).is_ok_and(|now| is_unchanged(expected, &now))
    {
        return Err(errors::changed(path));
    }
    draft.publish(name).at(path)
}

fn is_unchanged(then: &Stat, now: &Stat) -> bool {
    let version = |s: &Stat| (s.st_dev, s.st_ino, s.st_size, s.st_ctime, s.st_ctime_nsec);
    version(then) == version(now)
}

/// The draft has the owner and the mode of the `old` file.
fn write_draft<'a>(
    folder: &'a OwnedFd,
    content: &[u8],
    old: Option<&Stat>,
) -> std::io::Result<Draft<'a>> {
    let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
    let mut draft = Draft::new(folder.as_fd(), mode, None)?;
    draft.file.write_all(content)?;
    if let Some(old) = old {
        // Only a privileged host can give a file away, but any can keep one of its groups.
        let (owner, group) = (Uid::from_raw(old.st_uid), Gid::from_raw(old.st_gid));
        let _ = fs::fchown(&draft.file, Some(owner), Some(group))
            .or_else(|_| fs::fchown(&draft.file, None, Some(group)));
        // Set-user-ID and set-group-ID were granted to the old content.
        fs::fchmod(&draft.file, Mode::from_raw_mode(old.st_mode & 0o1777))?;
    }
    draft.file.sync_data()?;
    Ok(draft)
}
