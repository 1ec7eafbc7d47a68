//! A reaper that is the host's own executable, run again.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, ptr};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;

use super::{Descriptors, standby};
use crate::plan::{Plan, Prepared, pointers};
use crate::reaper::{self, Ending, NAME, signals};
use crate::wire::{PLAN_FD, Report};

/// Still this very file after it has been replaced or removed.
const EXECUTABLE: &CStr = c"/proc/self/exe";
/// An older reaper takes no further tree. This bounds both how long one lingers, and how stale the
/// limits and umask are that it has from the host.
const WORKING_LIFE: Duration = Duration::from_secs(5);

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
        // SAFETY: This process was started to be a reaper, and has done nothing else.
        unsafe { serve_trees() }
    }
    // Under `ld.so PROGRAM`, the executable is the loader.
    ENABLED.store(loader != 0 || cfg!(target_feature = "crt-static"), Ordering::Relaxed);
}

/// # Safety
///
/// As for [`reaper::enter`].
unsafe fn serve_trees() -> ! {
    let retirement = Instant::now() + WORKING_LIFE;
    // SAFETY: Passed on to the caller. The plan's descriptor is checked to be open.
    unsafe {
        let _never_unwind = reaper::enter();
        let file = (libc::fcntl(PLAN_FD, libc::F_GETFD) != -1).then(|| File::from_raw_fd(PLAN_FD));
        let Some(mut plan) = file.and_then(read_plan) else { reaper::exit(125) };
        while reaper::serve(&Prepared::new(&plan)) == Ending::ByItself
            && plan.is_pooled
            && Instant::now() < retirement
            && let Some(next) = next_plan(retirement)
        {
            plan = next;
        }
    }
    reaper::exit(0)
}

/// Waits for another tree, and puts its descriptors in place.
///
/// # Safety
///
/// As for [`reaper::enter`].
unsafe fn next_plan(deadline: Instant) -> Option<Plan> {
    reaper::report(Report::Idle, 0);
    let mut received = standby::receive(deadline)?.into_iter();
    let plan = read_plan(received.next_back()?.into())?;
    let mut fds = Descriptors::default();
    for number in (0..PLAN_FD).filter(|number| plan.has_fd(*number)) {
        fds.insert(number, received.next()?).ok()?;
    }
    // SAFETY: Passed on to the caller.
    (received.next().is_none() && unsafe { fds.put_in_place() }).then_some(plan)
}

fn read_plan(mut file: File) -> Option<Plan> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    postcard::from_bytes(&bytes).ok()
}

/// The plan travels in a file. As arguments, its variables would show in `ps`; as the reaper's own
/// environment, an `LD_PRELOAD` among them would run outside the sandbox.
pub(super) fn with_plan(mut fds: Descriptors, plan: &Plan) -> io::Result<Descriptors> {
    let file = File::from(memfd_create(c"plan", MemfdFlags::CLOEXEC)?);
    file.write_all_at(&postcard::to_allocvec(plan).map_err(io::Error::other)?, 0)?;
    fds.insert(PLAN_FD, file.into())?;
    Ok(fds)
}

pub(super) fn start(fds: &Descriptors) -> io::Result<Pid> {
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
