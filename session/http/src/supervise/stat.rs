//! What `/proc/PID/stat` says of a process.

use std::fs;

pub(super) fn parent(pid: u32) -> Option<u32> {
    field(pid, 1)?.parse().ok()
}

/// Whether a signal has stopped it. One that a debugger holds has another state.
pub(super) fn is_stopped(pid: u32) -> bool {
    field(pid, 0).is_some_and(|state| state == "T")
}

/// Fields are counted from the one after the name.
fn field(pid: u32, index: usize) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // A process chooses its own name, which may hold anything.
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(index).map(str::to_owned)
}
