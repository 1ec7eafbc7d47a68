//! Replacing a file in one step, so that whoever looks finds the old one or the new one.

use std::fs::File;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::fs::{self, AtFlags, FlockOperation, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;
use tenure_kernel::Error;
use tokio::sync::{Mutex, MutexGuard};

use crate::Root;
use crate::fault::{self, At};
use crate::open::{self, Found, Missing};
use crate::resolve::split;

/// Waits until nothing else in this process is changing `path`, from whichever root.
pub(crate) async fn take_turn(root: &Root, path: &str) -> MutexGuard<'static, ()> {
    static TURNS: [Mutex<()>; 256] = [const { Mutex::const_new(()) }; 256];
    let mut hasher = DefaultHasher::new();
    root.path().join(path).hash(&mut hasher);
    TURNS[hasher.finish() as usize % TURNS.len()].lock().await
}

/// Keeps other hosts from changing an entry of `folder` until it is dropped. Any program can hold
/// such a lock for ever, so after a short wait the change goes ahead without it.
pub(crate) fn lock_folder(folder: &OwnedFd) -> Option<Locked> {
    let folder = open::folder_in(folder, ".").ok()?;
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
    let folder = open::descend(root, folder, missing).at(path)?;
    let old = match open::stat_in(&folder, name) {
        Err(Errno::NOENT) => None,
        old => Some(old.at(path)?),
    };
    old.iter().try_for_each(|old| open::ensure_regular(path, old))?;

    let mut draft = Draft::write(&folder, content, old.as_ref()).at(path)?;
    let _locked = lock_folder(&folder);
    if let Some(expected) = expected
        && !open::stat_in(&folder, name).is_ok_and(|now| is_unchanged(expected, &now))
    {
        return Err(fault::swapped(path));
    }
    draft.publish(name).at(path)
}

fn is_unchanged(then: &Stat, now: &Stat) -> bool {
    let version = |s: &Stat| (s.st_dev, s.st_ino, s.st_size, s.st_ctime, s.st_ctime_nsec);
    version(then) == version(now)
}

/// The new content, not yet in place. Dropping it leaves nothing behind.
struct Draft<'a> {
    folder: &'a OwnedFd,
    file: File,
    /// `None` while the file has no name, so that even a kill leaves nothing behind.
    temporary: Option<String>,
}

impl<'a> Draft<'a> {
    fn write(folder: &'a OwnedFd, content: &[u8], old: Option<&Stat>) -> std::io::Result<Self> {
        let mode = Mode::from_raw_mode(if old.is_some() { 0o600 } else { 0o666 });
        let mut draft =
            Self::unnamed(folder, mode).map_or_else(|| Self::named(folder, mode), Ok)?;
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

    #[cfg(target_os = "linux")]
    fn unnamed(folder: &'a OwnedFd, mode: Mode) -> Option<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = fs::openat(folder, ".", flags, mode).ok()?.into();
        let draft = Self { folder, file, temporary: None };
        // Without `/proc` it could never be given a name.
        fs::stat(draft.proc_path()).is_ok().then_some(draft)
    }

    #[cfg(not(target_os = "linux"))]
    fn unnamed(_: &'a OwnedFd, _: Mode) -> Option<Self> {
        None
    }

    fn named(folder: &'a OwnedFd, mode: Mode) -> rustix::io::Result<Self> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let name = temporary_name();
        let file = fs::openat(folder, &name, flags, mode)?.into();
        Ok(Self { folder, file, temporary: Some(name) })
    }

    fn proc_path(&self) -> String {
        format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.file))
    }

    fn link(&self, name: &str) -> rustix::io::Result<()> {
        fs::linkat(fs::CWD, self.proc_path(), self.folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    fn publish(&mut self, name: &str) -> rustix::io::Result<()> {
        let temporary = match self.temporary.take() {
            Some(temporary) => temporary,
            None => match self.link(name) {
                // A link cannot replace a file, so the draft needs a name of its own for a moment.
                Err(Errno::EXIST) => {
                    let temporary = temporary_name();
                    self.link(&temporary)?;
                    temporary
                }
                linked => return linked,
            },
        };
        fs::renameat(self.folder, &temporary, self.folder, name)
            .inspect_err(|_| self.temporary = Some(temporary))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::unlinkat(self.folder, temporary, AtFlags::empty());
        }
    }
}

fn temporary_name() -> String {
    format!(".tenure-{:016x}.tmp", RandomState::new().hash_one(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_draft_is_published_or_leaves_nothing() {
        let temp = tempfile::tempdir().unwrap();
        let folder = OwnedFd::from(File::open(temp.path()).unwrap());
        std::fs::create_dir(temp.path().join("taken")).unwrap();
        for (name, is_published) in [("taken", false), ("file", true)] {
            let mut draft = Draft::named(&folder, Mode::from_raw_mode(0o600)).unwrap();
            draft.file.write_all(b"new").unwrap();
            assert_eq!(draft.publish(name).is_ok(), is_published);
        }
        assert_eq!(std::fs::read(temp.path().join("file")).unwrap(), b"new");
        assert_eq!(std::fs::read_dir(temp.path()).unwrap().count(), 2);
    }
}
