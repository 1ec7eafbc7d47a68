//! What the host keeps of a command's sandbox, to hold it to the rules while it runs and afterwards.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_fs::Screen;
use tenure_kernel::Authority;
use tenure_process::{Access, NameRules, Support, Tree};

use super::created::CreatedPaths;
use super::file_rules::Findings;
use super::files::Files;
use super::git::{self, GIT, GitAccess, is_git, is_in_git};
use super::paths::ConfiguredPaths;
use super::scan::{Scan, Updates};
use crate::Changes;

pub(crate) struct Confined {
    pub(super) root: PathBuf,
    /// The root is a [throwaway copy](tenure_fs::Root::copy_of).
    pub(super) is_copy: bool,
    /// It was granted folders in which only some [new files](super::new_files) are allowed.
    pub(super) has_open_folders: bool,
    pub(super) authority: Authority,
    pub(super) scan: Arc<Scan>,
    pub(super) findings: Findings,
    pub(super) updates: Mutex<Option<Updates>>,
    pub(super) files: Files,
    pub(super) configured: ConfiguredPaths,
    /// The host's own files in the folders that it may read.
    pub(super) own_files: Vec<PathBuf>,
    pub(super) readable: Vec<PathBuf>,
    pub(super) screen: Option<Arc<dyn Screen>>,
    pub(super) changes: Option<Changes>,
    pub(super) created: Mutex<CreatedPaths>,
    pub(super) git: GitAccess,
    pub(super) runs_git: bool,
}

impl Confined {
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &std::ffi::OsStr)> {
        self.git.variables.iter().map(|(name, value)| (*name, value.as_os_str()))
    }

    /// Whether `authority` still gives all that the sandbox has.
    pub(crate) fn is_within(&self, authority: &Authority) -> bool {
        let then = &self.scan.rules;
        let Some(now) = then.changed_to(authority) else { return true };
        self.git.named.iter().all(|named| named.holds_under(&now))
            && (!self.files.writes_anything() || now.still_name(then, GIT.as_ref()))
            && self.findings.iter().all(|(path, finding)| {
                let mut granted = finding.rights.gained(finding.above);
                granted.all(|access| now.still_grant(then, path, finding.is_folder, access))
            })
    }

    /// The path by which rules know a file, if they do.
    pub(super) fn name_of<'a>(&self, path: &'a Path) -> Option<Cow<'a, Path>> {
        let in_git = || self.git.outside.iter().find_map(|folder| git::name_in(folder, path));
        path.strip_prefix(&self.root).ok().map(Cow::from).or_else(|| in_git().map(Cow::from))
    }

    /// Withholds each denied file that appears from `tree`, until that is gone. A mount stays with
    /// a file, so an editor that replaces the file takes the mount away.
    pub(crate) async fn withhold_what_appears(&self, tree: &Tree) {
        let Some(mut updates) = self.updates.lock().take() else { return };
        let pass_on = async {
            while let Some((path, access)) = updates.recv().await {
                let path = self.root.join(path);
                if self.withholds(&path, access) {
                    tree.withhold(&path, access).await;
                }
            }
        };
        tokio::select! {
            () = pass_on => {}
            () = tree.gone() => {}
        }
    }

    /// Whether there is anything for [`sweep`](Self::sweep) to do.
    pub(crate) fn needs_sweep(&self) -> bool {
        self.git.sweep.is_some()
    }

    /// Once the tree is gone: sets aside what it left for Git to run, and returns those files. This
    /// blocks.
    pub(crate) fn sweep(&self) -> Vec<PathBuf> {
        let Some(sweep) = &self.git.sweep else { return Vec::new() };
        let is_allowed = |path: &Path| {
            let named = self.name_of(path).zip(path.file_name().filter(|it| !is_git(it)));
            named.is_some_and(|(path, name)| {
                self.scan.rules.allows_by_name(&path, Access::Write, name)
            }) || self.configured.names(path, Access::Write)
        };
        sweep.after(&self.created_markers(), is_allowed)
    }

    /// The `.git`s in the root that the command may have put there.
    fn created_markers(&self) -> BTreeSet<PathBuf> {
        let (created, is_noted) =
            (std::mem::take(&mut *self.created.lock()), Support::detect().has_broker());
        let may_hide_one = !created.markers.is_empty() || !is_noted && self.runs_git;
        // If the root cannot be searched, the noted ones are all that there is to go by.
        let (mut markers, mut revealed) = (created.markers.clone(), BTreeSet::new());
        while let Ok((findings, _)) = self.scan.findings_now(&|| Ok(())) {
            markers.extend(git::markers(&self.root, &findings));
            let new = findings.iter().filter(|(path, it)| {
                (it.is_unsearched || is_in_git(path)) && !self.findings.contains_key(*path)
            });
            // A command can lock the folders around its repository.
            let folders = new.filter(|_| may_hide_one).flat_map(|(path, _)| path.ancestors());
            let folders = BTreeSet::from_iter(folders.map(|it| self.root.join(it)));
            let fresh = folders.into_iter().filter(|it| revealed.insert(it.clone()));
            if fresh.filter(|it| git::reveal(it)).count() == 0 {
                break;
            }
        }
        markers.retain(|it| {
            it.starts_with(&self.root)
                && self.files.allows(it, Access::Write)
                && (!is_noted || created.may_hold(it))
        });
        markers
    }
}
