//! Finding the tree's processes in `/proc`. Only a tree that must be ended by force gets here.
//!
//! The whole of `/proc` is listed, because many kernels are built without its `children` files.

use std::mem::MaybeUninit;

use rustix::fs::{Mode, OFlags, RawDir, open};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, getpid, kill_process, kill_process_group,
    pidfd_open, pidfd_send_signal, waitid,
};

use super::Stat;

/// A larger tree has its other processes go without TERM, but not without KILL.
const CAPACITY: usize = 4096;

/// Sends KILL to each of the reaper's children. Their own children then become the reaper's, and
/// are met by the next call.
pub(super) fn kill_children() {
    // SAFETY: `getsid` has no preconditions.
    let own_session = unsafe { libc::getsid(0) };
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    for_each_process(|pid| {
        if waitid(WaitId::Pid(pid), peek).is_err() {
            return;
        }
        let _ = kill_process(pid, Signal::KILL);
        // No fork outruns a signal to its group. The dying child keeps its group's number in use,
        // and any session but ours was made inside the tree, so it has no other members. So was
        // any other group of a session that we lead.
        // SAFETY: Neither call has preconditions.
        let (session, group) =
            unsafe { (libc::getsid(pid.as_raw_pid()), libc::getpgid(pid.as_raw_pid())) };
        if group > 1
            && (group == pid.as_raw_pid()
                || session > 0 && session != own_session
                || own_session == getpid().as_raw_pid() && group != own_session)
            && let Some(group) = Pid::from_raw(group)
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    });
}

/// How many of the reaper's descendants are alive.
pub(super) fn count() -> i32 {
    let (reaper, mut count) = (Stat::read(getpid()), 0);
    for_each_process(|pid| {
        let both = Stat::read(pid).zip(reaper);
        count +=
            i32::from(both.is_some_and(|(it, reaper)| !it.is_zombie && it.descends_from(&reaper)));
    });
    count
}

/// The reaper's descendants at one moment, each known by its id and its start time.
pub(super) struct Snapshot([Option<(Pid, u64)>; CAPACITY]);

impl Snapshot {
    /// Lists the descendants for whose id and process group `wanted` holds.
    pub(super) fn take(wanted: impl Fn(Pid, i32) -> bool) -> Self {
        let mut snapshot = Self([None; CAPACITY]);
        let mut slots = snapshot.0.iter_mut();
        if let Some(reaper) = Stat::read(getpid()) {
            for_each_process(|pid| {
                if let Some(stat) = Stat::read(pid)
                    && wanted(pid, stat.group)
                    && stat.descends_from(&reaper)
                    && let Some(slot) = slots.next()
                {
                    *slot = Some((pid, stat.started));
                }
            });
        }
        snapshot
    }

    pub(super) fn signal(&self, signal: Signal) {
        for (pid, started) in self.0.iter().map_while(|slot| *slot) {
            // The descriptor stays with one process, so the check below still holds when it is
            // used. Without one (before Linux 5.3), two system calls lie between check and use.
            let process = pidfd_open(pid, PidfdFlags::empty());
            if Stat::read(pid).is_some_and(|stat| stat.started == started) {
                let _ = match process {
                    Ok(process) => pidfd_send_signal(process, signal),
                    Err(_) => kill_process(pid, signal),
                };
            }
        }
    }
}

impl Stat {
    fn descends_from(self, ancestor: &Self) -> bool {
        let mut process = self;
        for _ in 0..CAPACITY {
            if process.started < ancestor.started {
                return false;
            }
            if process.parent == ancestor.pid.as_raw_pid() || process.parent <= 1 {
                return process.parent == ancestor.pid.as_raw_pid();
            }
            // A parent that is gone, or younger than its child, has just left an orphan.
            let parent = Pid::from_raw(process.parent).and_then(Self::read);
            let parent = parent.filter(|parent| parent.started <= process.started);
            let adopted = || Self::read(process.pid).filter(|now| now.parent != process.parent);
            match parent.or_else(|| adopted().filter(|now| now.started == process.started)) {
                Some(next) => process = next,
                None => return false,
            }
        }
        false
    }
}

fn for_each_process(mut visit: impl FnMut(Pid)) {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(proc) = open(c"/proc", flags, Mode::empty()) else { return };
    // Small batches keep the listing close behind a process that forks and exits over and over.
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(proc, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = entry.file_name().to_str().ok();
        let number = name.and_then(|name| name.parse::<i32>().ok()).filter(|number| *number > 0);
        if let Some(pid) = number.and_then(Pid::from_raw) {
            visit(pid);
        }
    }
}
