//! What a command gets of the Git folders in and around its root.
//!
//! They are read-only, unless the command runs Git or a rule names `.git`. Even then the files by
//! which Git runs programs stay read-only, unless a rule names that very file. And a history that
//! holds a denied file cannot be read. In a throwaway copy of a root, nothing makes them writable.

mod cache;
mod checkpoint;
mod config;
mod dangling;
mod exemptions;
mod history;
mod home;
mod inquiry;
mod likeness;
mod locate;
mod no_follow;
mod objects;
mod on_disk;
mod past;
mod per_repository;
mod query;
mod running;
mod search;
mod subfolder;
mod sweep;
mod tracked;
mod unnamed;
mod versions;
mod writing;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use tenure_kernel::Error;
use tenure_process::Access;

use super::file_rules::{FileRules, Findings};
use super::files::{Files, Reason};
use super::paths::ConfiguredPaths;
use crate::{EnsureLive, Settings};
pub(super) use cache::Cache;
use inquiry::Inquiry;
use locate::Repository;
pub use locate::is_git_folder;
pub(super) use no_follow::reveal;
pub(super) use query::Git;
use running::Histories;
pub(super) use running::Reader;
use subfolder::SubfolderIndex;
pub(super) use sweep::Sweep;
pub use tracked::git_folder;
pub(super) use writing::{NOT_RUNNING_GIT, OBEYED, not_running_git, read_only_in_copy};

pub(super) const GIT: &str = ".git";

/// The files in a repository's folder that Git runs or reads its settings from. `modules` and
/// `worktrees` hold more such folders.
const CONTROL_FILES: [&str; 12] = [
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "gitdir",
    "modules",
    "worktrees",
    "remotes",
    "branches",
    "info/attributes",
    "info/grafts",
    "objects/info/alternates",
];

/// Case is ignored, as some file systems ignore it.
pub(super) fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(GIT)
}

pub(super) fn is_in_git(path: &Path) -> bool {
    path.iter().any(is_git)
}

/// The innermost `.git` that `path` is or lies in.
pub(super) fn marker_around(path: &Path) -> Option<&Path> {
    path.ancestors().find(|it| it.file_name().is_some_and(is_git))
}

/// If `path` is, holds or lies in one of the [`CONTROL_FILES`]: the `.git` around it, and its name.
pub(super) fn control_file_at(path: &Path) -> Option<(&Path, &'static OsStr)> {
    let marker = marker_around(path.parent()?)?;
    let inner = path.strip_prefix(marker).ok()?;
    let mut control_files = CONTROL_FILES.into_iter().map(Path::new);
    let control_file = control_files.find(|it| inner.starts_with(it) || it.starts_with(inner))?;
    Some((marker, control_file.file_name()?))
}

/// The `.git`s among `findings`, by their absolute paths.
pub(super) fn markers(root: &Path, findings: &Findings) -> Vec<PathBuf> {
    let is_marker = |path: &&PathBuf| path.file_name().is_some_and(is_git);
    findings.keys().filter(is_marker).map(|path| root.join(path)).collect()
}

/// The path by which rules know a file of a Git `folder` that lies outside the root.
pub(super) fn name_in(folder: &Path, file: &Path) -> Option<PathBuf> {
    Some(Path::new(GIT).iter().chain(file.strip_prefix(folder).ok()?).collect())
}

/// A right that holds only for as long as every grant has a rule with `name` in it.
pub(super) struct Named {
    path: PathBuf,
    access: Access,
    name: OsString,
}

impl Named {
    pub(super) fn holds_under(&self, rules: &FileRules) -> bool {
        rules.allows_by_name(&self.path, self.access, &self.name)
    }
}

/// What a command gets of Git, besides the granted and withheld paths.
#[derive(Default)]
pub(super) struct GitAccess {
    /// The Git folders that the command may write.
    pub(super) writable: Vec<PathBuf>,
    /// The Git folders outside the root that the command may read.
    pub(super) outside: Vec<PathBuf>,
    pub(super) named: Vec<Named>,
    /// Files for the command's home folder.
    pub(super) home_files: Vec<(&'static str, Vec<u8>)>,
    pub(super) variables: Vec<(&'static str, OsString)>,
    pub(super) sweep: Option<Sweep>,
    pub(super) histories: Option<Histories>,
    pub(super) index: Option<SubfolderIndex>,
}

pub(super) struct Repositories<'a> {
    pub(super) root: &'a Path,
    /// The root that this one is a throwaway copy of.
    pub(super) original: Option<&'a Path>,
    /// What the rules find there.
    pub(super) original_findings: &'a Findings,
    pub(super) own_files: &'a [PathBuf],
    pub(super) rules: &'a FileRules,
    pub(super) settings: &'a Settings,
    pub(super) ensure_live: EnsureLive<'a>,
    pub(super) cache: &'a Cache,
    pub(super) git: Git,
    pub(super) runs_git: bool,
    pub(super) configured: &'a ConfiguredPaths,
    pub(super) files: &'a mut Files,
    pub(super) access: GitAccess,
    /// The histories that are open because they hold no denied file.
    pub(super) open_histories: Vec<Inquiry>,
}

impl Repositories<'_> {
    pub(super) fn decide(mut self, findings: &Findings) -> Result<GitAccess, Error> {
        let mut markers = markers(self.root, findings);
        let around = Repository::around(self.root);
        let in_root = around.iter().map(|it| &it.marker).filter(|it| it.starts_with(self.root));
        markers.extend(in_root.filter(|it| !markers.contains(it)).cloned().collect::<Vec<_>>());
        let is_nested = |marker: &&PathBuf| around.as_ref().is_none_or(|it| it.marker != **marker);
        let nested = markers.iter().filter(is_nested).cloned().filter_map(Repository::at);
        // A nested `.git` opens nothing outside the root but what the root's own does.
        let is_near = |it: &Repository| {
            it.common.starts_with(self.root)
                || around.as_ref().is_some_and(|outer| it.own.starts_with(&outer.own))
        };
        let repositories: Vec<_> = around.iter().cloned().chain(nested.filter(is_near)).collect();

        self.keep_only_named_grants();
        let (writes, is_copy) = (self.files.writes_anything(), self.original.is_some());
        for pointer in markers.iter().filter(|it| !repositories.iter().any(|at| at.own == **it)) {
            let reason = Reason::new("it tells Git where a repository is", None);
            self.files.withhold(pointer, Access::Write, reason);
        }
        for repository in &repositories {
            let is_readable = self.open_history(repository, &repositories, findings)?;
            if writes || is_copy {
                self.limit_writing(repository, is_readable)?;
            }
        }
        if writes && around.is_none() {
            self.protect_control_files(None, Vec::new())?;
        }
        let reads_root = self.files.allows(self.root, Access::Read);
        if around.as_ref().is_some_and(|it| it.top() != self.root || !reads_root) {
            // On its way up to `.git`, Git would stop at the first mount.
            self.access.variables.push(("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1".into()));
        }
        // Test suites and build scripts run Git too.
        if self.runs_git || is_copy || writes && !repositories.is_empty() {
            self.prepare_home(around.as_ref(), findings)?;
        }
        let inquirer = self.inquirer();
        let Self { git, mut access, rules, runs_git, open_histories, .. } = self;
        // Git itself is soon done, and changes the repository at each step.
        access.histories = (rules.limits_reading() && !runs_git)
            .then(|| Histories::new(inquirer, &repositories, open_histories));
        access.sweep =
            writes.then(|| Sweep::before(git, &markers, &repositories, &access.writable));
        Ok(access)
    }

    /// The path by which rules know a file. A Git folder outside the root goes by `.git`.
    fn name_of(&self, repository: Option<&Repository>, path: &Path) -> PathBuf {
        let in_root = path.strip_prefix(self.root).ok().map(Into::into);
        in_root.or_else(|| name_in(&repository?.common, path)).unwrap_or_else(|| path.into())
    }

    fn is_named(&mut self, path: &Path, access: Access, name: &OsStr) -> bool {
        let named = Named { path: path.into(), access, name: name.into() };
        let holds = named.holds_under(self.rules);
        self.access.named.extend(holds.then_some(named));
        holds
    }
}
