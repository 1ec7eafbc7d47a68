//! Whether a command may read a repository's folders.

use std::fs;
use std::path::{Path, PathBuf};

use tenure_fs::READ;
use tenure_kernel::Error;
use tenure_process::Access;

use super::inquiry::{Inquirer, Inquiry};
use super::locate::Repository;
use super::on_disk::Denied;
use super::running::{LOST_AND_FOUND, RECOVERED, UNJUDGED_SUBMODULE};
use super::subfolder::SubfolderIndex;
use super::{GIT, Repositories, name_in};
use crate::confine::file_rules::{Findings, resource};
use crate::confine::files::Reason;

impl Repositories<'_> {
    /// Says whether the history can be read. It is one of `all` that are judged.
    pub(super) fn open_history(
        &mut self,
        repository: &Repository,
        all: &[Repository],
        findings: &Findings,
    ) -> Result<bool, Error> {
        let name = self.name_of(Some(repository), &repository.common);
        if self.is_hidden(repository, &name)
            && !self.configured.allow(&repository.marker, Access::Read)
        {
            return Ok(false);
        }
        if self.original.is_some_and(|it| !lends_history(it))
            && !self.configured.allow(&repository.common, Access::Read)
        {
            let why = "its repository lies apart from its `.git`, where no rule reaches";
            self.close_history(repository, Reason::new(why, None));
            return Ok(false);
        }
        if !self.configured.names(&repository.marker, Access::Read)
            && self.rules.limits_reading()
            && !self.is_named(&name, Access::Read, GIT.as_ref())
        {
            let needs = Some(resource(READ, &name));
            if let Some(why) = self.why_closed(repository, findings)? {
                self.close_history(repository, Reason::new(why, needs));
                return Ok(false);
            }
            let recovered = Some(repository.common.join(LOST_AND_FOUND)).filter(|it| it.exists());
            let is_unjudged = |own: &PathBuf| all.iter().all(|it| it.own != *own);
            let submodules = repository.submodules().into_iter().filter(is_unjudged);
            let submodules = submodules.map(|own| (own, UNJUDGED_SUBMODULE));
            for (folder, why) in submodules.chain(recovered.map(|it| (it, RECOVERED))) {
                self.files.withhold(&folder, Access::Read, Reason::new(why, needs.clone()));
            }
        }
        let is_whole = self.files.allows(self.root, Access::Read);
        if is_whole && repository.is_trusted && repository.own.join("HEAD").is_file() {
            let root = self.root;
            for folder in repository.folders().filter(|it| !it.starts_with(root)) {
                self.files.grant(folder, Access::Read);
                self.withhold_denied_in(folder);
            }
            if !repository.marker.starts_with(root) && repository.marker.is_file() {
                self.files.grant(&repository.marker, Access::Read);
            }
            if self.original.is_some() {
                // `git status` lists the top, and reads the ignore files on the way to the root.
                // Outside the root, a copy has only what the history shows anyway.
                if !repository.top().starts_with(root) {
                    self.files.grant(repository.top(), Access::Read);
                }
                // They hold the histories of submodules, which nobody has judged for the copy.
                for name in ["modules", "worktrees"] {
                    let reason = Reason::new("it belongs to another worktree", None);
                    self.files.withhold(&repository.common.join(name), Access::Read, reason);
                }
            }
            if self.original.is_none() && !repository.marker.starts_with(root) {
                self.access.index =
                    SubfolderIndex::new(&self.git, repository, root, &self.cache.index);
            }
            self.note_outside(repository);
        }
        Ok(true)
    }

    fn close_history(&mut self, repository: &Repository, reason: Reason) {
        let reason = Reason { is_history: true, ..reason };
        for folder in repository.folders() {
            self.files.withhold(folder, Access::Read, reason.clone());
        }
        self.note_outside(repository);
    }

    /// A copy shares its objects with the original, where a denied file may have been staged.
    fn why_closed(
        &mut self,
        here: &Repository,
        findings: &Findings,
    ) -> Result<Option<String>, Error> {
        let mut denied = self.denied(self.root, findings);
        denied.retain(|path| path.starts_with(here.top()));
        denied.extend(self.original.iter().flat_map(|it| self.denied(it, self.original_findings)));
        let inquiry = Inquiry::new(&self.inquirer(), here.clone(), denied);
        let why = inquiry.why_closed(self.rules, self.cache, self.ensure_live)?;
        self.open_histories.extend(why.is_none().then_some(inquiry));
        Ok(why)
    }

    pub(super) fn inquirer(&self) -> Inquirer {
        Inquirer {
            git: self.git.clone(),
            root: self.root.into(),
            secret_files: self.settings.secret_files.clone(),
            checkpoints: self.settings.cache.clone(),
        }
    }

    fn denied(&self, root: &Path, findings: &Findings) -> Denied {
        let lost = findings.iter().filter(|(_, it)| it.rights.lost(it.above) == Some(Access::Read));
        let denied = lost.filter(|(name, _)| self.rules.limit_on(name, Access::Read).is_some());
        denied.map(|(name, _)| root.join(name)).collect()
    }

    /// `name` is that of its folder.
    fn is_hidden(&self, repository: &Repository, name: &Path) -> bool {
        let mut names = repository.marker.strip_prefix(self.root).into_iter().chain([name]);
        self.own_files.iter().any(|own| repository.marker.starts_with(own))
            || names.any(|name| self.rules.limit_on(name, Access::Read).is_some())
    }

    fn note_outside(&mut self, repository: &Repository) {
        if !repository.common.starts_with(self.root) {
            self.access.outside.push(repository.common.clone());
        }
    }

    /// A Git folder outside the root is not searched, so this goes by its entries and by the paths
    /// that rules spell out. The rest is judged by name as it is used.
    fn withhold_denied_in(&mut self, folder: &Path) {
        let rules = self.rules;
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        let literal = rules.literal_limits().filter_map(|it| it.strip_prefix(GIT).ok());
        for path in entries.chain(literal.map(|it| folder.join(it))) {
            let is_denied = |access: &Access| {
                name_in(folder, &path).is_some_and(|name| rules.limit_on(&name, *access).is_some())
            };
            if let Some(access) = [Access::Read, Access::Write].into_iter().find(is_denied) {
                self.files.withhold(&path, access, None);
            }
        }
    }
}

/// Whether a copy of the root `original` may reach its repository. It may only if commands in that
/// root do, and by the same name, `.git`: otherwise the rules for it would not bind the copy.
fn lends_history(original: &Path) -> bool {
    Repository::around(original).is_some_and(|it| {
        it.is_trusted && (it.common == it.marker || !it.common.starts_with(original))
    })
}
