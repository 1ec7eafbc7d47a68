use std::ffi::OsString;
use std::time::Duration;

use tenure::runtime::Transcript;
use tenure::{Door, Guest};

/// The bounds of an IPython guest. Start from [`IPythonLimits::default`] and change what you need.
///
/// The size of a message and the bytes held for requests are bounded by the door's
/// [`DoorLimits`](tenure::DoorLimits).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IPythonLimits {
    /// How long ipykernel may take to answer after Python has started. Default: 60 seconds.
    pub start_timeout: Duration,
    /// The most unread output that a cell holds; more is dropped and counted. Default: 16 MiB.
    /// Output from between cells comes with the next cell, and takes at most half of this.
    pub max_output_bytes: usize,
    /// The most cells that wait for their turn. Default: 1,024.
    pub max_queued_cells: usize,
}

impl Default for IPythonLimits {
    fn default() -> Self {
        Self {
            start_timeout: Duration::from_secs(60),
            max_output_bytes: 16 << 20,
            max_queued_cells: 1024,
        }
    }
}

pub(crate) struct Settings {
    pub(crate) door: Door,
    pub(crate) python: OsString,
    pub(crate) limits: IPythonLimits,
    /// Takes the output and the errors, in place of the cells, until the door's scope has closed.
    pub(crate) transcript: Option<Transcript>,
    pub(crate) adjust: Box<dyn Fn(Guest) -> Guest + Send + Sync>,
}
