use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use rustix::io::Errno;

/// Why a command did not start. Nothing of it is left running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// There is no such program.
    #[error("{program:?} was not found; install it, or check its name and the host's PATH")]
    #[non_exhaustive]
    NotFound {
        /// The program as it was named.
        program: OsString,
    },
    /// The program exists, but its interpreter or loader does not.
    #[error(
        "{program:?} needs an interpreter that was not found, or that a sandbox hides; check its `#!` \
         line, which must not end in CR LF"
    )]
    #[non_exhaustive]
    NoInterpreter {
        /// The program as it was named.
        program: OsString,
    },
    /// The program exists, but the system would not run it.
    #[error(
        "{program:?} cannot be run: {cause}; check its mode and its `#!` line, which must not \
         follow a byte-order mark"
    )]
    #[non_exhaustive]
    NotExecutable {
        /// The program as it was named.
        program: OsString,
        /// What the system said.
        cause: io::Error,
    },
    /// The working folder cannot be entered.
    #[error("cannot enter the working folder {path:?}: {cause}")]
    #[non_exhaustive]
    WorkingDir {
        /// The folder, or `.` if it was given as a descriptor.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// No process can be given these arguments, variables or descriptors.
    #[error("{0}")]
    Invalid(String),
    /// The sandbox cannot be enforced, so the command was not run.
    #[error("the sandbox cannot be enforced: {0}")]
    Sandbox(String),
    /// The host, or the system, has as many open files as it may.
    #[error("too many files are open to start a process; end some commands, or raise `ulimit -n`")]
    OutOfDescriptors,
    /// The system is out of processes or memory, or failed in some other way.
    #[error("cannot start a process: {0}")]
    System(io::Error),
}

impl SpawnError {
    /// The status that a shell would give: 127 for a program that was not found, 126 for one that
    /// cannot be run, and 125 when the fault is not the program's.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound { .. } | Self::NoInterpreter { .. } => 127,
            Self::NotExecutable { .. } => 126,
            _ => 125,
        }
    }
}

impl From<io::Error> for SpawnError {
    fn from(cause: io::Error) -> Self {
        if is_out_of_descriptors(&cause) { Self::OutOfDescriptors } else { Self::System(cause) }
    }
}

/// The error of the last call into the C library. Neither allocates nor locks.
pub(crate) fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}

pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
