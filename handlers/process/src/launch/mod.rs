//! The two ways to get a reaper: re-run the host's executable, or fork the host.

#[cfg(target_os = "linux")]
mod helper;

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::{fmt, io, ptr};

use rustix::process::Pid;

use crate::plan::{Plan, Prepared};
use crate::reaper::{self, signals};
use crate::wire::FIRST_FREE_FD;

/// Lets this executable serve as its own reaper. Call it first in `main`, before a runtime is
/// built: when the process was started as a reaper, it does that job and never returns.
///
/// Without this call each reaper is a fork of the host. That is as safe, but takes time in
/// proportion to the host's memory and keeps the pages of that moment alive until the tree ends.
///
/// ```no_run
/// tenure_process::init();
/// // Parse the flags, start the runtime, ...
/// ```
pub fn init() {
    #[cfg(target_os = "linux")]
    helper::init();
}

/// How the processes of a tree are found when it is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tracking {
    /// The reaper adopts every orphan, so nothing gets away. Needs Linux, with `/proc` mounted.
    Subreaper,
    /// Only the leader's process group is ended, so a process that calls `setsid` or `setpgid`
    /// survives. Of a command that shares the terminal, only the leader is ended.
    ProcessGroup,
}

impl fmt::Display for Tracking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Subreaper => "whole process trees are ended",
            Self::ProcessGroup => "only process groups are ended: a process can leave its group",
        })
    }
}

/// Which kind of [`Tracking`] is in force on this machine.
pub fn tracking() -> Tracking {
    static TRACKING: OnceLock<Tracking> = OnceLock::new();
    *TRACKING.get_or_init(|| {
        // The `/proc` of another pid namespace would list the wrong processes.
        let own_proc = std::fs::read_link("/proc/self")
            .is_ok_and(|link| link.as_os_str() == std::process::id().to_string().as_str());
        if cfg!(target_os = "linux") && own_proc {
            Tracking::Subreaper
        } else {
            Tracking::ProcessGroup
        }
    })
}

/// Descriptors, and the numbers at which the reaper is to find them.
#[derive(Default)]
pub(crate) struct Descriptors(Vec<(OwnedFd, RawFd)>);

impl Descriptors {
    pub(crate) fn insert(&mut self, number: RawFd, mut fd: OwnedFd) -> io::Result<()> {
        // With every source above every target, no move overwrites a later one's source.
        if fd.as_raw_fd() < FIRST_FREE_FD {
            fd = rustix::io::fcntl_dupfd_cloexec(&fd, FIRST_FREE_FD)?;
        }
        self.0.push((fd, number));
        Ok(())
    }

    pub(crate) fn mask(&self) -> u64 {
        self.moves().fold(0, |mask, (_, number)| mask | 1 << number)
    }

    fn moves(&self) -> impl Iterator<Item = (RawFd, RawFd)> {
        self.0.iter().map(|(fd, number)| (fd.as_raw_fd(), *number))
    }
}

/// Starts a reaper, with every signal blocked and `fds` in place.
pub(crate) fn start_reaper(plan: &Plan, fds: Descriptors) -> io::Result<Pid> {
    #[cfg(target_os = "linux")]
    if helper::is_enabled() && plan.adopts_orphans {
        return helper::start(plan, fds);
    }
    fork(&Prepared::new(plan), &fds)
}

fn fork(prepared: &Prepared<'_>, fds: &Descriptors) -> io::Result<Pid> {
    let mut previous = signals::none();
    // SAFETY: The sets are valid. The child of this fork may be left with locks that other threads
    // held, so it calls only `dup2` and the reaper, which neither locks, allocates nor returns.
    // None of the host's signal handlers can run in it, as all signals are blocked.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &signals::all(), &mut previous);
        let pid = libc::fork();
        if pid == 0 {
            if fds.moves().all(|(from, to)| libc::dup2(from, to) == to) {
                reaper::run(prepared);
            }
            libc::_exit(1);
        }
        let forked = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error);
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut());
        forked
    }
}
