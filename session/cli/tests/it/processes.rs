//! Finding confined processes from outside.
//!
//! A confined tree may have its own namespace of processes, so the ids that it prints are not ours.

use std::fs::{self, File, TryLockError};
use std::path::Path;

#[derive(Clone, Copy)]
struct Process {
    id: u32,
    parent: u32,
    /// The id by which it knows itself.
    own_id: u32,
}

/// Our ids for the processes of one tree beneath `host`, from the ids that the tree `printed`,
/// its leader's first. `None` unless they are all there.
pub fn find(host: u32, printed: &[u32]) -> Option<Vec<u32>> {
    let look = || {
        let all = all();
        // Every tree's leader may have the same id, so the others must be under the same reaper.
        beneath(&all, host).iter().filter(|it| it.own_id == printed[0]).find_map(|leader| {
            let tree = beneath(&all, leader.parent);
            printed.iter().map(|id| Some(tree.iter().find(|it| it.own_id == *id)?.id)).collect()
        })
    };
    // A parent that exits during a look can hide its children from that look.
    look().or_else(look)
}

pub fn descendants(ancestor: u32) -> Vec<u32> {
    beneath(&all(), ancestor).iter().map(|it| it.id).collect()
}

pub fn exists(id: u32) -> bool {
    Path::new(&format!("/proc/{id}")).exists()
}

/// Whether any process holds a `flock` on `file`. This is for those that end before they can be found.
pub fn is_locked(file: &Path) -> bool {
    match File::open(file).unwrap().try_lock() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => panic!("{error}"),
    }
}

fn beneath(all: &[Process], ancestor: u32) -> Vec<Process> {
    let children = all.iter().filter(|it| it.parent == ancestor);
    children.flat_map(|child| [vec![*child], beneath(all, child.id)].concat()).collect()
}

fn all() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let status = fs::read(entry.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let last = |field: &str| {
            let values = status.lines().find_map(|line| line.strip_prefix(field))?;
            values.split_whitespace().last()?.parse().ok()
        };
        Some(Process { id, parent: last("PPid:")?, own_id: last("NSpid:")? })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(read).collect()
}
