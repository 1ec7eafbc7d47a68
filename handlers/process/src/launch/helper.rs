//! A reaper that is the host's own executable, run again.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, ptr};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;

use super::Descriptors;
use crate::plan::{Plan, Prepared, pointers};
use crate::reaper::{self, NAME, signals};
use crate::wire::PLAN_FD;

/// Still this very file after it has been replaced or removed.
const EXECUTABLE: &CStr = c"/proc/self/exe";

static ENABLED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_enabled() -> bool {
    ENABLED.load(Ordering::Relaxed)
}

pub(super) fn init() {
    // SAFETY: `getauxval` has no preconditions.
    let (privileged, loader) =
        unsafe { (libc::getauxval(libc::AT_SECURE), libc::getauxval(libc::AT_BASE)) };
    // A set-id executable must not run plans for whoever starts it.
    if privileged != 0 {
        return;
    }
    if env::args_os().next().is_some_and(|name| name.as_bytes() == NAME.to_bytes()) {
        match read_plan() {
            // SAFETY: This process was started to be a reaper, and has done nothing else.
            Some(plan) => unsafe { reaper::run(&Prepared::new(&plan)) },
            None => std::process::exit(125),
        }
    }
    // Under `ld.so PROGRAM`, the executable is the loader.
    ENABLED.store(loader != 0 || cfg!(target_feature = "crt-static"), Ordering::Relaxed);
}

fn read_plan() -> Option<Plan> {
    // SAFETY: The descriptor is open, as checked, and nothing owns it this early in `main`.
    let mut file =
        unsafe { (libc::fcntl(PLAN_FD, libc::F_GETFD) != -1).then(|| File::from_raw_fd(PLAN_FD))? };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    Plan::decode(&bytes)
}

pub(super) fn start(plan: &Plan, mut fds: Descriptors) -> io::Result<Pid> {
    // The plan travels in a file. As arguments, its variables would show in `ps`; as the reaper's
    // own environment, an `LD_PRELOAD` among them would run outside the sandbox.
    let mut file = File::from(memfd_create(c"plan", MemfdFlags::CLOEXEC)?);
    file.write_all(&plan.encode())?;
    file.rewind()?;
    fds.insert(PLAN_FD, file.into())?;

    let libraries = env::var_os("LD_LIBRARY_PATH")
        .and_then(|path| CString::new([b"LD_LIBRARY_PATH=", path.as_bytes()].concat()).ok());
    let env = pointers(libraries.as_slice());
    let argv = [NAME.as_ptr(), ptr::null()];
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let mut pid = 0;
    // SAFETY: Both objects are initialised before use (which cannot fail on Linux), stay in place
    // and are destroyed once. `argv` and `env` are null-terminated arrays of live strings.
    let spawned = unsafe {
        libc::posix_spawn_file_actions_init(actions);
        libc::posix_spawnattr_init(attributes);
        libc::posix_spawnattr_setsigmask(attributes, &signals::all());
        libc::posix_spawnattr_setflags(attributes, libc::POSIX_SPAWN_SETSIGMASK as _);
        let spawned = fds
            .moves()
            .try_for_each(|(from, to)| {
                check(libc::posix_spawn_file_actions_adddup2(actions, from, to))
            })
            .and_then(|()| {
                let (argv, env) = (argv.as_ptr().cast(), env.as_ptr().cast());
                let path = EXECUTABLE.as_ptr();
                check(libc::posix_spawn(&mut pid, path, actions, attributes, argv, env))
            });
        libc::posix_spawnattr_destroy(attributes);
        libc::posix_spawn_file_actions_destroy(actions);
        spawned
    };
    spawned?;
    Pid::from_raw(pid).ok_or_else(|| io::Error::other("the reaper has no process id"))
}

fn check(errno: i32) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}
