//! What a process tree uses, read from `/proc`, which needs no privilege.
//!
//! A resource limit would bind each process alone, and a control group must be delegated.

use std::collections::HashMap;
use std::fs;

use rustix::process::Pid;

use crate::reaper::Stat;

/// Whether a signal has stopped the process. One that a debugger holds has another state.
pub fn is_stopped(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.is_stopped)
}

/// The bytes that the tree of `leader` uses, if that is more than `limit`. This blocks.
pub fn memory_above(leader: u32, limit: u64) -> Option<u64> {
    Processes::list().tree_of(leader).memory_above(limit)
}

/// How many processes and threads the whole machine has.
pub(crate) fn tasks_on_machine() -> Option<u64> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_ascii_whitespace().nth(3)?.split_once('/')?.1.parse().ok()
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::read(Pid::from_raw(pid.try_into().ok()?)?)
}

/// The machine's processes, by their parents.
pub(crate) struct Processes(HashMap<i32, Vec<Stat>>);

impl Processes {
    pub(crate) fn list() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut children = HashMap::<i32, Vec<Stat>>::new();
        for stat in entries.filter_map(|entry| stat(entry.file_name().to_str()?.parse().ok()?)) {
            children.entry(stat.parent).or_default().push(stat);
        }
        Self(children)
    }

    /// Takes one tree out of the list.
    pub(crate) fn tree_of(&mut self, leader: u32) -> Members {
        // The leader's parent is the reaper, which adopts every orphan of the tree.
        let mut unvisited = Vec::from_iter(stat(leader).map(|leader| leader.parent));
        let mut members = Vec::new();
        while let Some(pid) = unvisited.pop() {
            let children = self.0.remove(&pid).unwrap_or_default();
            unvisited.extend(children.iter().map(|child| child.pid.as_raw_pid()));
            members.extend(children);
        }
        Members(members)
    }
}

pub(crate) struct Members(Vec<Stat>);

impl Members {
    pub(crate) fn tasks(&self) -> u64 {
        self.0.iter().map(|member| member.threads).sum()
    }

    pub(crate) fn memory_above(&self, limit: u64) -> Option<u64> {
        let total = |measure: fn(i32) -> Option<u64>| {
            let sizes = self.0.iter().filter_map(|member| measure(member.pid.as_raw_pid()));
            Some(sizes.sum()).filter(|bytes| *bytes > limit)
        };
        // The first count is cheap, but has a shared page once for each process that maps it.
        total(resident)?;
        total(|pid| proportional(pid).or_else(|| resident(pid)))
    }
}

fn resident(pid: i32) -> Option<u64> {
    sum(pid, "status", ["VmRSS:", "VmSwap:"])
}

/// A process can hide this from its own user, and is then charged for all that it maps.
fn proportional(pid: i32) -> Option<u64> {
    sum(pid, "smaps_rollup", ["Pss:", "SwapPss:"])
}

/// The bytes in these `fields` of a process's `file`. Any thread has the figures of all, and the
/// first may have exited.
fn sum(pid: i32, file: &str, fields: [&str; 2]) -> Option<u64> {
    fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().find_map(|thread| {
        let bytes = fs::read(thread.path().join(file)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let values = text.lines().filter_map(|line| {
            let value = fields.iter().find_map(|field| line.strip_prefix(field))?;
            value.split_ascii_whitespace().next()?.parse::<u64>().ok()
        });
        values.reduce(u64::saturating_add).map(|kib| kib << 10)
    })
}
