//! From a reaper to pid 1 of a tree's own namespaces. Nothing here allocates or locks.

use std::ffi::{CStr, c_int};
use std::io::{Cursor, Write};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, getegid, geteuid, set_parent_process_death_signal};
use rustix::thread::move_into_link_name_space;

use super::mounts;
use crate::error::last_errno;
use crate::plan::{Isolation, Plan};
use crate::reaper::descriptors;
use crate::sandbox::restrict;
use crate::wire::NAMESPACE_FDS;

/// A user namespace for each tree makes `RLIMIT_NPROC` count that tree's processes alone.
pub(super) const OWN_NAMESPACES: c_int =
    libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;

/// Joins the shared namespaces and forks. Returns the child's id in the parent, and `None` in the
/// child.
///
/// # Safety
///
/// The process must have one thread, and the plan's descriptors in place.
pub(crate) unsafe fn fork_init(plan: &Plan) -> Result<Option<Pid>> {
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
pub(crate) fn become_init(isolation: &Isolation) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Ids(isolation.user, isolation.group).map()?;
    // The tree inherits this, and cannot undo it in a read-only `/proc`.
    restrict::die_first_under_memory_pressure();
    mounts::build(&isolation.mounts)
}

/// The user and group from before a user namespace was made.
#[derive(Clone, Copy)]
pub(super) struct Ids(u32, u32);

impl Ids {
    pub(super) fn current() -> Self {
        Self(geteuid().as_raw(), getegid().as_raw())
    }

    /// Maps each to itself in the new namespace.
    pub(super) fn map(self) -> Result<()> {
        write_file(c"/proc/self/setgroups", b"deny")?;
        for (file, id) in [(c"/proc/self/uid_map", self.0), (c"/proc/self/gid_map", self.1)] {
            let mut line = Cursor::new([0; 32]);
            write!(line, "{id} {id} 1").map_err(|_| Errno::INVAL)?;
            write_file(file, &line.get_ref()[..line.position() as usize])?;
        }
        Ok(())
    }
}

pub(in crate::sandbox) fn write_file(path: &CStr, bytes: &[u8]) -> Result<()> {
    let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, bytes).map(drop)
}
