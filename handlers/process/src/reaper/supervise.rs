//! The reaper's loop: collect children, follow orders, and go from TERM to KILL.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, kill_process_group, test_kill_process_group, wait,
};

use super::{descriptors, report, signals};
use crate::plan::{Action, Plan};
use crate::wire::{LINK_FD, Order, Report};

/// How often to look again where no SIGCHLD is sure to come.
const POLL: Duration = Duration::from_millis(20);
/// How long the leader's group has to empty the tree, before `/proc` is searched for the rest. A
/// search reads about every process of the machine, which adds up when many trees end at once.
const HEAD_START: Duration = Duration::from_millis(100);
/// How many children to collect before listening again, so that a fork storm cannot delay orders.
const BATCH: usize = 256;
/// A stopped process handles TERM only once it is continued.
const TERM_SIGNALS: [Signal; 2] = [Signal::TERM, Signal::CONT];

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Terminating { since: Instant },
    Killing,
}

/// How a tree came to be empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The leader exited and left nothing behind.
    ByItself,
    Otherwise,
}

enum Children {
    None,
    Running,
    MoreToCollect,
}

struct Supervisor<'a> {
    plan: &'a Plan,
    /// Until it has been collected.
    leader: Option<Pid>,
    /// The leader's process group, if it has its own.
    group: Option<Pid>,
    /// The group that has had TERM, for as long as the processes outside it have not.
    signalled_group: Option<Pid>,
    phase: Phase,
    is_host_connected: bool,
    /// One stop is told for each resumption, so that a tree cannot fill the socket with them.
    tells_next_stop: bool,
    /// Its mounts are no longer those that the host planned.
    has_new_mounts: bool,
}

/// Returns when no process of the tree is left.
pub(super) fn until_empty(plan: &Plan, leader: Pid) -> Ending {
    let mut tree = Supervisor {
        plan,
        leader: Some(leader),
        group: (!plan.shares_terminal).then_some(leader),
        signalled_group: None,
        phase: Phase::Running,
        is_host_connected: true,
        tells_next_stop: true,
        has_new_mounts: false,
    };
    loop {
        let children = tree.collect();
        if matches!(children, Children::None) && !tree.group_lingers() {
            return match tree.phase {
                Phase::Running if !tree.has_new_mounts => Ending::ByItself,
                _ => Ending::Otherwise,
            };
        }
        if tree.leader.is_none() {
            // When pid 1 exits the kernel kills the rest, and no fork outruns that.
            if matches!(tree.phase, Phase::Killing) && plan.isolation().is_some() {
                return Ending::Otherwise;
            }
            tree.terminate();
        }
        let mut timeout = tree.advance();
        if matches!(children, Children::MoreToCollect) {
            timeout = Some(Duration::ZERO);
        }
        if signals::sleep(tree.is_host_connected, timeout) {
            tree.read_order();
        }
    }
}

impl Supervisor<'_> {
    fn collect(&mut self) -> Children {
        let mut options = WaitOptions::NOHANG;
        options.set(WaitOptions::UNTRACED, self.plan.has_own_terminal());
        for _ in 0..BATCH {
            match wait(options) {
                Ok(Some((pid, status))) if status.stopped() => {
                    if Some(pid) == self.leader && std::mem::take(&mut self.tells_next_stop) {
                        report(Report::Stopped, 0);
                    }
                }
                Ok(Some((pid, status))) if Some(pid) == self.leader => {
                    self.leader = None;
                    report(Report::Exited, status.as_raw());
                }
                Ok(Some(_)) => {}
                Err(Errno::CHILD) => return Children::None,
                Ok(None) | Err(_) => return Children::Running,
            }
        }
        Children::MoreToCollect
    }

    /// Where orphans go to init instead of to us, all we can do is ask whether the group exists.
    fn group_lingers(&self) -> bool {
        !self.plan.adopts_orphans
            && !matches!(self.phase, Phase::Killing)
            && self.group.is_some_and(|group| test_kill_process_group(group).is_ok())
    }

    fn read_order(&mut self) {
        let Some(order) = next_byte().map(Order::decode) else {
            self.is_host_connected = false;
            return self.terminate();
        };
        match order {
            Order::Terminate => self.terminate(),
            Order::Kill => self.kill(),
            Order::SignalLeader(number) => {
                let signal = Signal::from_named_raw(number.into());
                if let (Some(leader), Some(signal)) = (self.leader, signal) {
                    let _ = kill_process(leader, signal);
                }
            }
            Order::Interrupt => self.signal_group(Signal::INT),
            Order::Suspend => self.signal_group(Signal::TSTP),
            Order::Resume => {
                self.tells_next_stop = true;
                self.signal_group(Signal::CONT);
            }
            Order::Cover => self.withhold(&Action::Cover),
            Order::Freeze => self.withhold(&Action::Freeze),
        }
    }

    fn signal_group(&self, signal: Signal) {
        let _ = self.safe_group().map(|group| kill_process_group(group, signal));
    }

    /// A tree from which a file cannot be withheld must not go on.
    #[inline(never)] // Its large frame stays off the common path.
    fn withhold(&mut self, action: &Action) {
        let mut buffer = [0; 4096];
        let mut slots = buffer.iter_mut();
        while let Some(byte @ 1..) = next_byte() {
            slots.next().into_iter().for_each(|slot| *slot = byte);
        }
        self.has_new_mounts = true;
        #[cfg(target_os = "linux")]
        if let Ok(path) = CStr::from_bytes_until_nul(&buffer)
            && self.plan.isolation().is_some()
            && super::mounts::withhold(path, action).is_ok()
        {
            return;
        }
        self.kill();
    }

    /// Does what is due, and returns how long the reaper may sleep.
    fn advance(&mut self) -> Option<Duration> {
        match self.phase {
            Phase::Running => return None,
            Phase::Terminating { since } => {
                if let Some(group) = self.signalled_group {
                    let left = HEAD_START.min(self.plan.grace / 4).saturating_sub(since.elapsed());
                    if !left.is_zero() && test_kill_process_group(group).is_ok() {
                        return Some(left);
                    }
                    self.signalled_group = None;
                    self.send_term(None, |_, theirs| theirs != group.as_raw_pid());
                }
                let left = self.plan.grace.saturating_sub(since.elapsed());
                if !left.is_zero() {
                    return Some(if self.plan.adopts_orphans { left } else { left.min(POLL) });
                }
            }
            Phase::Killing => {}
        }
        self.kill();
        Some(POLL)
    }

    fn count_if_first(&self) {
        #[cfg(target_os = "linux")]
        if self.plan.counts_ended
            && self.plan.adopts_orphans
            && matches!(self.phase, Phase::Running)
        {
            report(Report::Counted, super::descendants::count());
        }
    }

    fn terminate(&mut self) {
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        self.count_if_first();
        self.phase = Phase::Terminating { since: Instant::now() };
        let Some(group) = self.safe_group() else {
            return self.send_term(self.leader, |pid, _| Some(pid) != self.leader);
        };
        for signal in TERM_SIGNALS {
            let _ = kill_process_group(group, signal);
        }
        self.signalled_group = self.plan.adopts_orphans.then_some(group);
    }

    /// Sends TERM to `leader`, and to each descendant for whose id and group `wanted` holds.
    #[inline(never)] // Its large frame stays off the common path.
    fn send_term(&self, leader: Option<Pid>, wanted: impl Fn(Pid, i32) -> bool) {
        // The list is made first, so that what a TERM handler starts to clean up is left to run.
        #[cfg(target_os = "linux")]
        let others = self.plan.adopts_orphans.then(|| super::descendants::Snapshot::take(wanted));
        for signal in TERM_SIGNALS {
            let _ = leader.map(|leader| kill_process(leader, signal));
            #[cfg(target_os = "linux")]
            others.iter().for_each(|others| others.signal(signal));
        }
    }

    fn kill(&mut self) {
        self.count_if_first();
        self.phase = Phase::Killing;
        let _ = match (self.safe_group(), self.leader) {
            (Some(group), _) => kill_process_group(group, Signal::KILL),
            (None, Some(leader)) => kill_process(leader, Signal::KILL),
            (None, None) => Ok(()),
        };
        #[cfg(target_os = "linux")]
        if self.plan.adopts_orphans {
            super::descendants::kill_children();
        }
    }

    /// The leader's group, while the leader keeps its number from being reused. Without adoption
    /// there is no other way to the orphans, and we rely on having seen the group a moment ago.
    fn safe_group(&self) -> Option<Pid> {
        self.group.filter(|_| self.leader.is_some() || !self.plan.adopts_orphans)
    }
}

/// `None` once the host has gone.
fn next_byte() -> Option<u8> {
    let mut byte = [0];
    (rustix::io::read(descriptors::borrow(LINK_FD), &mut byte) == Ok(1)).then_some(byte[0])
}
