//! Removing a folder without allocating, whatever its depth and modes, and never through a link.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, RawDir, SeekFrom, chmodat, fchmod, openat, renameat, seek, unlinkat,
};
use rustix::io::Errno;

/// Deeper folders are moved to the top, which bounds the stack and the open descriptors.
const MAX_DEPTH: usize = 16;

pub(super) fn folder(path: &CStr) {
    if !is_full_after_rmdir(CWD, path) {
        return;
    }
    contents(path);
    let _ = unlinkat(CWD, path, AtFlags::REMOVEDIR);
}

/// Empties a folder, and says whether that worked.
pub(super) fn contents(path: &CStr) -> bool {
    let Some(top) = enter(CWD, path) else { return false };
    let mut removal = Removal { top: top.as_fd(), moved: 0, progressed: true, met_any: true };
    while std::mem::take(&mut removal.progressed) {
        removal.met_any = false;
        let _ = seek(&top, SeekFrom::Start(0));
        removal.empty(top.as_fd(), 0);
    }
    !removal.met_any
}

struct Removal<'a> {
    top: BorrowedFd<'a>,
    moved: u64,
    /// Whether this pass has changed anything, so that another may get further.
    progressed: bool,
    met_any: bool,
}

impl Removal<'_> {
    fn empty(&mut self, folder: BorrowedFd<'_>, depth: usize) {
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let mut entries = RawDir::new(folder, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            let name = entry.file_name();
            if name != c"." && name != c".." {
                self.met_any = true;
                self.progressed |= self.remove(folder, name, depth);
            }
        }
    }

    fn remove(&mut self, folder: BorrowedFd<'_>, name: &CStr, depth: usize) -> bool {
        match unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            result => return result.is_ok(),
        }
        // A mount point fails in another way, and so is never entered.
        match unlinkat(folder, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => {}
            result => return result.is_ok(),
        }
        let Some(inner) = enter(folder, name) else { return false };
        if depth == MAX_DEPTH {
            return self.move_to_top(folder, name);
        }
        self.empty(inner.as_fd(), depth + 1);
        unlinkat(folder, name, AtFlags::REMOVEDIR).is_ok()
    }

    fn move_to_top(&mut self, folder: BorrowedFd<'_>, name: &CStr) -> bool {
        self.moved += 1;
        let mut new_name = [0; 32];
        let _ = write!(new_name.as_mut_slice(), ".deep-{}", self.moved);
        CStr::from_bytes_until_nul(&new_name)
            .is_ok_and(|new_name| renameat(folder, name, self.top, new_name).is_ok())
    }
}

fn is_full_after_rmdir(parent: BorrowedFd<'_>, name: &CStr) -> bool {
    matches!(unlinkat(parent, name, AtFlags::REMOVEDIR), Err(Errno::NOTEMPTY | Errno::EXIST))
}

/// Opens a folder, and makes it one that its owner can list and change.
fn enter(parent: BorrowedFd<'_>, name: &CStr) -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || openat(parent, name, flags, Mode::empty());
    let folder = match open() {
        Err(Errno::ACCESS) => {
            chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and_then(|()| open())
        }
        opened => opened,
    };
    folder.ok().inspect(|folder| _ = fchmod(folder, Mode::RWXU))
}
