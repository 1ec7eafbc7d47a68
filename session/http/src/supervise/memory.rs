//! The memory of a whole process tree, read from `/proc`, which needs no privilege.
//!
//! A resource limit would bind each process alone, and a control group must be delegated.

use std::collections::HashMap;
use std::fs;
use std::future::pending;
use std::time::Duration;

use tenure::Error;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::stat::parent;

const INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn ensure_measurable() -> Result<(), Error> {
    let message = "a memory cap needs Linux's /proc, which is not here; remove the cap";
    resident(std::process::id()).map(drop).ok_or_else(|| Error::failed("no_proc", message))
}

/// Waits until the tree whose first process is `leader` uses more than `cap`, and says how much.
pub(super) async fn exceeded(leader: u32, cap: Option<u64>) -> u64 {
    let Some(cap) = cap else { return pending().await };
    loop {
        match spawn_blocking(move || excess(leader, cap)).await {
            Ok(Some(bytes)) => return bytes,
            _ => sleep(INTERVAL).await,
        }
    }
}

fn excess(leader: u32, cap: u64) -> Option<u64> {
    // The leader's parent is the reaper, which adopts every orphan of the tree.
    let tree = descendants(parent(leader)?);
    let total = |measure: fn(u32) -> Option<u64>| {
        Some(tree.iter().copied().filter_map(measure).sum()).filter(|bytes| *bytes > cap)
    };
    // The first count is cheap, but has a shared page once for each process that maps it.
    total(resident)?;
    total(|pid| proportional(pid).or_else(|| resident(pid)))
}

fn descendants(ancestor: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for pid in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        children.entry(parent(pid).unwrap_or(0)).or_default().push(pid);
    }
    let (mut found, mut unvisited) = (Vec::new(), vec![ancestor]);
    while let Some(pid) = unvisited.pop() {
        let theirs = children.remove(&pid).unwrap_or_default();
        found.extend(&theirs);
        unvisited.extend(theirs);
    }
    found
}

fn resident(pid: u32) -> Option<u64> {
    sum(pid, "status", ["VmRSS:", "VmSwap:"])
}

/// A process can hide this from its own user, and is then charged for all that it maps.
fn proportional(pid: u32) -> Option<u64> {
    sum(pid, "smaps_rollup", ["Pss:", "SwapPss:"])
}

/// The bytes in these `fields` of a process's `file`. Any thread has the figures of all, and the
/// first may have exited.
fn sum(pid: u32, file: &str, fields: [&str; 2]) -> Option<u64> {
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
