//! Opening resolved paths. Nothing here follows a link: a resolved path has none, so one that turns
//! up was put there after the path was judged.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{self, Errno};
use rustix::path::Arg;
use tenure_kernel::{Context, Error};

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

/// How many folders deep a search or a removal goes. Each level may hold a descriptor.
pub(crate) const MAX_DEPTH: usize = 128;

/// The names in a folder just opened by [`folder_in`], in order. Revocation cuts it short with an
/// error.
pub(crate) fn entries(cx: &Context, folder: &OwnedFd) -> io::Result<Vec<(CString, FileType)>> {
    let mut entries = Vec::new();
    let mut add = |name: &CStr, listed_as: FileType| {
        let known = match listed_as {
            _ if matches!(name.to_bytes(), b"." | b"..") => None,
            FileType::Unknown => stat_in(folder, name).ok().as_ref().map(kind),
            known => Some(known),
        };
        entries.extend(known.map(|kind| (name.to_owned(), kind)));
        cx.revoked().map_or(Ok(()), |_| Err(Errno::CANCELED))
    };
    #[cfg(target_os = "linux")]
    {
        // Unlike `Dir`, this neither opens the folder again nor starts with a tiny buffer.
        let mut buffer = [std::mem::MaybeUninit::uninit(); 32 << 10];
        let mut listing = rustix::fs::RawDir::new(folder, &mut buffer);
        while let Some(entry) = listing.next().transpose()? {
            add(entry.file_name(), entry.file_type())?;
        }
    }
    #[cfg(not(target_os = "linux"))]
    for entry in rustix::fs::Dir::read_from(folder)? {
        let entry = entry?;
        add(entry.file_name(), entry.file_type())?;
    }
    entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    Ok(entries)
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
    root: &'a Root,
    path: &'a str,
    pub(crate) folder: OwnedFd,
    pub(crate) name: &'a str,
    pub(crate) stat: Stat,
}

impl<'a> Found<'a> {
    pub(crate) fn at(root: &'a Root, path: &'a str) -> Result<Self, Error> {
        let (folder, name) = split(path);
        let folder = descend(root, folder, Missing::Fail).at(path)?;
        let stat = stat_in(&folder, name).at(path)?;
        if root.protected().is_linked_to(&stat) {
            return Err(fault::protected(path));
        }
        Ok(Self { root, path, folder, name, stat })
    }

    /// As [`at`](Self::at), for something that need not exist.
    pub(crate) fn if_any(root: &'a Root, path: &'a str) -> Result<Option<Self>, Error> {
        match Self::at(root, path) {
            Err(error) if error.code() == Some("not_found") => Ok(None),
            found => found.map(Some),
        }
    }

    /// Opens it, if it is a regular file. Merely opening a device or a FIFO can change things.
    pub(crate) fn open_file(&self) -> Result<(File, Stat), Error> {
        ensure_regular(self.path, &self.stat)?;
        let (file, stat) = file_in(&self.folder, self.name).at(self.path)?;
        ensure_regular(self.path, &stat)?;
        if stat.st_ino != self.stat.st_ino && self.root.protected().is_linked_to(&stat) {
            return Err(fault::protected(self.path));
        }
        Ok((file, stat))
    }
}

pub(crate) fn ensure_regular(path: &str, stat: &Stat) -> Result<(), Error> {
    match kind(stat) {
        FileType::RegularFile => Ok(()),
        other => Err(fault::not_a_file(path, other)),
    }
}
