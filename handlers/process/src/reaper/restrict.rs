//! Entering a sandbox, in the leader.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::isolate::write_file;
use super::report::report_listener;
use crate::error::last_errno;
use crate::plan::{Isolation, Restrictions};

/// Confines the calling process for good.
pub(crate) fn enter(restrictions: &Restrictions, ruleset: Option<BorrowedFd<'_>>) -> Result<()> {
    match &restrictions.isolation {
        Some(isolation) => finish_isolation(isolation, ruleset)?,
        None => raise_oom_score(),
    }
    let hosts = getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX);
    let limit = Some(restrictions.max_processes.min(hosts));
    setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?;

    // This also keeps root from getting its capabilities back at `exec`.
    set_no_new_privs(true)?;
    drop_capabilities()?;
    if let Some(ruleset) = ruleset {
        // SAFETY: The call takes no memory.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    }
    match load_filter(&restrictions.filter, restrictions.filter_flags)? {
        Some(listener) => report_listener(listener.as_fd()),
        None => Ok(()),
    }
}

/// Has the kernel kill this process, and those that it starts, before any other.
pub(super) fn raise_oom_score() {
    let _ = write_file(c"/proc/self/oom_score_adj", b"1000");
}

/// Of the calling thread alone.
pub(crate) fn drop_capabilities() -> Result<()> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}

/// Filters the calling thread's system calls, and returns the listener if `flags` ask for one.
pub(crate) fn load_filter(filter: &[u64], flags: u32) -> Result<Option<OwnedFd>> {
    let len = filter.len().try_into().map_err(|_| Errno::INVAL)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut().cast() };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: The kernel only reads `program`, which leads to `len` instructions of eight bytes.
    let fd = check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })?;
    let has_listener = flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32 != 0;
    // SAFETY: With that flag the result is a new descriptor.
    Ok(has_listener.then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) }))
}

/// The steps that need the tree's file system to be mounted.
fn finish_isolation(isolation: &Isolation, ruleset: Option<BorrowedFd<'_>>) -> Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, i32);
    const PATH_BENEATH: i32 = 1;

    for (stream, _) in (0..).zip(isolation.null_streams).filter(|(_, is_null)| *is_null) {
        let null = open(c"/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        // SAFETY: Nothing in the leader owns a standard stream.
        check(unsafe { libc::dup2(null.as_raw_fd(), stream) }.into())?;
    }
    let Some(ruleset) = ruleset else { return Ok(()) };
    for (path, rights) in &isolation.late_rules {
        let folder = open(path.as_c_str(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let (ruleset, rule) = (ruleset.as_raw_fd(), PathBeneath(*rights, folder.as_raw_fd()));
        // SAFETY: The kernel only reads `rule`, which is laid out as it expects.
        check(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, ruleset, PATH_BENEATH, &raw const rule, 0)
        })?;
    }
    Ok(())
}

fn check(result: libc::c_long) -> Result<libc::c_long> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}
