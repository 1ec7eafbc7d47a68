//! What a command may write of a repository's folders, and of the files that Git obeys elsewhere.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use tenure_fs::WRITE;
use tenure_kernel::Error;
use tenure_process::Access;

use super::locate::{Repository, marker_of_worktree};
use super::{CONTROL_FILES, GIT, Repositories, is_git, is_in_git};
use crate::confine::file_rules::resource;
use crate::confine::files::Reason;
use crate::confine::paths::trace;

/// What a repository's folder holds for its main worktree alone.
const OF_ONE_WORKTREE: [&str; 5] = ["HEAD", "index", "rebase-merge", "rebase-apply", "sequencer"];

pub(in crate::confine) const NOT_RUNNING_GIT: &str = "only a command that runs `git` may write it";

pub(in crate::confine) const OBEYED: &str = "Git runs or obeys it, so it stays as it was";

pub(in crate::confine) fn not_running_git(marker: &Path) -> Reason {
    Reason::new(NOT_RUNNING_GIT, Some(resource(WRITE, marker)))
}

pub(in crate::confine) fn read_only_in_copy() -> Reason {
    Reason::new("a task can read Git's files, but cannot change them", None)
}

impl Repositories<'_> {
    /// A broad rule does not reach into a `.git`, and one for `.git` does not reach what Git obeys.
    pub(super) fn keep_only_named_grants(&mut self) {
        let root = self.root;
        let in_git = |path: &Path| path.strip_prefix(root).is_ok_and(is_in_git);
        let mut wanted =
            self.files.take_grants(|path, access| access == Access::Write && in_git(path));
        let literal = self.rules.literal_writes().filter(|path| is_in_git(path));
        wanted.extend(literal.map(|path| self.root.join(path)));
        for path in wanted {
            let relative = path.strip_prefix(self.root).unwrap_or(&path);
            let inner: Vec<_> = relative.iter().skip_while(|name| !is_git(name)).collect();
            let is_control_file =
                |name: &&OsStr| CONTROL_FILES.iter().any(|it| Path::new(it).ends_with(name));
            let name = inner.into_iter().rfind(is_control_file).unwrap_or(GIT.as_ref());
            if self.is_named(relative, Access::Write, name) {
                self.files.grant(&path, Access::Write);
            }
        }
        for path in self.configured.written().filter(|path| in_git(path)) {
            self.files.grant(path, Access::Write);
        }
    }

    pub(super) fn limit_writing(
        &mut self,
        repository: &Repository,
        is_readable: bool,
    ) -> Result<(), Error> {
        if is_readable {
            match self.why_read_only(repository) {
                None => self.open_for_writing(repository),
                Some(reason) => {
                    let closed =
                        repository.folders().filter(|it| !self.access.writable.contains(it));
                    closed.for_each(|it| self.files.withhold(it, Access::Write, reason.clone()));
                }
            }
        }
        // A hook, or the whole folder, is often a link to a file among the others.
        let hooks = repository.common.join("hooks");
        let in_hooks = fs::read_dir(&hooks).into_iter().flatten().flatten();
        let links = in_hooks.filter(|it| it.file_type().is_ok_and(|it| it.is_symlink()));
        let mut control_files = Vec::from_iter(links.map(|it| it.path()));
        let is_written = |folder: &&PathBuf| self.files.writable().any(|it| it.starts_with(folder));
        let written = repository.folders().filter(is_written);
        control_files.extend(written.flat_map(|it| CONTROL_FILES.map(|name| it.join(name))));
        control_files.extend([hooks, repository.common.join("config")]);
        self.protect_control_files(Some(repository), control_files)?;
        self.protect_other_worktrees(repository);
        Ok(())
    }

    fn why_read_only(&mut self, repository: &Repository) -> Option<Reason> {
        if self.original.is_some() {
            return Some(read_only_in_copy());
        }
        if !repository.is_trusted {
            return Some(Reason::new("its `.git` could have been pointed at any repository", None));
        }
        if !repository.marker.starts_with(self.root) {
            let why = "the root is a subfolder, and Git could not keep the files outside in step";
            return Some(Reason::new(why, None));
        }
        let name = self.name_of(Some(repository), &repository.common);
        let top = if repository.own == repository.marker { repository.top() } else { self.root };
        let is_open = self.runs_git
            && self.files.allows(top, Access::Write)
            && self.rules.limit_on(&name, Access::Write).is_none()
            || self.configured.names(&repository.marker, Access::Write)
            || self.is_named(&name, Access::Write, GIT.as_ref());
        (!is_open).then(|| not_running_git(&name))
    }

    fn open_for_writing(&mut self, repository: &Repository) {
        // An outer repository has withheld its `modules` and `worktrees`.
        for folder in repository.folders() {
            self.files.grant(folder, Access::Write);
            self.access.writable.push(folder.clone());
        }
        if !repository.common.starts_with(self.root) && repository.common != repository.own {
            for name in OF_ONE_WORKTREE {
                self.files.withhold(&repository.common.join(name), Access::Write, elsewhere());
            }
        }
    }

    /// Git takes a worktree that it cannot see for deleted, and would prune its index and `HEAD`.
    fn protect_other_worktrees(&mut self, repository: &Repository) {
        let folder = repository.common.join("worktrees");
        if !self.files.allows(&folder, Access::Write) {
            return;
        }
        for own in fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()) {
            if marker_of_worktree(&own).is_some_and(|marker| !marker.starts_with(self.root)) {
                self.files.withhold(&own, Access::Write, elsewhere());
            }
        }
    }

    /// Protects what the settings of Git point at, in addition to `control_files`.
    pub(super) fn protect_control_files(
        &mut self,
        repository: Option<&Repository>,
        control_files: Vec<PathBuf>,
    ) -> Result<(), Error> {
        let config = self.cache.config(&self.git, repository)?;
        for path in config.control_files.iter().chain(&control_files) {
            let (real, passed) = trace(path);
            let writable = passed.iter().filter(|it| self.files.allows(it, Access::Write));
            let links = Vec::from_iter(writable.filter(|step| step.is_symlink()));
            links.into_iter().chain([&real]).for_each(|path| self.protect(repository, path));
        }
        Ok(())
    }

    /// Keeps a file that Git obeys from being written, unless it is named.
    fn protect(&mut self, repository: Option<&Repository>, path: &Path) {
        let (Some(name), relative) = (path.file_name(), self.name_of(repository, path)) else {
            return;
        };
        if !self.files.allows(path, Access::Write)
            || self.configured.names(path, Access::Write)
            || self.is_named(&relative, Access::Write, name)
        {
            return;
        }
        let needs = Some(resource(WRITE, &relative)).filter(|_| relative.is_relative());
        self.files.withhold(path, Access::Write, Reason::new(OBEYED, needs));
    }
}

fn elsewhere() -> Reason {
    Reason::new("it belongs to another worktree", None)
}
