use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use tenure::{Door, Guest};

use crate::IPython;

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

/// Describes an [`IPython`].
#[must_use]
pub struct IPythonBuilder(Settings);

pub(crate) struct Settings {
    pub(crate) door: Door,
    pub(crate) python: OsString,
    pub(crate) limits: IPythonLimits,
    pub(crate) adjust: Box<dyn Fn(Guest) -> Guest + Send + Sync>,
}

impl IPythonBuilder {
    pub(crate) fn new(door: Door) -> Self {
        let (python, limits) = ("python3".into(), IPythonLimits::default());
        Self(Settings { door, python, limits, adjust: Box::new(|guest| guest) })
    }

    /// The interpreter, which must have ipykernel 6.29 or later. Default: `python3`.
    pub fn python(mut self, program: impl Into<OsString>) -> Self {
        self.0.python = program.into();
        self
    }

    /// Adjusts the guest at each start, as to expose a folder, pass on a variable or narrow its
    /// scope. Its standard streams, its folder and its sockets are set afterwards.
    pub fn guest(mut self, adjust: impl Fn(Guest) -> Guest + Send + Sync + 'static) -> Self {
        self.0.adjust = Box::new(adjust);
        self
    }

    /// Replaces the limits.
    pub fn limits(mut self, limits: IPythonLimits) -> Self {
        self.0.limits = limits;
        self
    }

    /// An IPython that has not [started](IPython::start) yet.
    pub fn build(self) -> IPython {
        IPython::new(self.0)
    }
}

impl fmt::Debug for IPythonBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IPythonBuilder").field("python", &self.0.python).finish_non_exhaustive()
    }
}
