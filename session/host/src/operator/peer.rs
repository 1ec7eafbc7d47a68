//! Telling an operator from something that a host has started.
//!
//! The sandbox keeps most guests and commands from every socket. This also turns away those that
//! have sockets, or no sandbox: reapers adopt their orphans, so they stay descendants of the host.

use std::fs;

use tokio::net::UnixStream;

use super::folder::{Folder, process_of};

/// Whether `peer` was started by no host. A host that started this one too does not count.
pub(super) fn is_operator(peer: &UnixStream, folder: &Folder) -> bool {
    let us = std::process::id();
    // Without `/proc` there is only the sandbox to go by.
    let Some(our_ancestors) = ancestors(us) else { return true };
    let theirs = match peer.peer_cred().map(|peer| peer.pid()) {
        // It lives outside our namespace of processes, so we did not start it.
        Ok(Some(0)) => Some(Vec::new()),
        Ok(Some(id)) => ancestors(id.cast_unsigned()),
        _ => None,
    };
    let hosts = folder.hosts().unwrap_or_default();
    let is_host = |id: &u32| *id == us || hosts.iter().any(|host| process_of(host) == Some(*id));
    theirs.is_some_and(|theirs| theirs.iter().all(|id| !is_host(id) || our_ancestors.contains(id)))
}

/// `None` if the process has gone, or its ancestors keep changing.
fn ancestors(id: u32) -> Option<Vec<u32>> {
    let line = || {
        let first = parent(id)?;
        Some(Vec::from_iter(std::iter::successors(Some(first), |id| parent(*id)).take(4096)))
    };
    // An ancestor that exits meanwhile cuts the list short, so it is read twice and must agree.
    let first = line()?;
    (line()? == first).then_some(first)
}

fn parent(id: u32) -> Option<u32> {
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}
