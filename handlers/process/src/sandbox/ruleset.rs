//! The Landlock ruleset: files, and the reach of signals and Unix sockets.
//!
//! Landlock grants whole folders, and cannot take a part back. Where mounts do not take it back
//! either, the folders on the way to that part are *split*: they go without the right, their present
//! entries get it one by one, and the broker acts for the tree on entries that come later.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io, iter};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fcntl_getfl, fstat, openat2};
use rustix::io::Errno;

use super::policy::{Entry, Origin, Policy};
use super::support::abi;
use super::{Backend, Rights};
use crate::SpawnError;
use crate::error::is_out_of_descriptors;

type Flags = BitFlags<AccessFs>;

const READ: Flags = make_bitflags!(AccessFs::{ReadDir | ReadFile | Execute});
const MAKE: Flags = make_bitflags!(AccessFs::{MakeDir | MakeReg | MakeSym | MakeFifo});
const WRITE: Flags = make_bitflags!(AccessFs::{
    WriteFile | Truncate | Refer | RemoveDir | RemoveFile
        | MakeDir | MakeReg | MakeSym | MakeFifo | MakeSock
});
const DEVICE: Flags = make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | IoctlDev});

/// What a call needs of Landlock.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Read,
    /// To write or remove what exists.
    Change,
    Make,
}

#[derive(Debug, Default)]
pub(super) struct Splits {
    /// The split folders, and the rights that each goes without.
    lost: BTreeMap<PathBuf, Flags>,
    /// The rights that even their entries go without.
    brokered: Flags,
}

impl Splits {
    /// With `brokers_making`, the tree can itself add no entry to a granted folder.
    pub(super) fn of(policy: &Policy, backend: Backend, brokers_making: bool) -> Self {
        let mut splits = Self::default();
        if brokers_making {
            splits.brokered = MAKE;
            let is_granted =
                |it: &Entry| it.origin == Origin::Granted && it.rights.write && it.is_folder();
            for (folder, _) in policy.entries().filter(|(_, entry)| is_granted(entry)) {
                splits.split_down_to(policy, folder, MAKE);
            }
        }
        for (path, entry) in policy.entries() {
            let lacked = (READ | WRITE) & !flags_for(entry.rights);
            let lost = match backend {
                Backend::Landlock if entry.origin != Origin::Withheld => continue,
                // The names in a folder tell nothing about a file's contents.
                Backend::Landlock if entry.file.is_some() && !entry.is_folder() => {
                    lacked & !AccessFs::ReadDir
                }
                Backend::Landlock => lacked,
                // What does not exist cannot be mounted on.
                _ if entry.origin == Origin::Withheld && entry.file.is_none() => {
                    if policy.above(path).rights.write { MAKE } else { continue }
                }
                // Nor can a mount be written without being read.
                _ if entry.rights.write && !entry.rights.read => READ,
                _ => continue,
            };
            path.parent().into_iter().for_each(|folder| splits.split_down_to(policy, folder, lost));
        }
        splits
    }

    /// From the top down, since a folder has the rights of all those above it.
    fn split_down_to(&mut self, policy: &Policy, last: &Path, lost: Flags) {
        let mut held = Flags::empty();
        for folder in Vec::from_iter(last.ancestors()).into_iter().rev() {
            held |= policy.get(folder).map_or(Flags::empty(), |it| flags_for(it.rights));
            if held.intersects(lost) {
                *self.lost.entry(folder.into()).or_default() |= held & lost;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lost.is_empty()
    }

    pub(super) fn any_for_reading(&self) -> bool {
        self.lost.values().any(|lost| lost.intersects(READ))
    }

    /// Whether Landlock may lack what is needed at `path`, although the policy allows it.
    pub(super) fn affect(&self, path: &Path, need: Need) -> bool {
        let needed = match need {
            Need::Read => READ,
            Need::Change => WRITE & !MAKE,
            Need::Make => MAKE,
        };
        !self.is_empty() && path.ancestors().any(|folder| self.lost_at(folder).intersects(needed))
    }

    fn lost_at(&self, path: &Path) -> Flags {
        self.lost.get(path).copied().unwrap_or_default()
    }
}

fn flags_for(Rights { read, write }: Rights) -> Flags {
    let given = |has, flags| if has { flags } else { Flags::empty() };
    given(read, READ) | given(write, WRITE)
}

/// A ruleset that is being filled.
pub(super) struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
    /// The rights that no path needs a rule for.
    everywhere: Flags,
    /// For the paths that the host cannot open, as they exist only in the tree's namespace.
    pub(super) late: Vec<(PathBuf, u64)>,
    /// The inode numbers of the files and folders that were granted reading.
    pub(super) readable: BTreeSet<u64>,
}

impl Rules {
    pub(super) fn new(version: u32) -> Result<Self, SpawnError> {
        // A right that a later version adds is not denied until it has been given a place above.
        let abi = ABI::from(version.min(abi::UNIX_PATHS) as i32);
        let create = || {
            let mut ruleset = Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(abi))?;
            if version >= abi::SCOPES {
                ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
            }
            ruleset.create()
        };
        let ruleset = create().map_err(|cause| refusal(&cause, ""))?;
        Ok(Self {
            ruleset,
            abi,
            everywhere: Flags::empty(),
            late: Vec::new(),
            readable: BTreeSet::new(),
        })
    }

    pub(super) fn add_policy(
        &mut self,
        policy: &Policy,
        splits: &Splits,
    ) -> Result<(), SpawnError> {
        for (path, entry) in policy.entries() {
            let flags = flags_at(entry) & !splits.lost_at(path);
            match entry.origin {
                _ if self.everywhere.contains(flags) => {}
                Origin::Private => self.add_late(path, flags),
                _ => self.add_path(path, flags, ResolveFlags::NO_SYMLINKS)?,
            }
        }
        for (folder, lost) in &splits.lost {
            let entry = policy.at(folder);
            let flags = flags_for(entry.rights) & *lost & !splits.brokered;
            if flags.is_empty() || matches!(entry.origin, Origin::Private | Origin::Scaffold) {
                continue;
            }
            for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
                if policy.get(&path).is_none() {
                    let flags = flags & !splits.lost_at(&path);
                    self.add_path(&path, flags, ResolveFlags::NO_SYMLINKS)?;
                }
            }
        }
        Ok(())
    }

    /// Lets everything be read, for a file system that holds only what may be. Bundlers and runtimes
    /// list each folder above their own.
    pub(super) fn add_all_that_is_visible(&mut self) {
        self.add_late(Path::new("/"), READ);
        self.everywhere = READ;
    }

    /// Lets the tree run what `link` leads to, which may have no name any more.
    pub(super) fn add_magic_link(&mut self, link: &Path) -> Result<(), SpawnError> {
        self.add_path(link, READ, ResolveFlags::empty())
    }

    /// Lets `/dev/stdout` and its like be opened, for no more than the stream already allows.
    pub(super) fn add_stream(&mut self, stream: BorrowedFd<'_>) {
        let kind = fstat(stream).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let flags = match fcntl_getfl(stream).map(|flags| flags & OFlags::RWMODE) {
            Ok(OFlags::RDWR) => DEVICE,
            Ok(OFlags::WRONLY) => DEVICE & !AccessFs::ReadFile,
            _ => AccessFs::ReadFile.into(),
        };
        if matches!(kind, Ok(FileType::RegularFile | FileType::CharacterDevice)) {
            // A file that has no name takes no rule, and needs none.
            let _ = self.add(stream, flags);
        }
    }

    pub(super) fn finish(self) -> Result<OwnedFd, SpawnError> {
        Option::from(self.ruleset)
            .ok_or_else(|| SpawnError::Sandbox("Landlock made no ruleset".into()))
    }

    fn add_late(&mut self, folder: &Path, flags: Flags) {
        self.late.push((folder.into(), (flags & AccessFs::from_all(self.abi)).bits()));
    }

    fn add_path(&mut self, path: &Path, flags: Flags, how: ResolveFlags) -> Result<(), SpawnError> {
        if flags.is_empty() {
            return Ok(());
        }
        let added = match openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), how) {
            Ok(fd) => self.add(fd.as_fd(), flags),
            Err(
                Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG,
            ) => Ok(()),
            Err(errno) => Err(errno.into()),
        };
        added.map_err(|cause| refusal(&cause, &format!("cannot grant {path:?}: ")))
    }

    fn add(&mut self, fd: BorrowedFd<'_>, flags: Flags) -> io::Result<()> {
        let stat = fstat(fd)?;
        let is_folder = FileType::from_raw_mode(stat.st_mode) == FileType::Directory;
        let possible = if is_folder { AccessFs::from_all } else { AccessFs::from_file };
        let flags = flags & possible(self.abi);
        if flags.contains(AccessFs::ReadFile) {
            self.readable.insert(stat.st_ino);
        }
        if !flags.is_empty() {
            (&mut self.ruleset).add_rule(PathBeneath::new(fd, flags)).map_err(io::Error::other)?;
        }
        Ok(())
    }
}

fn flags_at(entry: &Entry) -> Flags {
    let is_device = entry.file.is_some_and(|file| file.kind == FileType::CharacterDevice);
    match entry.origin {
        Origin::Device => DEVICE,
        _ if entry.is_own() && entry.rights.write => READ | WRITE | DEVICE | AccessFs::ResolveUnix,
        _ if is_device && entry.rights == Rights::ALL => DEVICE,
        _ => flags_for(entry.rights),
    }
}

/// Running out of descriptors is temporary, so it must not be reported as a missing sandbox.
fn refusal(cause: &(dyn Error + 'static), context: &str) -> SpawnError {
    let causes = iter::successors(Some(cause), |cause| (*cause).source());
    if causes.filter_map(|cause| cause.downcast_ref()).any(is_out_of_descriptors) {
        return SpawnError::OutOfDescriptors;
    }
    SpawnError::Sandbox(format!("{context}{cause}"))
}
