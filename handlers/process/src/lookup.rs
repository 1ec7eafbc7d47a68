use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::SpawnError;

/// The file that [`Command::new`](crate::Command::new) would run for `program`.
///
/// A name with a slash is returned as it is. Any other is looked up on the host's `PATH`, never
/// on the command's. Relative entries of `PATH` are skipped, so that a file in the working folder
/// cannot stand in for `git`.
pub fn find_program(program: impl AsRef<OsStr>) -> Result<PathBuf, SpawnError> {
    let program = program.as_ref();
    if program.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }
    let mut error = SpawnError::NotFound { program: program.into() };
    for file in candidates(program) {
        match access(&file, Access::EXEC_OK) {
            Ok(()) => return Ok(file),
            Err(errno) => {
                error = SpawnError::NotExecutable { program: program.into(), cause: errno.into() };
            }
        }
    }
    Err(error)
}

/// Every file of this name on the host's `PATH`, in order.
pub(crate) fn candidates(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let files: Vec<_> = env::split_paths(&path).map(|folder| folder.join(name)).collect();
    files.into_iter().filter(|file| Path::is_absolute(file) && file.is_file())
}
