//! Opening resolved paths. Nothing here follows a link: a resolved path has none, so one that turns
//! up was put there after the path was judged.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{self, Errno};
use rustix::path::Arg;
use tenure_kernel::Error;

use crate::Root;
use crate::fault::{self, At};
use crate::resolve::split;

const ALWAYS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);

/// Enough to reach what a folder holds, which needs no right to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

pub(crate) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(crate) fn size(stat: &Stat) -> u64 {
    stat.st_size.try_into().unwrap_or(0)
}

pub(crate) fn stat_in(folder: impl AsFd, name: impl Arg) -> io::Result<Stat> {
    rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
}

/// Opens the folder `name`, to list it.
pub(crate) fn folder_in(folder: impl AsFd, name: impl Arg) -> io::Result<OwnedFd> {
    rustix::fs::openat(folder, name, ALWAYS | OFlags::DIRECTORY, Mode::empty())
}

/// Opens `name` to read it. It never waits, even if a FIFO has taken the file's place.
pub(crate) fn file_in(folder: impl AsFd, name: impl Arg) -> io::Result<(File, Stat)> {
    let flags = ALWAYS | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
    let stat = rustix::fs::fstat(&file)?;
    Ok((file.into(), stat))
}

/// What to do about a folder on the way that does not exist.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    Fail,
    Create,
}

/// Opens the folder at the resolved `path`, to reach what it holds.
pub(crate) fn descend(root: &Root, path: &str, missing: Missing) -> io::Result<OwnedFd> {
    let mut folder: Option<OwnedFd> = None;
    for name in path.split('/') {
        let parent = folder.as_ref().map_or(root.dir().as_fd(), AsFd::as_fd);
        let flags = ALWAYS | OFlags::DIRECTORY | PASS_THROUGH;
        let open = || rustix::fs::openat(parent, name, flags, Mode::empty());
        folder = Some(match open() {
            Err(Errno::NOENT) if missing == Missing::Create => {
                match rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => open()?,
                    Err(errno) => return Err(errno),
                }
            }
            opened => opened?,
        });
    }
    folder.ok_or(Errno::NOENT)
}

/// Something that exists in the root and is not one of the host's own files.
pub(crate) struct Found<'a> {
    pub(crate) path: &'a str,
    pub(crate) folder: OwnedFd,
    pub(crate) name: &'a str,
    pub(crate) stat: Stat,
}

impl<'a> Found<'a> {
    pub(crate) fn at(root: &Root, path: &'a str) -> Result<Self, Error> {
        let (folder, name) = split(path);
        let folder = descend(root, folder, Missing::Fail).at(path)?;
        let stat = stat_in(&folder, name).at(path)?;
        if root.protected().is_linked_to(&stat) {
            return Err(fault::protected(path));
        }
        Ok(Self { path, folder, name, stat })
    }

    /// Opens it, if it is a regular file. Merely opening a device or a FIFO can change things.
    pub(crate) fn open_file(&self) -> Result<(File, Stat), Error> {
        ensure_regular(self.path, &self.stat)?;
        let (file, stat) = file_in(&self.folder, self.name).at(self.path)?;
        ensure_regular(self.path, &stat)?;
        Ok((file, stat))
    }
}

pub(crate) fn ensure_regular(path: &str, stat: &Stat) -> Result<(), Error> {
    match kind(stat) {
        FileType::RegularFile => Ok(()),
        other => Err(fault::not_a_file(path, other)),
    }
}
