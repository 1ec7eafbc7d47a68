//! The kernel's side of seccomp notification.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::{mem, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;

use crate::error::last_errno;
use crate::reaper::restrict::load_filter;
use crate::sandbox::filter::ALLOW_ALL;
use crate::{Tracking, tracking};

/// The flags that load a filter with a listener, if one can be had. A process has at most one, and
/// an outer sandbox or WSL may have taken it.
pub(in crate::sandbox) fn flags() -> Option<u32> {
    static FLAGS: OnceLock<Option<u32>> = OnceLock::new();
    if let Some(flags) = FLAGS.get() {
        return *flags;
    }
    // A filter binds only the thread that loads it.
    let probe = || {
        rustix::thread::set_no_new_privs(true)?;
        let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
        // Since Linux 5.19: no signal restarts a call that the broker is already making.
        let steady = listener | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV as u32;
        let load = |flags| load_filter(&ALLOW_ALL, flags).map(|_| flags);
        load(steady).or_else(|_| load(listener))
    };
    match thread::Builder::new().spawn(probe).ok().and_then(|probe| probe.join().ok()) {
        // This says nothing about the machine, and the start that asks is about to fail anyway.
        None | Some(Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => {
            Some(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)
        }
        Some(flags) => *FLAGS.get_or_init(|| flags.ok().filter(|_| can_read_callers())),
    }
}

/// Callers are looked up in `/proc`. Yama, or a container, may forbid reading their memory.
fn can_read_callers() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    tracking() == Tracking::Subreaper
        && !matches!(scope.trim(), "2" | "3")
        && super::caller::read_memory(std::process::id(), c"a".as_ptr() as u64, &mut [0]).is_ok()
}

pub(super) enum Reply {
    /// The kernel makes the call, under its own checks.
    Continue,
    Done,
    Fail(Errno),
    /// The call returns a copy of this descriptor.
    Opened {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// Another thread will reply.
    Later,
}

impl From<Errno> for Reply {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

/// Where a caller gets a descriptor.
pub(super) enum Place {
    Free,
    /// As `Free`, and the call returns its number at once.
    Result,
    Instead(RawFd),
}

pub(super) struct Listener(OwnedFd);

impl Listener {
    pub(super) fn new(fd: OwnedFd) -> Self {
        const SAME_CPU_WAKE_UP: usize = 1;
        let listener = Self(fd);
        // Since Linux 6.6. It saves waking another core twice for each call.
        // SAFETY: This request takes a number in place of a pointer.
        let _ =
            unsafe { listener.ioctl(libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SAME_CPU_WAKE_UP as _) };
        listener
    }

    /// Waits for a call. There is none once every process of the tree has gone.
    pub(super) fn next(&self) -> Option<libc::seccomp_notif> {
        loop {
            let mut waiting = [PollFd::new(&self.0, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut waiting, None)).ok()?;
            if waiting[0].revents().contains(PollFlags::HUP) {
                return None;
            }
            if !waiting[0].revents().contains(PollFlags::IN) {
                continue;
            }
            // SAFETY: The notice is plain data, which the kernel wants zeroed and then fills.
            unsafe {
                let mut notice: libc::seccomp_notif = mem::zeroed();
                match self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, (&raw mut notice).cast()) {
                    Ok(_) => return Some(notice),
                    // A signal has taken the call back.
                    Err(Errno::NOENT | Errno::INTR) => {}
                    Err(_) => return None,
                }
            }
        }
    }

    /// Fails unless the call still waits, and so its process id is still its own.
    pub(super) fn ensure_waiting(&self, mut id: u64) -> Result<(), Errno> {
        // SAFETY: The kernel only reads the id.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, (&raw mut id).cast()) }.map(drop)
    }

    /// Returns `reply` if the call was made, but the caller was interrupted before it got the
    /// result.
    pub(super) fn reply(&self, id: u64, reply: Reply) -> Option<Reply> {
        let respond = |val, error, flags| {
            let mut response = libc::seccomp_notif_resp { id, val, error, flags };
            // SAFETY: The kernel only reads the response.
            unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, (&raw mut response).cast()) }
        };
        let fail = |errno: Errno| respond(0, -errno.raw_os_error(), 0);
        let sent = match reply {
            Reply::Later => return None,
            Reply::Continue => respond(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Done => respond(0, 0, 0),
            Reply::Fail(errno) => fail(errno),
            Reply::Opened { file, closes_on_exec } if must_close_first(&file) => {
                let added = self.add_fd(id, &file, Place::Free, closes_on_exec);
                drop(file);
                let _ = added.map_or_else(fail, |number| respond(number.into(), 0, 0));
                return None;
            }
            Reply::Opened { ref file, closes_on_exec } => {
                self.add_fd(id, file, Place::Result, closes_on_exec).or_else(fail)
            }
        };
        (sent.is_err() && matches!(reply, Reply::Done | Reply::Opened { .. })).then_some(reply)
    }

    /// Gives the caller a copy of `file`, and returns its number there.
    pub(super) fn add_fd(
        &self,
        id: u64,
        file: &OwnedFd,
        place: Place,
        closes_on_exec: bool,
    ) -> Result<RawFd, Errno> {
        let (how, number) = match place {
            Place::Free => (0, 0),
            Place::Result => (libc::SECCOMP_ADDFD_FLAG_SEND, 0),
            Place::Instead(number) => (libc::SECCOMP_ADDFD_FLAG_SETFD, number),
        };
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: how as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: number.cast_unsigned(),
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        // SAFETY: The kernel only reads the request.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, (&raw mut request).cast()) }
    }

    /// # Safety
    ///
    /// `argument` must be what `request` takes.
    unsafe fn ioctl(&self, request: libc::Ioctl, argument: *mut c_void) -> Result<i32, Errno> {
        // SAFETY: Passed on to the caller.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument) };
        if result < 0 { Err(last_errno()) } else { Ok(result) }
    }
}

/// A program cannot be run while the host has it open for writing, so the host's copy should be
/// closed before the caller goes on. That takes two steps, between which no signal may come.
fn must_close_first(file: &OwnedFd) -> bool {
    flags().is_some_and(|it| it & libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV as u32 != 0)
        && fcntl_getfl(file).is_ok_and(|it| it.intersects(OFlags::RWMODE))
}
