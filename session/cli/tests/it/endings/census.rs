//! Counts, from outside, what a host's process tree holds and what is left of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

struct Process {
    parent: u32,
    /// With the id, this tells a process from a later one that has its id.
    started: u64,
    is_zombie: bool,
}

/// A host as it was at rest, and all that has been seen beneath it since.
pub struct Census {
    host: u32,
    temp: PathBuf,
    /// How many descriptors the host had at each rest; the last is what it should return to.
    rests: Vec<usize>,
    members: BTreeMap<u32, u64>,
    /// The pipes and sockets that the members had open.
    channels: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub processes: usize,
    pub descriptors: usize,
    pub temp_files: usize,
}

impl Census {
    /// `temp` is the host's temporary folder.
    pub fn new(host: u32, temp: PathBuf) -> Self {
        let (rests, members, channels) = Default::default();
        Self { host, temp, rests, members, channels }
    }

    /// Takes the host's descriptors now as those that it may keep.
    pub fn note_rest(&mut self) {
        self.rests.push(descriptors(self.host).len());
    }

    /// Goes back to the rest before the last.
    pub fn forget_rest(&mut self) {
        self.rests.pop();
    }

    /// Adds every descendant of the host, and `named`, in case those have got away already.
    pub fn enrol(&mut self, named: &[u32]) {
        let all = processes();
        let mut pending = [named, &[self.host]].concat();
        while let Some(id) = pending.pop() {
            pending.extend(all.iter().filter(|(_, it)| it.parent == id).map(|(child, _)| *child));
            if let Some(process) = all.get(&id).filter(|_| id != self.host) {
                self.members.insert(id, process.started);
                self.channels.extend(descriptors(id));
            }
        }
        // The host's own streams come from this process, and every test's forks pass them around.
        let ours = descriptors(std::process::id());
        let is_channel = |name: &str| name.starts_with("pipe:") || name.starts_with("socket:");
        let hosts = [0, 1, 2].map(|fd| link(format!("/proc/{}/fd/{fd}", self.host)));
        self.channels.retain(|it| {
            is_channel(it) && !ours.contains(it) && !hosts.contains(&Some(it.clone()))
        });
    }

    pub fn count(&self) -> Counts {
        let all = processes();
        let is_left = |(id, started): &(&u32, &u64)| {
            all.get(id).is_some_and(|it| {
                // A zombie whose parent is gone is the business of the machine's first process.
                let is_ours = it.parent == self.host || self.members.contains_key(&it.parent);
                it.started == **started && (!it.is_zombie || is_ours)
            })
        };
        let left: Vec<_> = self.members.iter().filter(is_left).map(|(id, _)| *id).collect();
        let others = all.keys().filter(|id| **id != self.host).flat_map(|id| descriptors(*id));
        let at_rest = self.rests.last().copied().unwrap_or(0);
        let in_host = descriptors(self.host).len().saturating_sub(at_rest);
        Counts {
            processes: left.len(),
            descriptors: in_host + others.filter(|it| self.channels.contains(it)).count(),
            temp_files: entries(&self.temp).count() + left.iter().flat_map(private_files).count(),
        }
    }
}

fn processes() -> BTreeMap<u32, Process> {
    let read = |folder: PathBuf| {
        let id = folder.file_name()?.to_str()?.parse().ok()?;
        let stat = String::from_utf8_lossy(&fs::read(folder.join("stat")).ok()?).into_owned();
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, started) = (fields[1].parse().ok()?, fields[19].parse().ok()?);
        Some((id, Process { parent, started, is_zombie: matches!(fields[0], "Z" | "X") }))
    };
    entries(Path::new("/proc")).filter_map(read).collect()
}

/// What is in a home folder that exists only in the process's namespace, and ends with that.
fn private_files(id: &u32) -> impl Iterator<Item = PathBuf> {
    entries(Path::new(&format!("/proc/{id}/root/run/tenure/home")))
}

fn descriptors(id: u32) -> Vec<String> {
    entries(Path::new(&format!("/proc/{id}/fd"))).filter_map(link).collect()
}

fn link(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.to_string_lossy().into_owned())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
