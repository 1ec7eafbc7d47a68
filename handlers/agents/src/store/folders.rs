//! Each agent's folder, beneath its parent's: `folders/ROOT/CHILD/GRANDCHILD`.
//!
//! A path is made of ids alone, and is walked by descriptor without following a link. A guest may
//! write only `files` in its folder, so it cannot swap a folder that another guest is about to get.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

use crate::{Id, lock};

const FILES: &str = "files";

/// Where one agent's folder is.
pub(crate) struct Folder {
    /// Its root, its other ancestors, and itself.
    lineage: Vec<Id>,
    removal: Mutex<()>,
}

impl Folder {
    pub(crate) fn top(root: &Id) -> Self {
        Self { lineage: vec![root.clone()], removal: Mutex::default() }
    }

    pub(crate) fn child(&self, id: &Id) -> Self {
        let lineage = self.lineage.iter().chain([id]).cloned().collect();
        Self { lineage, removal: Mutex::default() }
    }

    /// 1 for a root's child.
    pub(crate) fn level(&self) -> usize {
        self.lineage.len() - 1
    }
}

/// The folder that holds all the others. Calls that touch the disk block.
pub(crate) struct Folders {
    path: PathBuf,
    base: OwnedFd,
}

impl Folders {
    pub(super) fn open(home: &Path) -> io::Result<Self> {
        let path = home.join("folders");
        Ok(Self { base: make_and_enter(CWD, path.as_path())?, path })
    }

    pub(crate) fn path(&self, folder: &Folder) -> PathBuf {
        let mut path = self.path.clone();
        path.extend(folder.lineage.iter().map(|id| &**id));
        path
    }

    /// Makes the folder, and gives the path of the part that its guest may write.
    pub(crate) fn create(&self, folder: &Folder) -> io::Result<PathBuf> {
        let mut names = folder.lineage.iter().map(|id| &**id).chain([FILES]);
        names.try_fold(self.base.try_clone()?, make_and_enter)?;
        Ok(self.path(folder).join(FILES))
    }

    pub(crate) fn remove(&self, folder: &Folder) -> io::Result<()> {
        let _alone = lock(&folder.removal);
        let Some((name, above)) = folder.lineage.split_last() else { return Ok(()) };
        let parent = above.iter().try_fold(self.base.try_clone()?, |at, id| enter(at, &**id));
        match parent {
            // A link in place of an ancestor leads to nothing of ours.
            Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR) => Ok(()),
            parent => Ok(remove_tree(&parent?, &CString::new(&**name)?)?),
        }
    }

    pub(super) fn remove_top_if_empty(&self, folder: &Folder) {
        if let Some(root) = folder.lineage.first() {
            let _still_in_use = fs::unlinkat(&self.base, &**root, AtFlags::REMOVEDIR);
        }
    }
}

fn enter(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(parent, name, flags, Mode::empty())
}

fn make_and_enter(parent: impl AsFd, name: impl Arg + Copy) -> Result<OwnedFd, Errno> {
    match fs::mkdirat(&parent, name, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => enter(parent, name),
        Err(error) => Err(error),
    }
}

/// Moves nested folders up to the top instead of descending, so that no depth that a guest has
/// built can use up the stack or the descriptors.
fn remove_tree(parent: &OwnedFd, name: &CStr) -> Result<(), Errno> {
    if !unlink_or_unlock(parent, name)? {
        return Ok(());
    }
    let top = enter(parent, name)?;
    let (mut pending, mut moved) = (remove_files(&top)?, 0_u64);
    // No earlier attempt that was cut short has used these names.
    let prefix = getrandom::u64().map_err(|_| Errno::IO)?;
    while let Some(name) = pending.pop() {
        let folder = enter(&top, &name)?;
        for nested in remove_files(&folder)? {
            moved += 1;
            let fresh = CString::new(format!("{prefix:x}.{moved}")).map_err(|_| Errno::INVAL)?;
            fs::renameat(&folder, &nested, &top, &fresh)?;
            pending.push(fresh);
        }
        fs::unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

/// Removes all but the folders in `folder`, and lists those.
fn remove_files(folder: &OwnedFd) -> Result<Vec<CString>, Errno> {
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") && unlink_or_unlock(folder, &name)? {
            folders.push(name);
        }
    }
    Ok(folders)
}

/// Removes a file or a link. A folder gets back the rights that its removal needs, and gives `true`.
fn unlink_or_unlock(parent: &OwnedFd, name: &CStr) -> Result<bool, Errno> {
    let mode = match fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(false),
        stat => stat?.st_mode,
    };
    if FileType::from_raw_mode(mode) != FileType::Directory {
        return fs::unlinkat(parent, name, AtFlags::empty()).map(|()| false);
    }
    if !Mode::from_raw_mode(mode).contains(Mode::RWXU) {
        fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    }
    Ok(true)
}
