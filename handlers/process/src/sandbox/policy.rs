//! What a sandbox says about each path. The mounts, the Landlock ruleset and the broker are all
//! derived from this one table, so that they agree.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, lstat, statx};
use rustix::io::Errno;

use super::{Access, PathRule, Rights};
use crate::plan::FileId;

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Why a path has an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// One of the system's files. None of them is a socket.
    System,
    /// It can be read and written, but not changed.
    Device,
    Granted,
    /// It has fewer rights than the folder that it lies in.
    Withheld,
    /// The host's folder for this tree alone.
    TempDir,
    /// It exists only in the tree's mount namespace.
    Private,
    /// An empty folder in that namespace, which is there to hold mounts.
    Scaffold,
}

/// The rights at a path, which hold beneath it down to the next entry.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) rights: Rights,
    pub(super) origin: Origin,
    /// `None` if the host has no such file.
    pub(super) file: Option<FileInfo>,
}

impl Entry {
    const OUTSIDE: Self = Self { rights: Rights::NONE, origin: Origin::Scaffold, file: None };

    pub(super) fn is_folder(&self) -> bool {
        self.file.is_some_and(|file| file.kind == FileType::Directory)
    }

    /// Whether the tree's own sockets may lie here, and nobody else's.
    pub(super) fn is_own(&self) -> bool {
        matches!(self.origin, Origin::TempDir | Origin::Private)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FileInfo {
    pub(super) kind: FileType,
    pub(super) identity: FileId,
}

impl FileInfo {
    /// Of a link, it describes the link itself.
    pub(super) fn at(path: &Path) -> Option<Self> {
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::CTIME | StatxFlags::BTIME;
        let stat = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, wanted).ok()?;
        let kind = FileType::from_raw_mode(stat.stx_mode.into());
        // A folder changes with each entry, and cannot be unlinked and linked again as a file can.
        let by_birth = kind == FileType::Directory && stat.stx_mask & StatxFlags::BTIME.bits() != 0;
        let time = if by_birth { stat.stx_btime } else { stat.stx_ctime };
        let identity =
            (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_ino, time.tv_sec, time.tv_nsec);
        Some(Self { kind, identity })
    }
}

/// All paths in it are absolute, and have no link in them but perhaps a withheld one's last name.
#[derive(Debug, Default)]
pub(super) struct Policy {
    entries: BTreeMap<PathBuf, Entry>,
    /// The same, for the broker, which asks several times for each call. Comparing paths is slow.
    index: HashMap<OsString, Entry>,
}

impl Policy {
    /// At one path, withholding beats granting. Otherwise the deeper rule decides.
    pub(super) fn new(system: &[PathBuf], granted: &[PathRule], withheld: &[PathRule]) -> Self {
        let mut rules = BTreeMap::<&Path, Vec<(Origin, Access)>>::new();
        for path in system {
            rules.entry(path).or_default().push((Origin::System, Access::Read));
        }
        for rule in granted {
            rules.entry(&rule.path).or_default().push((Origin::Granted, rule.access));
        }
        for rule in withheld {
            rules
                .entry(nearest_known(&rule.path))
                .or_default()
                .push((Origin::Withheld, rule.access));
        }
        let mut policy = Self::default();
        for (path, rules) in rules {
            policy.apply(path, &rules);
        }
        for device in DEVICES {
            policy.add(device.as_ref(), Origin::Device, Rights::ALL);
        }
        policy
    }

    /// Called for a folder before anything in it.
    fn apply(&mut self, path: &Path, rules: &[(Origin, Access)]) {
        let (above, file) = (*self.at(path), FileInfo::at(path));
        let can_be_granted = file.is_some_and(|file| file.kind != FileType::Symlink);
        let mut entry = Entry { file, ..above };
        let mut is_needed = false;
        for &(origin, access) in rules {
            let before = entry.rights;
            match (origin, access) {
                (Origin::Withheld, Access::Read) => entry.rights = Rights::NONE,
                (Origin::Withheld, Access::Write) => entry.rights.write = false,
                _ if !can_be_granted => continue,
                (_, Access::Read) => entry.rights.read = true,
                (_, Access::Write) => entry.rights.write = true,
            }
            // A grant that adds nothing is kept, since a private folder may come between the two.
            if origin == Origin::Granted || entry.rights != before {
                (entry.origin, is_needed) = (origin, true);
            }
        }
        if is_needed {
            self.insert(path, entry);
        }
    }

    /// Adds an entry that inherits no rights from those above it, unless `path` has one.
    pub(super) fn add(&mut self, path: &Path, origin: Origin, rights: Rights) {
        let is_the_hosts = !matches!(origin, Origin::Private | Origin::Scaffold);
        let file = is_the_hosts.then(|| FileInfo::at(path)).flatten();
        if (file.is_some() || !is_the_hosts) && self.get(path).is_none() {
            self.insert(path, Entry { rights, origin, file });
        }
    }

    fn insert(&mut self, path: &Path, entry: Entry) {
        // Spelled in one way only, with no doubled or final slash.
        let path = PathBuf::from_iter(path);
        self.index.insert(path.clone().into(), entry);
        self.entries.insert(path, entry);
    }

    /// Drops the entries at and beneath `path`.
    pub(super) fn remove(&mut self, path: &Path) {
        for (dropped, _) in
            self.entries.extract_if(PathBuf::from(path).., |it, _| it.starts_with(path))
        {
            self.index.remove(dropped.as_os_str());
        }
    }

    /// Each folder comes before what is in it.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter().map(|(path, entry)| (path.as_path(), entry))
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Entry> {
        self.index.get(path.as_os_str())
    }

    /// The entry that decides about `path`, and where it stands.
    pub(super) fn nearest<'a>(&self, path: &'a Path) -> (&'a Path, &Entry) {
        let found = path.ancestors().find_map(|path| Some((path, self.get(path)?)));
        found.unwrap_or((Path::new("/"), &Entry::OUTSIDE))
    }

    pub(super) fn at(&self, path: &Path) -> &Entry {
        self.nearest(path).1
    }

    /// The entry that decides about the folder that `path` lies in.
    pub(super) fn above(&self, path: &Path) -> &Entry {
        path.parent().map_or(&Entry::OUTSIDE, |folder| self.at(folder))
    }

    /// The entries within `folder`, at any depth.
    pub(super) fn beneath<'a>(
        &'a self,
        folder: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Entry)> {
        let after = self.entries.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after
            .map(|(path, entry)| (path.as_path(), entry))
            .take_while(move |(path, _)| path.starts_with(folder))
    }

    /// Whether something in `folder` is withheld, which renaming the folder would free.
    pub(super) fn holds_withheld(&self, folder: &Path) -> bool {
        self.beneath(folder).any(|(_, entry)| entry.origin == Origin::Withheld)
    }
}

/// `path`, or the folder that keeps the host from looking at it. A tree could give that folder its
/// permissions back, so all of it is withheld instead.
fn nearest_known(path: &Path) -> &Path {
    let is_known = |path: &&Path| matches!(lstat(*path), Ok(_) | Err(Errno::NOENT | Errno::NOTDIR));
    path.ancestors().find(is_known).unwrap_or(path)
}
