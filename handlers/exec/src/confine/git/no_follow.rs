//! Reading and changing files that a running command may swap for links or FIFOs. No link is
//! followed, and nothing is waited for.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, chmod, fstat, renameat, statat};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Opens a folder without any permission on it.
#[cfg(target_os = "linux")]
const FOR_NAMING: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const FOR_NAMING: OFlags = OFlags::RDONLY;

#[cfg(target_os = "linux")]
fn open(path: &Path, flags: OFlags) -> Option<OwnedFd> {
    use rustix::fs::{CWD, ResolveFlags, openat2};

    let mode = if flags.contains(OFlags::CREATE) { Mode::from(0o666) } else { Mode::empty() };
    openat2(CWD, path, flags | OFlags::CLOEXEC, mode, ResolveFlags::NO_SYMLINKS).ok()
}

/// No command is confined here, so there is nothing to clean up after.
#[cfg(not(target_os = "linux"))]
fn open(_: &Path, _: OFlags) -> Option<OwnedFd> {
    None
}

pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let file = File::from(open(path, OFlags::RDONLY | OFlags::NONBLOCK)?);
    file.metadata().ok().filter(|it| it.is_file() && it.len() < MAX_FILE_BYTES)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn create(path: &Path, contents: &[u8]) -> Option<()> {
    File::from(open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?).write_all(contents).ok()
}

pub(super) fn names_in(folder: &Path) -> Option<Vec<Vec<u8>>> {
    let entries = Dir::new(open(folder, OFlags::DIRECTORY)?).ok()?;
    let names = entries.map(|entry| Some(entry.ok()?.file_name().to_bytes().to_vec()));
    names.filter(|name| !matches!(name.as_deref(), Some(b"." | b".."))).collect()
}

/// Opens a folder, and gives its owner back the permissions that a command may have taken away.
pub(super) fn unlock(folder: &Path) -> Option<OwnedFd> {
    let folder = open(folder, FOR_NAMING | OFlags::DIRECTORY)?;
    add_mode(&folder, Mode::RWXU);
    Some(folder)
}

/// Lets its owner search a folder, and says whether that changed anything.
pub(in crate::confine) fn reveal(folder: &Path) -> bool {
    open(folder, FOR_NAMING | OFlags::DIRECTORY)
        .is_some_and(|it| add_mode(&it, Mode::RUSR | Mode::XUSR))
}

fn add_mode(folder: &OwnedFd, wanted: Mode) -> bool {
    let mode = fstat(folder).map_or(wanted, |it| Mode::from_raw_mode(it.st_mode));
    !mode.contains(wanted)
        && chmod(format!("/proc/self/fd/{}", folder.as_raw_fd()), mode | wanted).is_ok()
}

/// Renames `path` to `NAME.refused`, or to a numbered name if that is taken.
pub(super) fn set_aside(path: &Path) -> Option<()> {
    let (folder, name) = (unlock(path.parent()?)?, path.file_name()?);
    let new_name = |number: u32| {
        let mut new_name = name.to_owned();
        new_name.push(if number == 0 { ".refused".into() } else { format!(".refused-{number}") });
        new_name
    };
    let is_free = |name: &OsString| statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_err();
    renameat(&folder, name, &folder, (0..).map(new_name).find(is_free)?).ok()
}
