//! The file that the audit log appends to, and going on in a new one after a rotation.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, OFlags, access};
use rustix::io::Errno;
use tenure_support::disk::follow_links;

/// How long records may go on to a file that was renamed. A look before each would cost a system
/// call, and reading the clock does not.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct LogFile {
    file: File,
    /// Its device and inode.
    identity: (u64, u64),
    /// With no link in it, since that is the name which is protected. A pipe or a device has none.
    real_path: Option<PathBuf>,
    /// When the path was last looked at.
    looked: Instant,
    /// The last line was left without its end, so the next must not run on from it.
    is_torn: bool,
}

impl LogFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, OFlags::empty())
    }

    fn open_with(path: &Path, flags: OFlags) -> io::Result<Self> {
        let looked = Instant::now();
        // A pipe that nobody reads must fail a record, not hang the host.
        let flags = (flags | OFlags::NONBLOCK).bits().cast_signed();
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(flags)
            .open(path)?;
        let metadata = file.metadata()?;
        let is_torn = metadata.len().checked_sub(1).is_some_and(|last| {
            let mut byte = [b'\n'];
            File::open(path).and_then(|file| file.read_at(&mut byte, last)).is_ok()
                && byte != *b"\n"
        });
        // Not `canonicalize`, which fails if the file has been renamed again by now. One that has
        // no name, as `/dev/stderr` may lead to, cannot be rotated.
        let has_name = metadata.is_file() && (metadata.nlink() > 0 || !path.is_symlink());
        let real_path = has_name.then(|| follow_links(path, |_, _| ())).transpose()?;
        Ok(Self { file, identity: identity(&metadata), real_path, looked, is_torn })
    }

    /// Appends a `line` that both starts and ends with a newline. The first is seldom written.
    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if self.looked.elapsed() >= LOOK_INTERVAL {
            self.follow_rotation()?;
        }
        let written = self.file.write_all(&line[usize::from(!self.is_torn)..]);
        self.is_torn = written.is_err();
        written
    }

    /// Opens the path anew if it no longer leads to this file.
    fn follow_rotation(&mut self) -> io::Result<()> {
        if let Some(path) = &self.real_path
            && !fs::symlink_metadata(path).is_ok_and(|it| identity(&it) == self.identity)
        {
            match Self::open_with(path, OFlags::NOFOLLOW) {
                Ok(new) => *self = new,
                // The old file still serves, unless it was removed and nobody could read the record.
                Err(error) if self.file.metadata()?.nlink() == 0 => return Err(error),
                Err(_) => {}
            }
        }
        self.looked = Instant::now();
        Ok(())
    }
}

/// Fails where opening `path` would, but makes no file.
pub(crate) fn ensure_writable(path: &Path) -> io::Result<()> {
    match access(path, Access::WRITE_OK) {
        Ok(()) if path.is_dir() => Err(Errno::ISDIR.into()),
        Err(Errno::NOENT) => {
            let real = follow_links(path, |_, _| ())?;
            Ok(access(real.parent().unwrap_or(&real), Access::WRITE_OK)?)
        }
        found => Ok(found?),
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
