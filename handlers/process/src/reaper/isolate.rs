//! The reaper's one fork, into the tree's namespaces.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::read;

use super::{exit, remove, report, wait_on};
use crate::plan::Plan;
use crate::sandbox::namespaces::enter::{become_init, fork_init};
use crate::wire::Report;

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
