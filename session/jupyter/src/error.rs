use std::process::ExitStatus;
use std::sync::Arc;
use std::{fmt, io};

use tenure::{GuestError, Reason, SpawnError};

/// Why an IPython guest did not start, did not end cleanly, or did not finish a cell.
///
/// A `stderr` is the end of what the guest wrote there. It is the guest's own text.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum IPythonError {
    /// Its process did not start, or left something behind.
    #[error(transparent)]
    Guest(Arc<GuestError>),
    /// Python started, but ipykernel did not.
    #[error(
        "the IPython guest did not start: {problem}. Use a Python that has ipykernel, such as a \
         virtual environment after `pip install ipykernel`{}",
        Stderr(stderr)
    )]
    #[non_exhaustive]
    Start {
        /// What the host saw.
        problem: String,
        /// The end of its standard error.
        stderr: String,
    },
    /// The guest exited by itself.
    #[error("the IPython guest ended ({status}), and its variables are lost{}", Stderr(stderr))]
    #[non_exhaustive]
    Exited {
        /// How its process ended.
        status: ExitStatus,
        /// The end of its standard error.
        stderr: String,
    },
    /// The host stopped the guest.
    #[error("the IPython guest was stopped ({0})")]
    Revoked(Reason),
    /// The cell never reached the guest, so none of it ran.
    #[error("the cell was not run: {0}")]
    Unsent(String),
}

impl IPythonError {
    /// The task that serves the guest was dropped, which only a runtime that stops does.
    pub(crate) fn abandoned() -> Self {
        Self::Revoked(Reason::Shutdown)
    }
}

impl From<GuestError> for IPythonError {
    fn from(error: GuestError) -> Self {
        Self::Guest(Arc::new(error))
    }
}

pub(crate) fn cannot_prepare(error: io::Error) -> GuestError {
    SpawnError::from(error).into()
}

struct Stderr<'a>(&'a str);

impl fmt::Display for Stderr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.trim() {
            "" => Ok(()),
            text => write!(f, ". Its standard error ends:\n{text}"),
        }
    }
}
