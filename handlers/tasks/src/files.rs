//! Reading and replacing what lies beneath a folder, without ever following a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RawMode};
use rustix::io::Errno;

/// The largest file that a patch may change.
pub(crate) const MAX_FILE_BYTES: u64 = 16 << 20;

const LINK: u32 = 0o120_000;
const REGULAR: u32 = 0o100_000;
const FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const FILE: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// A file, or a link and its target.
#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    /// The type and the permissions, as in `st_mode`.
    pub(crate) mode: u32,
    pub(crate) content: Vec<u8>,
}

impl Entry {
    pub(crate) fn is_link(&self) -> bool {
        self.mode == LINK
    }

    /// As much of the mode as Git keeps.
    pub(crate) fn git_mode(&self) -> u32 {
        git_mode(self.mode)
    }
}

pub(crate) fn git_mode(mode: u32) -> u32 {
    match mode {
        _ if mode & 0o170_000 == LINK => LINK,
        _ if mode & 0o100 != 0 => REGULAR | 0o755,
        _ => REGULAR | 0o644,
    }
}

#[derive(PartialEq)]
pub(crate) enum Found {
    Nothing,
    Entry(Entry),
    Folder,
    /// A file or a link stands where a folder on the way should be.
    Blocked,
    /// What no patch can hold, and why.
    Unfit(&'static str),
}

pub(crate) const TOO_LARGE: &str = "it is larger than 16 MiB";

/// Paths are relative, and have no `.` or `..`.
pub(crate) struct Tree {
    fd: OwnedFd,
    path: PathBuf,
}

impl Tree {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { fd: fs::open(path, FOLDER, Mode::empty())?, path: path.to_owned() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that holds `path`, and the name in it.
    fn parent<'a>(&self, path: &'a Path, make: bool) -> Result<(OwnedFd, &'a OsStr), Errno> {
        let mut names = path.iter();
        let name = names.next_back().ok_or(Errno::INVAL)?;
        let top = rustix::io::fcntl_dupfd_cloexec(&self.fd, 0)?;
        let folder = names.try_fold(top, |folder, name| {
            if make && fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)).is_ok() {
                fs::fsync(&folder)?;
            }
            fs::openat(&folder, name, FOLDER, Mode::empty())
        })?;
        Ok((folder, name))
    }

    pub(crate) fn open_file(&self, path: &Path) -> io::Result<File> {
        let (folder, name) = self.parent(path, false)?;
        Ok(fs::openat(folder, name, FILE, Mode::empty())?.into())
    }

    pub(crate) fn look(&self, path: impl AsRef<Path>) -> io::Result<Found> {
        let found = self.parent(path.as_ref(), false).and_then(|(folder, name)| {
            Ok((fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?, folder, name))
        });
        let (stat, folder, name) = match found {
            Err(Errno::NOENT) => return Ok(Found::Nothing),
            Err(Errno::NOTDIR | Errno::LOOP) => return Ok(Found::Blocked),
            found => found?,
        };
        Ok(match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Found::Folder,
            FileType::Symlink => {
                let content = fs::readlinkat(folder, name, Vec::new())?.into_bytes();
                Found::Entry(Entry { mode: LINK, content })
            }
            FileType::RegularFile if stat.st_size.unsigned_abs() > MAX_FILE_BYTES => {
                Found::Unfit(TOO_LARGE)
            }
            FileType::RegularFile => {
                let file = File::from(fs::openat(folder, name, FILE, Mode::empty())?);
                let (mode, mut content) = (file.metadata()?.mode(), Vec::new());
                file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content)?;
                Found::Entry(Entry { mode, content })
            }
            _ => Found::Unfit("it is neither a file, a folder nor a link"),
        })
    }

    /// Puts `entry` at `path` in one step, by way of the name `temp` beside it. The umask narrows
    /// the mode of a file that `is_new`.
    pub(crate) fn put(
        &self,
        path: &str,
        entry: &Entry,
        temp: &str,
        is_new: bool,
    ) -> io::Result<()> {
        let (folder, name) = self.parent(path.as_ref(), true)?;
        if entry.is_link() {
            fs::symlinkat(&entry.content[..], &folder, temp)?;
        } else {
            let mode = if is_new { entry.mode | 0o022 } else { entry.mode };
            // A `mode_t` has 16 bits on some systems.
            let mode = Mode::from_raw_mode(mode as RawMode);
            let flags = FILE | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            let mut file = File::from(fs::openat(&folder, temp, flags, mode)?);
            file.write_all(&entry.content)?;
            if !is_new {
                fs::fchmod(&file, mode)?;
            }
            file.sync_all()?;
        }
        fs::renameat(&folder, temp, &folder, name)?;
        Ok(fs::fsync(folder)?)
    }

    pub(crate) fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let (folder, name) = self.parent(path.as_ref(), false)?;
        fs::unlinkat(&folder, name, AtFlags::empty())?;
        Ok(fs::fsync(folder)?)
    }

    /// Removes a folder that is empty.
    pub(crate) fn remove_folder(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let (folder, name) = self.parent(path.as_ref(), false)?;
        Ok(fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?)
    }

    /// The folders from `path` down, parents first, and all else that is in them.
    pub(crate) fn beneath(&self, path: &str) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let (mut folders, mut others, mut next) = (vec![PathBuf::from(path)], Vec::new(), 0);
        while let Some(folder) = folders.get(next).cloned() {
            for entry in self.path.join(&folder).read_dir()? {
                let entry = entry?;
                let list = if entry.file_type()?.is_dir() { &mut folders } else { &mut others };
                list.push(folder.join(entry.file_name()));
            }
            next += 1;
        }
        Ok((folders, others))
    }
}

/// The folders on the way to `path`, outermost first.
pub(crate) fn folders_above(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// Whether some file system would take `name` for `.git`.
pub(crate) fn is_git(name: &str) -> bool {
    let is_ignored = |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    name.replace(is_ignored, "").split('\\').any(|part| {
        let part = part.split(':').next().unwrap_or(part).trim_end_matches(['.', ' ']);
        part.eq_ignore_ascii_case(".git") || part.eq_ignore_ascii_case("git~1")
    })
}
