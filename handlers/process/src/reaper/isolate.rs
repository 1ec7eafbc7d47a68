//! How a reaper becomes pid 1 of the tree's own namespaces.

use std::ffi::{CStr, c_int};
use std::io::{Cursor, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result, read};
use rustix::process::{Pid, Signal, getegid, geteuid, set_parent_process_death_signal};
use rustix::thread::move_into_link_name_space;

use super::{descriptors, exit, mounts, remove, report, restrict, wait_on};
use crate::error::last_errno;
use crate::plan::{Isolation, Plan};
use crate::wire::{NAMESPACE_FDS, Report};

/// A user namespace for each tree makes `RLIMIT_NPROC` count that tree's processes alone.
pub(crate) const OWN_NAMESPACES: c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;

/// A reaper that serves again has its namespaces already.
static IS_INIT: AtomicBool = AtomicBool::new(false);

/// If the plan has namespaces, this returns only in their pid 1.
///
/// # Safety
///
/// The process must have one thread, and the plan's descriptors in place and owned by nothing.
pub(super) unsafe fn if_planned(plan: &Plan) {
    let Some(isolation) = plan.isolation().filter(|_| !IS_INIT.load(Ordering::Relaxed)) else {
        return;
    };
    // SAFETY: Passed on to the caller.
    match unsafe { fork_init(plan) } {
        Ok(None) => {
            IS_INIT.store(true, Ordering::Relaxed);
            let Err(errno) = become_init(isolation) else { return };
            report(Report::MountFailed, errno.raw_os_error());
            exit(125);
        }
        // SAFETY: Passed on to the caller. The kernel lets pid 1 be collected only when the rest of
        // its namespace is gone.
        Ok(Some(init)) => unsafe { wait_on(init) },
        Err(errno) => report(Report::MountFailed, errno.raw_os_error()),
    }
    plan.temp_dir.iter().for_each(|folder| remove::folder(folder));
    exit(0)
}

/// Joins the shared namespaces and forks. Returns the child's id in the parent, and `None` in the
/// child.
///
/// # Safety
///
/// The process must have one thread, and the plan's descriptors in place.
unsafe fn fork_init(plan: &Plan) -> Result<Option<Pid>> {
    for number in NAMESPACE_FDS.into_iter().filter(|number| plan.has_fd(*number)) {
        move_into_link_name_space(descriptors::borrow(number), None)?;
    }
    // SAFETY: Without a new stack this is `fork`. With one thread, no lock is left held.
    match unsafe { libc::syscall(libc::SYS_clone, OWN_NAMESPACES | libc::SIGCHLD, 0, 0, 0, 0) } {
        -1 => Err(last_errno()),
        child => Ok(Pid::from_raw(child as i32)),
    }
}

/// In that child: gets the tree's user and file system.
fn become_init(isolation: &Isolation) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Ids(isolation.user, isolation.group).map()?;
    // The tree inherits this, and cannot undo it in a read-only `/proc`.
    restrict::raise_oom_score();
    mounts::build(&isolation.mounts)
}

/// The user and group from before a user namespace was made.
#[derive(Clone, Copy)]
pub(crate) struct Ids(u32, u32);

impl Ids {
    pub(crate) fn current() -> Self {
        Self(geteuid().as_raw(), getegid().as_raw())
    }

    /// Maps each to itself in the new namespace.
    pub(crate) fn map(self) -> Result<()> {
        write_file(c"/proc/self/setgroups", b"deny")?;
        for (file, id) in [(c"/proc/self/uid_map", self.0), (c"/proc/self/gid_map", self.1)] {
            let mut line = Cursor::new([0; 32]);
            write!(line, "{id} {id} 1").map_err(|_| Errno::INVAL)?;
            write_file(file, &line.get_ref()[..line.position() as usize])?;
        }
        Ok(())
    }
}

pub(super) fn write_file(path: &CStr, bytes: &[u8]) -> Result<()> {
    let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, bytes).map(drop)
}

/// Whether the tree has left System V objects in its namespace, for the next one to find.
pub(super) fn has_ipc_objects() -> bool {
    [c"/proc/sysvipc/shm", c"/proc/sysvipc/sem", c"/proc/sysvipc/msg"].into_iter().any(|table| {
        let mut text = [0; 512];
        let read = open(table, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| read(file, &mut text));
        // The first line is a heading.
        read.is_ok_and(|length| text[..length].iter().filter(|byte| **byte == b'\n').count() > 1)
    })
}
