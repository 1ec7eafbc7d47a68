//! Building a tree's file system.
//!
//! No link is followed, in a source or in a target: a running command may have planted it.

use std::ffi::CStr;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{
    CWD, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags, fstat, fstatvfs, mkdirat,
    mknodat, openat2, symlinkat,
};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
    fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount,
    open_tree, unmount,
};
use rustix::process::{chdir, fchdir, pivot_root};

use crate::error::last_errno;
use crate::plan::{Action, Step};

/// Where the shared tmpfs is mounted, outside the trees. It exists everywhere, and nothing in it is
/// ever granted.
pub(crate) const STAGE: &CStr = c"/dev/pts";
pub(crate) const SHARED_TMP: &CStr = c"/dev/pts/tmp";
pub(crate) const SHARED_SHM: &CStr = c"/dev/pts/shm";
/// What the shared tmpfs hides, from which a tree is shown its own terminal.
pub(crate) const HOST_TERMINALS: &CStr = c"/dev/pts/terminals";
/// Where each reaper builds its tree's file system.
pub(crate) const NEW_ROOT: &CStr = c"/dev/pts/root";

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

/// Builds the file system, and makes it the root of this process.
pub(crate) fn build(steps: &[Step]) -> Result<()> {
    attach(tmpfs(c"755", c"16m")?, open(CWD, NEW_ROOT)?)?;
    let mut root = open(CWD, NEW_ROOT)?;
    for Step { path, action } in steps {
        apply(root.as_fd(), path, action)?;
        if path.as_c_str() == c"." {
            root = open(CWD, NEW_ROOT)?;
        }
    }
    // The old root ends up on top of the new one, from where it is taken off.
    fchdir(&root)?;
    pivot_root(c".", c".")?;
    unmount(c".", UnmountFlags::DETACH)?;
    chdir(c"/")
}

/// Covers or freezes a file while the tree runs, unless that has been done.
pub(crate) fn withhold(path: &CStr, action: &Action) -> Result<()> {
    let root = open(CWD, c"/")?;
    if let Ok(target) = open(&root, path) {
        let is_frozen = fstatvfs(&target)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        let is_covered =
            kind(&target)? == FileType::CharacterDevice || fstat(&target)?.st_mode & 0o777 == 0o111;
        if is_frozen && (*action == Action::Freeze || is_covered) {
            return Ok(());
        }
    }
    apply(root.as_fd(), path, action)
}

fn apply(root: BorrowedFd<'_>, path: &CStr, action: &Action) -> Result<()> {
    match action {
        Action::MakeFolder => make(root, path, |at, name| mkdirat(at, name, Mode::from(0o755))),
        Action::MakeFile => {
            make(root, path, |at, name| mknodat(at, name, FileType::RegularFile, Mode::empty(), 0))
        }
        Action::MakeLink(text) => make(root, path, |at, name| symlinkat(text.as_c_str(), at, name)),
        Action::Bind { source, is_writable } => {
            // What has gone since the host looked is simply not granted.
            let source =
                if_present(open(CWD, source))?.filter(|it| kind(it) != Ok(FileType::Symlink));
            let (Some(source), Some(target)) = (source, if_present(open(root, path))?) else {
                return Ok(());
            };
            let flags = if *is_writable { MountAttrFlags::empty() } else { READ_ONLY };
            attach(copy(source, flags)?, target)
        }
        Action::Cover | Action::Freeze => {
            let target = match open(root, path) {
                // The tree could give the folder in the way its permissions back.
                Err(Errno::ACCESS) if path.to_bytes().contains(&b'/') => {
                    return withhold_folder_of(root, path, action);
                }
                Err(Errno::ACCESS) => return Err(Errno::ACCESS),
                opened => if_present(opened)?,
            };
            let Some(target) = target else { return Ok(()) };
            let mount = match (action, kind(&target)?) {
                (Action::Freeze, _) | (_, FileType::Symlink) => copy(&target, READ_ONLY)?,
                (_, FileType::Directory) => {
                    new(c"tmpfs", &[(c"mode", c"111")], READ_ONLY | NO_DEVICES)?
                }
                // A device cannot be opened on such a mount. Unlike an unreadable file, it is
                // passed over by the many tools that load `.env` if it is a regular file.
                _ => copy(open(CWD, c"/dev/null")?, READ_ONLY | NO_DEVICES)?,
            };
            attach(mount, target)
        }
        Action::Tmpfs { mode, size } => attach(tmpfs(mode, size)?, open(root, path)?),
        Action::Seal => set_flags(open(root, path)?, READ_ONLY, 0),
        Action::Proc => attach(proc()?, open(root, path)?),
        Action::Terminals => {
            let options = [(c"ptmxmode", c"0666"), (c"mode", c"0620"), (c"max", c"256")];
            attach(new(c"devpts", &options, MountAttrFlags::empty())?, open(root, path)?)
        }
    }
}

fn withhold_folder_of(root: BorrowedFd<'_>, path: &CStr, action: &Action) -> Result<()> {
    let mut buffer = [0; 4096];
    let mut length = parent(path, &mut buffer)?.count_bytes();
    loop {
        let folder = CStr::from_bytes_until_nul(&buffer).map_err(|_| Errno::NAMETOOLONG)?;
        if !matches!(open(root, folder), Err(Errno::ACCESS)) {
            return apply(root, folder, action);
        }
        length = buffer[..length].iter().rposition(|byte| *byte == b'/').ok_or(Errno::ACCESS)?;
        buffer[length] = 0;
    }
}

/// Root could write the kernel's settings in a writable one. The reaper is hidden, as it may be a
/// fork of the host with the host's command line.
pub(crate) fn proc() -> Result<OwnedFd> {
    let flags = READ_ONLY | NO_DEVICES | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    new(c"proc", &[(c"hidepid", c"ptraceable")], flags)
}

pub(crate) fn tmpfs(mode: &CStr, size: &CStr) -> Result<OwnedFd> {
    // An empty file takes a KiB of the kernel's memory, but none of the size.
    let bytes = size.to_str().ok().and_then(|size| size.parse::<u64>().ok());
    let mut files = [0; 24];
    let _ = write!(
        files.as_mut_slice(),
        "{}",
        bytes.map_or(1 << 20, |it| (it >> 10).clamp(1 << 10, 1 << 22))
    );
    let files = CStr::from_bytes_until_nul(&files).map_err(|_| Errno::INVAL)?;
    new(c"tmpfs", &[(c"mode", mode), (c"size", size), (c"nr_inodes", files)], NO_DEVICES)
}

/// A layer over the working folder, whose path could be too long for an option or hold a colon.
pub(crate) fn overlay(upper: &CStr, work: &CStr) -> Result<OwnedFd> {
    let options =
        [(c"lowerdir", c"."), (c"upperdir", upper), (c"workdir", work), (c"userxattr", c"")];
    new(c"overlay", &options, NO_DEVICES)
}

/// An option with an empty value is a flag.
fn new(kind: &CStr, options: &[(&CStr, &CStr)], flags: MountAttrFlags) -> Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [(c"source", kind)].iter().chain(options) {
        match value.is_empty() {
            true => fsconfig_set_flag(&context, *key)?,
            false => fsconfig_set_string(&context, *key, *value)?,
        }
    }
    fsconfig_create(&context)?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags | MountAttrFlags::MOUNT_ATTR_NOSUID)
}

/// A new mount of `source` and the mounts beneath it, which the host's later mounts do not reach.
pub(crate) fn copy(source: impl AsFd, flags: MountAttrFlags) -> Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = open_tree(source, c"", how)?;
    set_flags(&mount, flags, libc::AT_RECURSIVE)?;
    Ok(mount)
}

fn set_flags(mount: impl AsFd, flags: MountAttrFlags, depth: i32) -> Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let (fd, how) = (mount.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | depth);
    // SAFETY: The kernel only reads the string and `attributes`, whose size it is given.
    let result = unsafe {
        let size = size_of_val(&attributes);
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), how, &raw const attributes, size)
    };
    if result == 0 { Ok(()) } else { Err(last_errno()) }
}

pub(crate) fn attach(mount: OwnedFd, target: OwnedFd) -> Result<()> {
    let by_fds = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, c"", target, c"", by_fds)
}

/// Of a link, it opens the link itself.
pub(crate) fn open(folder: impl AsFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Another command of the scope may have made it in the shared `/tmp` already.
fn make(
    root: BorrowedFd<'_>,
    path: &CStr,
    create: impl Fn(OwnedFd, &CStr) -> Result<()>,
) -> Result<()> {
    let start = path.to_bytes().iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    match create(open(root, parent(path, &mut [0; 4096])?)?, &path[start..]) {
        Err(Errno::EXIST) => Ok(()),
        made => made,
    }
}

fn parent<'a>(path: &CStr, buffer: &'a mut [u8]) -> Result<&'a CStr> {
    let bytes = path.to_bytes();
    let Some(slash) = bytes.iter().rposition(|byte| *byte == b'/') else { return Ok(c".") };
    buffer.get_mut(..slash).ok_or(Errno::NAMETOOLONG)?.copy_from_slice(&bytes[..slash]);
    CStr::from_bytes_until_nul(buffer).map_err(|_| Errno::NAMETOOLONG)
}

fn kind(file: impl AsFd) -> Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode))
}

fn if_present(opened: Result<OwnedFd>) -> Result<Option<OwnedFd>> {
    match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
        opened => opened.map(Some),
    }
}
