//! From the reaper to the running program.

use std::convert::Infallible;

use rustix::io::{Errno, Result};
use rustix::process::{Pid, fchdir, setpgid, setsid};

use super::{descriptors, exit, report, signals};
use crate::plan::Prepared;
use crate::wire::{CWD_FD, Report};

/// Returns once the leader has become the program, or has reported why it could not.
#[cfg(target_os = "linux")]
pub(super) fn start(prepared: &Prepared<'_>, host_group: i32) -> Result<Pid> {
    use std::ffi::{c_int, c_void};
    use std::mem::MaybeUninit;

    use rustix::process::{Signal, getpid, set_child_subreaper, set_parent_process_death_signal};

    #[repr(align(16))]
    struct Stack(#[expect(dead_code, reason = "only its room is used")] [u8; 32 * 1024]);

    extern "C" fn enter(argument: *mut c_void) -> c_int {
        // SAFETY: This is the pair below, whose frame is suspended for as long as we use it.
        let (prepared, host_group) = unsafe { *argument.cast::<(&Prepared<'_>, i32)>() };
        // Should someone kill the reaper, at least the leader goes with it.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        become_program(prepared, host_group)
    }

    if prepared.plan.adopts_orphans {
        set_child_subreaper(Some(getpid()))?;
    }
    let mut stack = MaybeUninit::<Stack>::uninit();
    let mut argument = (prepared, host_group);
    // Sharing memory until `exec` saves copying page tables, which a forked reaper has many of.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: The child runs on its own stack, which grows down from the end of `stack`, while we
    // are suspended. Of our memory it writes only `errno`.
    let pid = unsafe {
        libc::clone(enter, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut argument).cast())
    };
    Pid::from_raw(pid.max(0)).ok_or_else(last_errno)
}

/// Returns once the leader has become the program, or has reported why it could not.
#[cfg(not(target_os = "linux"))]
pub(super) fn start(prepared: &Prepared<'_>, host_group: i32) -> Result<Pid> {
    use rustix::io::{FdFlags, fcntl_setfd, read};

    let (reader, writer) = rustix::pipe::pipe()?;
    fcntl_setfd(&reader, FdFlags::CLOEXEC)?;
    fcntl_setfd(&writer, FdFlags::CLOEXEC)?;
    // SAFETY: The child keeps the reaper's invariants until it calls `exec`.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        become_program(prepared, host_group);
    }
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(last_errno)?;
    drop(writer);
    let _ = read(&reader, &mut [0]);
    Ok(pid)
}

fn become_program(prepared: &Prepared<'_>, host_group: i32) -> ! {
    let Err((step, errno)) = set_up_and_exec(prepared, host_group);
    report(step, errno.raw_os_error());
    exit(127)
}

fn set_up_and_exec(
    prepared: &Prepared<'_>,
    host_group: i32,
) -> std::result::Result<Infallible, (Report, Errno)> {
    let plan = prepared.plan;
    let at = |step| move |errno| (step, errno);
    if !plan.shares_terminal {
        setsid().map_err(at(Report::SetupFailed))?;
    } else if let Some(group) = Pid::from_raw(host_group) {
        setpgid(None, Some(group)).map_err(at(Report::SetupFailed))?;
    }
    if plan.has_fd(CWD_FD) {
        fchdir(descriptors::borrow(CWD_FD)).map_err(at(Report::ChdirFailed))?;
    }
    #[cfg(target_os = "linux")]
    if plan.has_fd(crate::wire::RULESET_FD) {
        let ruleset = descriptors::borrow(crate::wire::RULESET_FD);
        crate::sandbox::enforce::enter(ruleset, &plan.filter).map_err(at(Report::SandboxFailed))?;
    }
    signals::unblock_all();
    // SAFETY: The arrays are null-terminated, and their strings live in the plan.
    unsafe { libc::execve(plan.program.as_ptr(), prepared.argv.as_ptr(), prepared.env.as_ptr()) };
    Err((Report::ExecFailed, last_errno()))
}

fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
