use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A folder that only its user can enter, and that lasts as long as one process tree.
///
/// Once it is given to [`Command::temp_dir`](crate::Command::temp_dir), the reaper removes it when
/// the tree has ended, even if the host was killed. Until then, dropping it removes it.
#[derive(Debug)]
pub struct TempDir(tempfile::TempDir);

impl TempDir {
    /// Makes an empty folder in the host's temporary folder.
    pub fn new() -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("tenure-").permissions(private).tempdir();
        made.map(Self).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot make a folder: {cause}; set TMPDIR"))
        })
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Leaves the removal to a reaper. Once that is done, the name may be someone else's.
    pub(crate) fn hand_over(self) -> PathBuf {
        self.0.keep()
    }
}
