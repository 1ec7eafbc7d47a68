//! A reaper that kept what it inherited would hold other trees' lifelines and clients' sockets.

use std::os::fd::{BorrowedFd, RawFd};

use rustix::process::{Resource, getrlimit};

use crate::plan::Plan;
use crate::wire::{FIRST_FREE_FD, LINK_FD, PLAN_FD};

/// One of the descriptors that the host put in place.
pub(crate) fn borrow(number: RawFd) -> BorrowedFd<'static> {
    // SAFETY: Callers name the link, which is never closed, or a planned descriptor while the
    // leader is being started, which is before those are.
    unsafe { BorrowedFd::borrow_raw(number) }
}

/// # Safety
///
/// Nothing may use the other descriptors afterwards.
pub(super) unsafe fn keep_only_planned(plan: &Plan) {
    // SAFETY: Passed on to the caller.
    unsafe {
        for number in 3..FIRST_FREE_FD {
            if !plan.has_fd(number) {
                libc::close(number);
            } else if number >= LINK_FD {
                libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
        close_range(FIRST_FREE_FD, RawFd::MAX);
    }
}

/// # Safety
///
/// Nothing may use the other descriptors afterwards.
pub(super) unsafe fn keep_only_link() {
    // SAFETY: Passed on to the caller.
    unsafe {
        close_range(0, LINK_FD - 1);
        close_range(LINK_FD + 1, PLAN_FD);
    }
}

/// # Safety
///
/// Nothing may use those descriptors afterwards.
pub(crate) unsafe fn close_range(first: RawFd, last: RawFd) {
    #[cfg(target_os = "linux")]
    // SAFETY: The caller has given these descriptors up.
    if unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0 {
        return;
    }
    const USUAL_MAXIMUM: u64 = 1 << 20;
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(USUAL_MAXIMUM).min(USUAL_MAXIMUM);
    for number in first..=last.min(limit as RawFd) {
        // SAFETY: As above.
        unsafe { libc::close(number) };
    }
}
