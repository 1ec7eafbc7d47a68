use std::ffi::{CString, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{self, Path, PathBuf};
use std::{env, io};

/// A folder that only its user can enter, and that lasts as long as one process tree.
///
/// Once it is given to [`Command::temp_dir`](crate::Command::temp_dir), the reaper removes it when
/// the tree has ended, even if the host was killed. Until then, dropping it removes it.
#[derive(Debug)]
pub struct TempDir {
    path: PathBuf,
    is_handed_over: bool,
}

impl TempDir {
    /// Makes an empty folder in the host's temporary folder.
    pub fn new() -> io::Result<Self> {
        let parent = path::absolute(env::temp_dir())?;
        let template = parent.join("tenure-XXXXXX").into_os_string().into_vec();
        let mut name = CString::new(template)?.into_bytes_with_nul();
        // SAFETY: `name` is a NUL-terminated buffer, which the call edits in place.
        if unsafe { libc::mkdtemp(name.as_mut_ptr().cast()) }.is_null() {
            let cause = io::Error::last_os_error();
            let message = format!("cannot make a folder in {parent:?}: {cause}; set TMPDIR");
            return Err(io::Error::new(cause.kind(), message));
        }
        name.pop();
        Ok(Self { path: OsStr::from_bytes(&name).into(), is_handed_over: false })
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves the removal to a reaper. Once that is done, the name may be someone else's.
    pub(crate) fn hand_over(mut self) -> PathBuf {
        self.is_handed_over = true;
        std::mem::take(&mut self.path)
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        if !self.is_handed_over {
            let _ = std::fs::remove_dir_all(&self.path);
        }
    }
}
