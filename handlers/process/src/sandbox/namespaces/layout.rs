//! From a policy to the steps that build a tree's file system.
//!
//! The mounts alone enforce all of the policy that they can. Landlock is no help for a folder that
//! lies under `/tmp`, where it has the rights of the private `/tmp`, and Linux 5.15 runs without it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::process::geteuid;

use super::Namespaces;
use crate::plan::{Action, Step};
use crate::reaper::mounts::{HOST_TERMINALS, SHARED_SHM, SHARED_TMP};
use crate::sandbox::links::Links;
use crate::sandbox::policy::{Entry, Origin, Policy};
use crate::{Rights, SpawnError};

/// Linux allows 100,000 mounts, which the host's own count towards.
const MAX_STEPS: usize = 80_000;

/// Where a private home folder can be mounted. The second is for a tree that is granted the first.
const HOME_MOUNTS: [&str; 2] = ["/run/tenure/home", "/dev/tenure/home"];

const DEV_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Adds the folders that a tree has for itself to `policy`, and returns its home folder.
pub(in crate::sandbox) fn add_private_folders(
    policy: &mut Policy,
    links: &mut Links,
    cwd: &Path,
) -> PathBuf {
    policy.remove(Path::new("/proc"));
    policy.remove(Path::new("/dev/pts"));
    policy.add(Path::new("/proc"), Origin::Private, Rights::READ);
    policy.add(Path::new("/dev"), Origin::Scaffold, Rights::NONE);
    policy.add(Path::new("/dev/tty"), Origin::Device, Rights::ALL);
    links.texts.extend(DEV_LINKS.map(|(link, text)| (link.into(), text.into())));

    let is_free = |path: &&str| policy.at(Path::new(path)).file.is_none();
    let home = Path::new(HOME_MOUNTS.into_iter().find(is_free).unwrap_or("/dev/shm"));
    for folder in [home, Path::new("/tmp"), Path::new("/dev/shm"), Path::new("/dev/pts")] {
        policy.add(folder, Origin::Private, Rights::ALL);
    }

    // The way to a root under `/tmp` must not be made of folders that the tree can write.
    let paths =
        policy.entries().map(|(path, _)| path).chain(links.texts.keys().map(PathBuf::as_path));
    let mut scaffolds = Vec::new();
    for path in paths.filter_map(Path::parent).chain(bare_folders(links, cwd)) {
        let (folder, entry) = policy.nearest(path);
        if entry.origin == Origin::Private && entry.rights.write {
            scaffolds.extend(path.iter().nth(folder.iter().count()).map(|name| folder.join(name)));
        }
    }
    for folder in scaffolds {
        policy.add(&folder, Origin::Scaffold, Rights::NONE);
    }
    home.into()
}

/// For each folder that the tree sees through a layer, where that is mounted.
pub(in crate::sandbox) type Layers = BTreeMap<PathBuf, CString>;

/// Puts a layer over each of `caches` that the policy leaves read-only as a whole.
pub(in crate::sandbox) fn add_layers(
    policy: &mut Policy,
    caches: BTreeSet<PathBuf>,
    namespaces: &Namespaces,
) -> Layers {
    let add = |cache: PathBuf| {
        let entry = policy.at(&cache);
        let is_plain = !entry.rights.write
            && entry.origin != Origin::Withheld
            && policy.beneath(&cache).next().is_none();
        // A layer cannot copy the folders of a user who is not mapped.
        let is_ours = cache.symlink_metadata().map_or(!entry.rights.read, |it| {
            it.is_dir() && it.uid() == geteuid().as_raw() && entry.rights.read
        });
        let layer = (is_plain && is_ours).then(|| namespaces.layer_over(&cache))??;
        policy.remove(&cache);
        policy.add(&cache, Origin::Private, Rights::ALL);
        Some((cache, layer))
    };
    caches.into_iter().filter_map(add).collect()
}

pub(in crate::sandbox) fn steps(
    policy: &Policy,
    links: &Links,
    layers: &Layers,
    cwd: &Path,
    terminal: Option<PathBuf>,
    temp_size: &str,
) -> Result<Vec<Step>, SpawnError> {
    let mut layout =
        Layout { policy, steps: Vec::new(), made: BTreeSet::new(), unsealed: Vec::new() };
    let pins = pins(policy);
    if policy.get(Path::new("/")).is_none() {
        layout.unsealed.push(Path::new("/"));
    }
    for (path, entry) in policy.entries() {
        match entry.origin {
            Origin::Private => layout.private(path, layers.get(path), temp_size),
            Origin::Scaffold => layout.scaffold(path, "755"),
            _ => layout.host(path, entry, pins.get(path)),
        }
    }
    for (link, text) in &links.texts {
        if policy.get(link).is_none() && layout.make_folders_above(link) {
            layout.push(link, Action::MakeLink(c_string(text)));
        }
    }
    for folder in bare_folders(links, cwd).filter(|folder| policy.get(folder).is_none()) {
        layout.make(folder, Action::MakeFolder);
    }
    if let Some(name) = terminal {
        // `ttyname` searches `/dev` for a terminal that is not in the tree's own `/dev/pts`.
        let (console, folder) = (Path::new("/dev/console"), HOST_TERMINALS.to_bytes());
        let source = c_string(Path::new(OsStr::from_bytes(folder)).join(name));
        layout.make(console, Action::MakeFile);
        layout.push(console, Action::Bind { source, is_writable: false });
    }
    for folder in std::mem::take(&mut layout.unsealed) {
        layout.push(folder, Action::Seal);
    }
    if layout.steps.len() > MAX_STEPS {
        let problem = "too many single files are granted or withheld; grant whole folders";
        return Err(SpawnError::Sandbox(problem.into()));
    }
    Ok(layout.steps)
}

/// The folders that must be there even if nothing in them is.
fn bare_folders<'a>(links: &'a Links, cwd: &'a Path) -> impl Iterator<Item = &'a Path> {
    links.detours.iter().map(PathBuf::as_path).filter(|folder| folder.is_dir()).chain([cwd])
}

/// For each writable entry, the folders in it that lie on the way to something withheld.
fn pins(policy: &Policy) -> BTreeMap<&Path, BTreeSet<&Path>> {
    let mut pins = BTreeMap::<_, BTreeSet<_>>::new();
    let withheld = policy.entries().filter(|(_, entry)| entry.origin == Origin::Withheld);
    for folder in withheld.flat_map(|(path, _)| path.ancestors().skip(1)) {
        let is_mount =
            |path: &&Path| policy.get(path).is_some_and(|it| !adds_nothing(policy, path, it));
        let Some(mount) = folder.ancestors().find(is_mount) else { continue };
        if mount != folder && policy.at(mount).rights.write && policy.at(mount).file.is_some() {
            pins.entry(mount).or_default().insert(folder);
        }
    }
    pins
}

struct Layout<'a> {
    policy: &'a Policy,
    steps: Vec<Step>,
    made: BTreeSet<&'a Path>,
    unsealed: Vec<&'a Path>,
}

impl<'a> Layout<'a> {
    fn private(&mut self, path: &'a Path, layer: Option<&CString>, size: &str) {
        let shared =
            |folder: &std::ffi::CStr| Action::Bind { source: folder.into(), is_writable: true };
        let action = match path.to_str() {
            Some("/proc") => Action::Proc,
            Some("/dev/pts") => Action::Terminals,
            Some("/dev/shm") => shared(SHARED_SHM),
            Some("/tmp") => shared(SHARED_TMP),
            _ if let Some(layer) = layer => shared(layer),
            _ => Action::Tmpfs { mode: c"700".into(), size: c_string(size) },
        };
        self.make(path, Action::MakeFolder);
        self.push(path, action);
    }

    fn scaffold(&mut self, path: &'a Path, mode: &str) {
        self.make(path, Action::MakeFolder);
        self.push(path, Action::Tmpfs { mode: c_string(mode), size: c"1m".into() });
        self.unsealed.push(path);
    }

    fn host(&mut self, path: &'a Path, entry: &Entry, pins: Option<&BTreeSet<&Path>>) {
        let Some(file) = entry.file else { return };
        let above = self.policy.above(path);
        let is_shown_already = shows_the_hosts(above);
        if entry.rights == Rights::NONE {
            return match file.kind {
                FileType::Directory if self.policy.beneath(path).next().is_some() => {
                    self.scaffold(path, "111");
                }
                _ if is_shown_already => self.push(path, Action::Cover),
                _ => {}
            };
        }
        // A device is written through a read-only mount too, where its mode cannot be changed.
        let is_writable = entry.rights.write && entry.origin != Origin::Device;
        if is_shown_already && !is_writable {
            return if above.rights.write {
                self.push(path, Action::Freeze)
            };
        }
        if adds_nothing(self.policy, path, entry) {
            return;
        }
        self.make(path, if entry.is_folder() { Action::MakeFolder } else { Action::MakeFile });
        let bind = Action::Bind { source: c_string(path), is_writable };
        if let Some(pins) = pins {
            // A mount point cannot be renamed or removed, even if another mount hides it. So the
            // pins go on a copy that is then hidden, and the folders stay parts of one mount.
            self.push(path, bind.clone());
            pins.iter().rev().for_each(|folder| self.push(folder, Action::Cover));
        }
        self.push(path, bind);
    }

    /// Makes a mount point, unless it is one of the host's files. Those are never added to.
    fn make(&mut self, path: &'a Path, action: Action) {
        if path.parent().is_some() && self.make_folders_above(path) && self.made.insert(path) {
            self.push(path, action);
        }
    }

    /// Says whether `path` lies in a file system of ours.
    fn make_folders_above(&mut self, path: &'a Path) -> bool {
        let Some(folder) = path.parent() else { return false };
        let (mount, entry) = self.policy.nearest(folder);
        let is_ours = match entry.origin {
            Origin::Private => entry.rights.write,
            Origin::Scaffold => true,
            _ => self.unsealed.contains(&mount),
        };
        if is_ours && mount != folder {
            self.make(folder, Action::MakeFolder);
        }
        is_ours
    }

    fn push(&mut self, path: &Path, action: Action) {
        let relative = path.strip_prefix("/").ok().filter(|path| !path.as_os_str().is_empty());
        self.steps.push(Step { path: c_string(relative.unwrap_or(Path::new("."))), action });
    }
}

/// Whether a writable entry lies in a writable mount. It gets none of its own, since nothing can be
/// renamed or linked from one mount to another.
fn adds_nothing(policy: &Policy, path: &Path, entry: &Entry) -> bool {
    let above = policy.above(path);
    shows_the_hosts(entry) && entry.rights.write && shows_the_hosts(above) && above.rights.write
}

fn shows_the_hosts(entry: &Entry) -> bool {
    entry.file.is_some() && entry.rights != Rights::NONE
}

/// A path with a NUL in it names no file, and neither does an empty one.
pub(in crate::sandbox) fn c_string(text: impl AsRef<Path>) -> CString {
    CString::new(text.as_ref().as_os_str().as_bytes()).unwrap_or_default()
}
