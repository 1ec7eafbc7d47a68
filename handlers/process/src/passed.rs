use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// In a command that is written in Rust: a copy of the descriptor that
/// [`Command::pass_fd`](crate::Command::pass_fd) gave it as `number`.
///
/// Call it at the top of `main`, before anything else could have been opened under that number.
pub fn passed_fd(number: RawFd) -> io::Result<OwnedFd> {
    // The copy keeps clear of the numbers that can be passed, so it is never mistaken for one.
    let lowest = crate::wire::PASSED_FDS.end() + 1;
    // SAFETY: The call fails on a number that is not open, and leaves the original as it is.
    match unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, lowest) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: The copy is new, so nothing else owns it.
        copy => Ok(unsafe { OwnedFd::from_raw_fd(copy) }),
    }
}
