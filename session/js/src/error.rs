use std::process::ExitStatus;
use std::time::Duration;

use tenure::{GuestError, Reason};

/// Why a script did not run to its end.
///
/// The text in it is the script's own, cut to a few thousand characters: escape it for a terminal.
/// A `trace` has one line, `    at NAME (FILE:LINE:COLUMN)`, for each frame that is known.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants' fields are described above")]
pub enum ScriptError {
    /// It did not compile, threw, or left a rejection unhandled.
    #[error("{message}{}", below(trace))]
    #[non_exhaustive]
    Uncaught { message: String, trace: String },
    /// It awaits a promise, and no call or timer is left that could settle it.
    #[error("the script awaits a promise that can never settle: no call or timer is pending")]
    NeverSettles,
    /// It passed [`ScriptLimits::cpu`](crate::ScriptLimits::cpu).
    #[error("the script computed for longer than its limit of {limit:?}{}", below(trace))]
    #[non_exhaustive]
    CpuLimit { limit: Duration, trace: String },
    /// It passed [`ScriptLimits::time`](crate::ScriptLimits::time).
    #[error("the script was still running at its time limit of {limit:?}")]
    #[non_exhaustive]
    TimeLimit { limit: Duration },
    /// It passed [`ScriptLimits::max_memory_bytes`](crate::ScriptLimits::max_memory_bytes).
    #[error("the script needs more memory than its limit of {}{}", size(*limit), below(trace))]
    #[non_exhaustive]
    MemoryLimit { limit: usize, trace: String },
    /// It passed [`ScriptLimits::max_stack_bytes`](crate::ScriptLimits::max_stack_bytes).
    #[error("the script recursed past its stack limit of {}{}", size(*limit), below(trace))]
    #[non_exhaustive]
    StackLimit { limit: usize, trace: String },
    /// Its scope was revoked.
    #[error("the script was ended: {0}")]
    Revoked(Reason),
    /// Its process ended without saying why, as after a signal.
    #[error("the JavaScript engine ended early ({0})")]
    Crashed(ExitStatus),
    /// Its source or limits cannot be used, or [`init`](crate::init) is needed and was not called.
    #[error("{0}")]
    Invalid(String),
    /// Its process did not start, or did not end cleanly.
    #[error(transparent)]
    Guest(#[from] GuestError),
}

fn below(trace: &str) -> String {
    trace.lines().flat_map(|frame| ["\n", frame]).collect()
}

/// `bytes` in the largest unit that divides it.
pub(crate) fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    let (shift, name) = unit.unwrap_or((0, "bytes"));
    format!("{} {name}", bytes >> shift)
}
