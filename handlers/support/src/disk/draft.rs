use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

/// A file's new content, which takes the old one's place in one step. Dropping it leaves nothing.
#[derive(Debug)]
pub struct Draft<'a> {
    /// Write and sync this before [`publish`](Self::publish).
    pub file: File,
    dir: BorrowedFd<'a>,
    temporary: String,
    /// Where it can be, the file is made without a name, so that even a kill leaves nothing.
    has_name: bool,
}

impl<'a> Draft<'a> {
    /// An empty file in `dir`. If it needs a name for a while, that is `temporary` or a random one.
    pub fn new(dir: BorrowedFd<'a>, mode: Mode, temporary: Option<&str>) -> Result<Self> {
        let temporary = temporary.map_or_else(super::random_name, Into::into);
        #[cfg(target_os = "linux")]
        if let Ok(fd) = fs::openat(dir, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, mode)
            // Without `/proc` it could never be given a name.
            && fs::stat(proc_path(&fd)).is_ok()
        {
            return Ok(Self { file: fd.into(), dir, temporary, has_name: false });
        }
        Self::named(dir, mode, temporary)
    }

    fn named(dir: BorrowedFd<'a>, mode: Mode, temporary: String) -> Result<Self> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = fs::openat(dir, &temporary, flags, mode)?.into();
        Ok(Self { file, dir, temporary, has_name: true })
    }

    /// Puts it in place as `name`.
    pub fn publish(mut self, name: &str) -> Result<()> {
        if !self.has_name {
            let path = proc_path(&self.file);
            let link = |name| fs::linkat(fs::CWD, &path, self.dir, name, AtFlags::SYMLINK_FOLLOW);
            match link(name) {
                // A link cannot replace a file, so the draft needs a name of its own for a moment.
                Err(Errno::EXIST) => link(&self.temporary)?,
                linked => return linked,
            }
        }
        let renamed = fs::renameat(self.dir, &self.temporary, self.dir, name);
        self.has_name = renamed.is_err();
        renamed
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if self.has_name {
            let _ = fs::unlinkat(self.dir, &self.temporary, AtFlags::empty());
        }
    }
}

fn proc_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_named_draft_is_published_or_leaves_nothing() {
        let temp = tempfile::tempdir().unwrap();
        let folder = File::open(temp.path()).unwrap();
        std::fs::create_dir(temp.path().join("taken")).unwrap();
        for (name, is_published) in [("taken", false), ("file", true)] {
            let mut draft = Draft::named(folder.as_fd(), Mode::RWXU, "draft".into()).unwrap();
            draft.file.write_all(b"new").unwrap();
            assert_eq!(draft.publish(name).is_ok(), is_published);
        }
        assert_eq!(std::fs::read(temp.path().join("file")).unwrap(), b"new");
        assert_eq!(std::fs::read_dir(temp.path()).unwrap().count(), 2);
    }
}
