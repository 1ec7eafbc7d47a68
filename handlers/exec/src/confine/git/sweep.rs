//! Disables hooks and settings that a command has left for Git to run, where no sandbox could
//! prevent that: in a repository that it made, and in a rebase that it left unfinished.
//!
//! Nothing is deleted. A file is set aside under another name, which Git does not read.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, mkdirat, statat};

use super::config::{setting, split_entry};
use super::locate::Repository;
use super::no_follow::{create, names_in, read, set_aside, unlock};
use super::query::{Git, Stamp, stamp};
use super::{CONTROL_FILES, GIT};
use crate::confine::paths::trace;

/// So much fits a pipe, which lets all of it be written before Git's answer is read.
const MAX_CONFIG_BYTES: usize = 60 << 10;
/// The settings that `git init` and `git clone` write, and the user's name. `*` is any subsection.
const HARMLESS: &str = "core.repositoryformatversion core.filemode core.bare core.logallrefupdates \
    core.ignorecase core.symlinks core.precomposeunicode core.autocrlf core.eol \
    extensions.objectformat extensions.refstorage user.name user.email \
    remote.*.url remote.*.fetch remote.*.tagopt remote.*.promisor remote.*.partialclonefilter \
    branch.*.remote branch.*.merge submodule.active submodule.*.active submodule.*.url";
/// The files by which `git rebase --continue` runs programs.
const REBASE_FILES: [&str; 3] =
    ["rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"];

/// The repositories of a root, as they were before a command.
pub(in crate::confine) struct Sweep {
    git: Git,
    /// The inode numbers of their markers, which a rename leaves as they are.
    markers: BTreeSet<u64>,
    folders: Vec<PathBuf>,
    writable: Vec<Writable>,
}

/// The files to set aside, and harmless replacements for those that Git needs.
#[derive(Default)]
struct Hazards {
    files: Vec<PathBuf>,
    replacements: Vec<(PathBuf, Vec<u8>)>,
    /// A submodule's folder is reached from its `.git`, and from the repository around it.
    searched: BTreeSet<PathBuf>,
}

impl Hazards {
    fn replace(&mut self, file: PathBuf, harmless: Vec<u8>) {
        self.files.push(file.clone());
        self.replacements.push((file, harmless));
    }
}

struct Writable {
    folder: PathBuf,
    head: Option<Vec<u8>>,
    rebase: [Stamp; 3],
}

impl Sweep {
    pub(super) fn before(
        git: Git,
        markers: &[PathBuf],
        repositories: &[Repository],
        writable: &[PathBuf],
    ) -> Self {
        let note = |folder: &PathBuf| Writable {
            folder: folder.clone(),
            head: read(&folder.join("HEAD")),
            rebase: REBASE_FILES.map(|file| stamp(&folder.join(file))),
        };
        let written = repositories.iter().map(|it| &it.own).filter(|it| writable.contains(it));
        Self {
            git,
            markers: markers.iter().filter_map(|marker| inode(marker)).collect(),
            folders: repositories.iter().map(|it| it.common.clone()).collect(),
            writable: written.map(note).collect(),
        }
    }

    /// Sets aside what Git would run, and returns those files. The command may have made any of
    /// `markers`, and `is_allowed` says whether a rule names a file. This blocks.
    pub(in crate::confine) fn after(
        &self,
        markers: &BTreeSet<PathBuf>,
        is_allowed: impl Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let mut hazards = Hazards::default();
        for writable in &self.writable {
            writable.keep_recognisable();
            check_rebase(&writable.folder, writable.rebase, &mut hazards);
        }
        let is_new =
            |marker: &&PathBuf| inode(marker).is_some_and(|it| !self.markers.contains(&it));
        let is_known = |own: &Path| self.folders.iter().any(|known| own.starts_with(known));
        let is_module = |own: &Path| markers.iter().any(|it| own.starts_with(it.join("modules")));
        for marker in markers.iter().filter(is_new) {
            match Repository::at(marker.clone()) {
                Some(it) if it.own == *marker => self.check_new_repository(marker, &mut hazards),
                // Only those who may write a known repository's `worktrees` or `modules` can add
                // one.
                Some(it) if it.is_trusted && is_known(&it.own) => {}
                Some(it) if it.is_trusted && is_module(&it.own) => {
                    self.check_new_repository(&it.own, &mut hazards)
                }
                _ => hazards.files.push(marker.clone()),
            }
        }
        hazards.files.retain(|file| !is_allowed(file) && set_aside(file).is_some());
        hazards.replacements.iter().for_each(|(file, harmless)| _ = create(file, harmless));
        hazards.files
    }

    fn check_new_repository(&self, folder: &Path, hazards: &mut Hazards) {
        if !hazards.searched.insert(folder.into()) {
            return;
        }
        ["", "info", "objects", "objects/info"].iter().for_each(|it| _ = unlock(&folder.join(it)));
        for file in CONTROL_FILES.map(|name| folder.join(name)) {
            let has_only_samples =
                || names_in(&file).is_some_and(|all| all.iter().all(|it| it.ends_with(b".sample")));
            match link_on_the_way(folder, &file) {
                Some(link) => hazards.files.push(link),
                None if file.symlink_metadata().is_err() => {}
                None if file.ends_with("config") => {
                    self.harmless_part(&file)
                        .into_iter()
                        .for_each(|it| hazards.replace(file.clone(), it));
                }
                None if file.ends_with("modules") => self.check_modules(file, hazards),
                None if has_only_samples() => {}
                None => hazards.files.push(file),
            }
        }
        check_rebase(folder, [None; 3], hazards);
    }

    /// A submodule's name may have slashes, so its folder can lie at any depth.
    fn check_modules(&self, folder: PathBuf, hazards: &mut Hazards) {
        match names_in(&folder) {
            Some(names) if names.iter().any(|it| it == b"HEAD") && !folder.ends_with("modules") => {
                self.check_new_repository(&folder, hazards);
            }
            Some(names) => {
                let inner = names.iter().map(|name| folder.join(OsStr::from_bytes(name)));
                inner.for_each(|it| self.check_modules(it, hazards));
            }
            None => hazards.files.push(folder),
        }
    }

    /// `None` if all of the config is harmless.
    fn harmless_part(&self, file: &Path) -> Option<Vec<u8>> {
        let list = ["config", "--file", "-", "--no-includes", "--list", "-z"].map(OsStr::new);
        let text = read(file).filter(|text| text.len() < MAX_CONFIG_BYTES);
        let Some(entries) = text.and_then(|text| self.git.output(&list, &text).ok()?) else {
            return Some(Vec::new());
        };
        let is_harmless = |key: &str| {
            let (first, last) = (key.split('.').next(), key.rsplit('.').next());
            let general = first.zip(last).map(|(section, name)| format!("{section}.*.{name}"));
            HARMLESS.split_whitespace().any(|it| it == key || Some(it) == general.as_deref())
        };
        // A submodule's config names the folder of its files, whose `.git` points back. A detour on
        // the way there could be turned elsewhere later.
        let is_own_worktree = |value: &[u8]| {
            let (top, passed) = trace(&file.with_file_name(OsStr::from_bytes(value)));
            passed.iter().all(|step| file.starts_with(step) || top.starts_with(step))
                && Repository::at(top.join(GIT)).is_some_and(|it| Some(&*it.own) == file.parent())
        };
        let entries = entries.split(|byte| *byte == 0).filter(|it| !it.is_empty()).map(split_entry);
        let (kept, dropped): (Vec<_>, Vec<_>) = entries.partition(|(key, value)| {
            is_harmless(key) || key == "core.worktree" && is_own_worktree(value)
        });
        let lines = kept.iter().map(|(key, value)| setting(key, &String::from_utf8_lossy(value)));
        (!dropped.is_empty() || !has_one_name(file)).then(|| lines.collect::<String>().into())
    }
}

impl Writable {
    /// Git passes over a `.git` that lacks these, and takes the folder above for a repository if
    /// that has them, along with any `config` in it.
    fn keep_recognisable(&self) {
        let (Some(before), Some(folder)) = (&self.head, unlock(&self.folder)) else {
            return;
        };
        let is_valid = |head: Vec<u8>| {
            head.starts_with(b"ref: refs/")
                || head.get(..40).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
        };
        let head = self.folder.join("HEAD");
        if !read(&head).is_some_and(is_valid) {
            set_aside(&head);
            create(&head, before);
        }
        // A linked worktree has them in its common folder.
        if statat(&folder, "commondir", AtFlags::SYMLINK_NOFOLLOW).is_ok() {
            return;
        }
        for name in ["objects", "refs"] {
            let path = self.folder.join(name);
            if unlock(&path).is_none() && !path.join(".").is_dir() {
                set_aside(&path);
                let _ = mkdirat(&folder, name, Mode::from(0o777));
            }
        }
    }
}

/// `before` has the stamps of the [`REBASE_FILES`] from before the command.
fn check_rebase(folder: &Path, before: [Stamp; 3], hazards: &mut Hazards) {
    ["rebase-merge", "sequencer"].iter().for_each(|it| _ = unlock(&folder.join(it)));
    for (name, before) in REBASE_FILES.into_iter().zip(before) {
        let (file, is_todo) = (folder.join(name), name.ends_with("todo"));
        if let Some(link) = link_on_the_way(folder, &file) {
            hazards.files.push(link);
            continue;
        }
        if stamp(&file).is_none_or(|now| Some(now) == before) {
            continue;
        }
        let Some(text) = read(&file) else {
            hazards.files.push(file);
            continue;
        };
        let runs_something = |line: &&[u8]| {
            let first = line.trim_ascii_start().split(u8::is_ascii_whitespace).next();
            // A strategy's name becomes a part of a program's.
            matches!(first, Some(b"exec" | b"x")) || !is_todo && line.contains(&b'/')
        };
        let (dropped, kept): (Vec<_>, Vec<_>) =
            text.split_inclusive(|byte| *byte == b'\n').partition(runs_something);
        match (dropped.is_empty() && has_one_name(&file), name.ends_with("strategy")) {
            (true, _) => {}
            (false, true) => hazards.files.push(file),
            // Without the other lines, the rebase would drop the commits that are still to come.
            (false, false) => hazards.replace(file, kept.concat()),
        }
    }
}

/// Whatever lies behind a link could be written later.
fn link_on_the_way(folder: &Path, file: &Path) -> Option<PathBuf> {
    file.ancestors().take_while(|it| *it != folder).find(|it| it.is_symlink()).map(Into::into)
}

/// Through a second name, a later command could write it.
fn has_one_name(file: &Path) -> bool {
    file.symlink_metadata().is_ok_and(|it| it.nlink() == 1)
}

fn inode(path: &Path) -> Option<u64> {
    Some(path.symlink_metadata().ok()?.ino())
}
