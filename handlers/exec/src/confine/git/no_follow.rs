//! Reading and changing files that a running command may swap for links or FIFOs. No link is
//! followed, and nothing is waited for.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Dir, Mode, OFlags, chmod, fstat, openat, renameat};
use tenure_support::disk::{self, Missing};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Needs no permission on the folder itself.
fn open(folder: &Path) -> Option<OwnedFd> {
    disk::descend(CWD, folder, Missing::Fail).ok()
}

pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let (file, _) = disk::open_file(open(path.parent()?)?, path.file_name()?).ok()?;
    file.metadata().ok().filter(|it| it.is_file() && it.len() < MAX_FILE_BYTES)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn create(path: &Path, contents: &[u8]) -> Option<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = openat(open(path.parent()?)?, path.file_name()?, flags, Mode::from(0o666));
    File::from(file.ok()?).write_all(contents).ok()
}

pub(super) fn names_in(folder: &Path) -> Option<Vec<Vec<u8>>> {
    let entries =
        Dir::new(disk::open_dir(open(folder.parent()?)?, folder.file_name()?).ok()?).ok()?;
    let names = entries.map(|entry| Some(entry.ok()?.file_name().to_bytes().to_vec()));
    names.filter(|name| !matches!(name.as_deref(), Some(b"." | b".."))).collect()
}

/// Opens a folder, and gives its owner back the permissions that a command may have taken away.
pub(super) fn unlock(folder: &Path) -> Option<OwnedFd> {
    let folder = open(folder)?;
    add_mode(&folder, Mode::RWXU);
    Some(folder)
}

/// Lets its owner search a folder, and says whether that changed anything.
pub(in crate::confine) fn reveal(folder: &Path) -> bool {
    open(folder).is_some_and(|it| add_mode(&it, Mode::RUSR | Mode::XUSR))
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
    let is_free = |name: &OsString| disk::stat_in(&folder, name).is_err();
    renameat(&folder, name, &folder, (0..).map(new_name).find(is_free)?).ok()
}
