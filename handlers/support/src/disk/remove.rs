use std::ffi::CString;
use std::os::fd::OwnedFd;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use super::{open_dir, random_name, stat_in};

/// Removes `name` and all that is in it, whatever the modes. It need not exist.
///
/// Nested directories are moved up to the top instead of entered, so that no depth can use up the
/// stack or the descriptors.
pub fn remove_tree(parent: &OwnedFd, name: impl Arg + Copy) -> Result<()> {
    if !unlink_or_unlock(parent, name)? {
        return Ok(());
    }
    let top = open_dir(parent, name)?;
    let (mut pending, mut moved) = (remove_files(&top)?, 0_u64);
    // No earlier attempt that was cut short has used these names.
    let prefix = random_name();
    while let Some(name) = pending.pop() {
        let folder = open_dir(&top, &name)?;
        for nested in remove_files(&folder)? {
            moved += 1;
            let fresh = CString::new(format!("{prefix}.{moved}")).map_err(|_| Errno::INVAL)?;
            fs::renameat(&folder, &nested, &top, &fresh)?;
            pending.push(fresh);
        }
        fs::unlinkat(&top, &name, AtFlags::REMOVEDIR)?;
    }
    fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

/// Removes all but the folders in `folder`, and lists those.
fn remove_files(folder: &OwnedFd) -> Result<Vec<CString>> {
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") && unlink_or_unlock(folder, name.as_c_str())? {
            folders.push(name);
        }
    }
    Ok(folders)
}

/// Removes a file or a link. A folder gets back the rights that its removal needs, and gives `true`.
fn unlink_or_unlock(parent: &OwnedFd, name: impl Arg + Copy) -> Result<bool> {
    let mode = match stat_in(parent, name) {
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
