//! Secrets that reach the root while an agent runs, which no rule could name at the start.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tenure::Permission;
use tenure_fs::{READ, Root, Screen, WRITE};
use walkdir::{DirEntry, WalkDir};

use super::git_credentials::{GitFile, GitFolders};
use super::signs::{has_secret_name, is_in_packages, is_suspect};
use super::{secret_among, within};

/// Only the opening of a file is seen, not who writes it. A later change than this is taken for the
/// user's, who has put a real key in place of a guest's placeholder.
const TIME_TO_WRITE: Duration = Duration::from_secs(10);

/// Changes whenever a file does, and stays when a folder above it is moved.
type Stamp = (u64, u64, u64, i64, i64);

/// Judges a file when it is opened, as it would have been judged at the start.
pub(super) struct SecretScreen {
    root: Root,
    commands: tenure_exec::Settings,
    git: GitFolders,
    /// What allow rules name.
    allowed: BTreeSet<PathBuf>,
    /// When a guest last set about writing each file.
    written: Mutex<HashMap<PathBuf, SystemTime>>,
    is_secret: Mutex<HashMap<Stamp, bool>>,
}

impl SecretScreen {
    /// The `allowed` files stay open, and the `harmless` ones until they change.
    pub(super) fn new<'a>(
        root: Root,
        commands: tenure_exec::Settings,
        git: GitFolders,
        allowed: impl Iterator<Item = &'a str>,
        harmless: &[String],
    ) -> Self {
        let path = |name: &str| git.path_of(name).unwrap_or_else(|| root.path().join(name));
        let allowed = allowed.map(path).collect();
        let stamps = harmless.iter().filter_map(|name| stamp(&root.path().join(name)));
        let is_secret = Mutex::new(stamps.map(|it| (it, false)).collect());
        Self { root, commands, git, allowed, written: Mutex::default(), is_secret }
    }

    fn has_telling_name(&self, file: &Path) -> bool {
        let is_telling = |name| has_secret_name(name) || is_suspect(name);
        file.strip_prefix(self.root.path()).is_ok_and(is_telling)
    }

    fn holds_secret(&self, file: &Path) -> bool {
        let Some(stamp) = stamp(file) else { return false };
        if let Some(known) = self.is_secret.lock().get(&stamp) {
            return *known;
        }
        let is_secret = self.stand_in(file).is_some()
            || self.has_telling_name(file)
                && within(self.root.path(), file).is_none_or(|name| {
                    !secret_among(&self.root, &self.commands, &[name]).is_empty()
                });
        self.is_secret.lock().insert(stamp, is_secret);
        is_secret
    }
}

impl Screen for SecretScreen {
    fn watches(&self, file: &Path) -> bool {
        self.has_telling_name(file) || self.git.kind_of(file).is_some()
    }

    fn withholds(&self, file: &Path, permission: Permission) -> bool {
        // Every commit adds to a log.
        (permission == READ || self.git.kind_of(file) != Some(GitFile::Log))
            && self.watches(file)
            && !self.exempts(file)
            && self.holds_secret(file)
    }

    fn exempts(&self, file: &Path) -> bool {
        let written = self.written.lock().get(file).copied();
        let is_still_own = |then| changed_at(file).is_none_or(|now| now <= then + TIME_TO_WRITE);
        self.allowed.contains(file) || written.is_some_and(is_still_own)
    }

    fn stand_in(&self, file: &Path) -> Option<String> {
        self.git.kind_of(file)?.without_credentials(file)
    }

    fn note_write(&self, file: &Path) {
        if self.watches(file) && self.git.kind_of(file) != Some(GitFile::Log) {
            self.written.lock().insert(file.into(), SystemTime::now());
        }
    }

    fn admit_move(&self, from: &Path, to: &Path) -> bool {
        let is_package = |it: &Path| it.strip_prefix(self.root.path()).is_ok_and(is_in_packages);
        if is_package(from) && is_package(to) {
            return true;
        }
        let mut moved = Vec::new();
        for file in WalkDir::new(from).into_iter().flatten().map(DirEntry::into_path) {
            if self.withholds(&file, WRITE) {
                return false;
            }
            moved.extend(
                file.strip_prefix(from).map(|it| to.join(it)).ok().filter(|it| self.watches(it)),
            );
        }
        // What was open under its old name stays so.
        moved.iter().for_each(|file| self.note_write(file));
        true
    }
}

/// A copy may keep an old time of modification, but not of its status.
fn changed_at(file: &Path) -> Option<SystemTime> {
    let it = file.symlink_metadata().ok()?;
    SystemTime::UNIX_EPOCH
        .checked_add(Duration::from_secs(it.ctime().max(it.mtime()).try_into().ok()?))
}

/// `None` for what is no plain file.
fn stamp(file: &Path) -> Option<Stamp> {
    let it = file.symlink_metadata().ok().filter(|it| it.is_file())?;
    Some((it.dev(), it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
}
