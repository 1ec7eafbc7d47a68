//! Where a caller's paths lead, as the kernel would follow them for that process.

use std::ffi::{OsStr, OsString};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, fstat, open, openat, openat2, readlinkat, stat,
    statat,
};
use rustix::io::Errno;

use super::call::Name;
use super::caller::{Caller, PIN, link_text, proc_path};

const MAX_LINKS: usize = 40;
/// What `/proc` adds to the path of a file whose name is gone.
const DELETED: &[u8] = b" (deleted)";

/// An entry of an open folder, which may or may not exist.
pub(super) struct DirEntry {
    pub(super) folder: OwnedFd,
    pub(super) name: OsString,
    /// Its real path, as the tree sees it.
    pub(super) path: PathBuf,
    pub(super) kind: Option<FileType>,
    /// The caller's path ended in a slash.
    pub(super) wants_folder: bool,
}

impl DirEntry {
    pub(super) fn is_folder(&self) -> bool {
        self.kind == Some(FileType::Directory)
    }

    /// The entry itself, even if it is a link.
    pub(super) fn pin(&self) -> Result<OwnedFd, Errno> {
        openat(&self.folder, &self.name, PIN | OFlags::NOFOLLOW, Mode::empty())
    }
}

/// Why a path leads to no [`DirEntry`].
pub(super) enum Unresolved {
    /// The kernel would fail too. With the path as far as links had been followed, if it could be
    /// read.
    Failed { errno: Errno, path: Option<PathBuf> },
    /// It is one of the kernel's own files, which are not for the host to open.
    Proc(PathBuf),
    /// It stands for a descriptor whose file has no path here, such as a pipe.
    Descriptor,
}

impl Unresolved {
    pub(super) fn errno(&self) -> Errno {
        if let Self::Failed { errno, .. } = self { *errno } else { Errno::PERM }
    }
}

impl From<Errno> for Unresolved {
    fn from(errno: Errno) -> Self {
        Self::Failed { errno, path: None }
    }
}

impl Caller<'_> {
    /// Where `name` leads. With `follow`, that is past any link at its end.
    pub(super) fn resolve(&self, name: Name, follow: bool) -> Result<DirEntry, Unresolved> {
        self.resolve_text(name.folder, &self.text(name.address)?, follow)
    }

    pub(super) fn resolve_text(
        &self,
        folder: RawFd,
        text: &OsStr,
        follow: bool,
    ) -> Result<DirEntry, Unresolved> {
        let path = match Path::new(text) {
            _ if text.is_empty() => return Err(Errno::NOENT.into()),
            path if path.is_absolute() => path.to_owned(),
            path => self.path_of_folder(folder)?.join(path),
        };
        let mut names = text.as_bytes().rsplit(|byte| *byte == b'/');
        let is_dot = matches!(names.find(|name| !name.is_empty()), Some(b"." | b"..") | None);
        // Most paths are real as they are spelled.
        let is_direct = !is_dot
            && !path.starts_with("/proc")
            && !path.components().any(|it| it == Component::ParentDir);
        let entry = match is_direct.then(|| self.locate(&path, false)) {
            Some(Ok(entry)) if !follow || entry.kind != Some(FileType::Symlink) => entry,
            Some(Err(errno)) if errno != Errno::LOOP => {
                return Err(Unresolved::Failed { errno, path: Some(path) });
            }
            _ => self.walk(&path, follow || is_dot, is_dot)?,
        };
        let wants_folder = text.as_bytes().ends_with(b"/");
        match entry.kind {
            Some(kind)
                if wants_folder
                    && kind != FileType::Directory
                    && (follow || kind != FileType::Symlink) =>
            {
                Err(Errno::NOTDIR.into())
            }
            _ => Ok(DirEntry { wants_folder, ..entry }),
        }
    }

    /// The file that a call with these `AT_` flags is about, and its path unless it has no name.
    pub(super) fn file(
        &self,
        name: Name,
        flags: u32,
        follow: bool,
    ) -> Result<(OwnedFd, Option<PathBuf>), Unresolved> {
        let text = if name.address == 0 { OsString::new() } else { self.text(name.address)? };
        let is_empty = text.is_empty() && flags & libc::AT_EMPTY_PATH.cast_unsigned() != 0;
        // C libraries act on a descriptor in this way where a call takes only paths.
        let by_proc =
            text.to_str().and_then(|text| text.strip_prefix("/proc/self/fd/")?.parse().ok());
        let Some(fd) = is_empty.then_some(name.folder).or(by_proc.filter(|_| follow)) else {
            let entry = self.resolve_text(name.folder, &text, follow)?;
            let unseen = |errno| Unresolved::Failed { errno, path: Some(entry.path.clone()) };
            return Ok((entry.pin().map_err(unseen)?, Some(entry.path)));
        };
        let file = open(self.link_to(fd), PIN, Mode::empty()).map_err(|_| Errno::BADF)?;
        let (stat, path) = (fstat(&file)?, link_text(proc_path(&file))?);
        if stat.st_nlink == 0 || !path.is_absolute() {
            return Ok((file, None));
        }
        // A descriptor from the host has a path in the host's mounts, where it may mean another
        // file.
        let entry = self.locate(&path, false).map_err(|_| Errno::PERM)?;
        let is_same = |it: &OwnedFd| {
            fstat(it).is_ok_and(|it| (it.st_dev, it.st_ino) == (stat.st_dev, stat.st_ino))
        };
        match (entry.pin().ok().filter(is_same), path.as_os_str().as_bytes().strip_suffix(DELETED))
        {
            (Some(again), _) => Ok((again, Some(path))),
            // It is judged by the name that it was opened by.
            (None, Some(former)) if fstat(&entry.folder)?.st_dev == stat.st_dev => {
                Ok((file, Some(OsStr::from_bytes(former).into())))
            }
            _ => Err(Errno::PERM.into()),
        }
    }

    fn path_of_folder(&self, folder: RawFd) -> Result<PathBuf, Errno> {
        let link = self.link_to(folder);
        let path = link_text(&link)
            .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })?;
        if path.as_os_str().as_bytes().ends_with(DELETED) && stat(link)?.st_nlink == 0 {
            return Err(Errno::NOENT);
        }
        if path.is_absolute() { Ok(path) } else { Err(Errno::NOTDIR) }
    }

    /// Follows an absolute `path` name by name.
    fn walk(&self, path: &Path, follow: bool, is_dot: bool) -> Result<DirEntry, Unresolved> {
        let reversed = |path: &Path| Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut rest, mut real) = (reversed(path), PathBuf::new());
        let (mut links, mut ends_at_descriptor) = (0, false);
        let outcome = loop {
            let Some(name) = rest.pop() else { break self.locate(&real, is_dot) };
            match Path::new(&name).components().next() {
                Some(Component::ParentDir) => _ = real.pop(),
                Some(Component::CurDir) | None => {}
                Some(component) => real.push(component),
            }
            if name == ".." || rest.is_empty() && !follow {
                continue;
            }
            let text = match self.link_at(&real) {
                Ok(text) => text,
                Err(Errno::INVAL) => continue,
                Err(Errno::NOENT) if rest.is_empty() => continue,
                Err(errno) => break Err(errno),
            };
            links += 1;
            if links > MAX_LINKS {
                break Err(Errno::LOOP);
            }
            ends_at_descriptor |= real.starts_with("/proc") && rest.is_empty();
            if real.starts_with("/proc") && !text.is_absolute() {
                return Err(Unresolved::Descriptor);
            }
            real.pop();
            rest.extend(reversed(&text));
        };
        match outcome {
            Ok(DirEntry { kind: None, .. }) | Err(_) if ends_at_descriptor => {
                Err(Unresolved::Descriptor)
            }
            _ if real.starts_with("/proc") => Err(Unresolved::Proc(real)),
            Ok(entry) => Ok(entry),
            Err(errno) => Err(Unresolved::Failed {
                errno,
                path: Some(real.join(PathBuf::from_iter(rest.iter().rev()))),
            }),
        }
    }

    /// The text of the link at `path`, which has no other link in it. In `/proc`, only those count
    /// that lead to a process's files; and `self`, which would be the host, is taken for a folder.
    fn link_at(&self, path: &Path) -> Result<PathBuf, Errno> {
        let relative = path
            .strip_prefix("/")
            .ok()
            .filter(|it| it.iter().next().is_some())
            .ok_or(Errno::INVAL)?;
        if let Ok(in_proc) = relative.strip_prefix("proc") {
            let is_descriptor = in_proc.parent().is_some_and(|it| it.ends_with("fd"));
            if in_proc.iter().count() < 2
                || !is_descriptor && !["cwd", "root"].iter().any(|it| in_proc.ends_with(it))
            {
                return Err(Errno::INVAL);
            }
            if let Ok(own) =
                in_proc.strip_prefix("self").or_else(|_| in_proc.strip_prefix("thread-self"))
            {
                return link_text(self.proc_folder().join(own));
            }
        }
        Ok(OsString::from_vec(readlinkat(self.root()?, relative, Vec::new())?.into_bytes()).into())
    }

    /// Opens the folder of an absolute `path`, or with `is_dot` that very folder. No link is
    /// followed.
    fn locate(&self, path: &Path, is_dot: bool) -> Result<DirEntry, Errno> {
        let (folder, name) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if !is_dot => (folder, name),
            _ => (path, OsStr::new(".")),
        };
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let folder = openat2(self.root()?, folder, PIN | OFlags::DIRECTORY, Mode::empty(), how)?;
        let kind = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Some(FileType::from_raw_mode(stat.st_mode)),
            Err(Errno::NOENT) => None,
            Err(errno) => return Err(errno),
        };
        let path = PathBuf::from_iter(path.components());
        Ok(DirEntry { folder, name: name.into(), path, kind, wants_folder: false })
    }
}
