//! Whether a repository holds a file that may not be read, at a command's start and later.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::cache::{Cache, History};
use super::dangling::Denied;
use super::locate::Repository;
use super::past::{MAX_COMMITS, Search};
use super::query::Git;
use super::versions::Judge;
use crate::confine::file_rules::FileRules;
use crate::{EnsureLive, SecretFiles, Settings};

/// Why a history is closed.
pub(super) struct Closed {
    pub(super) why: String,
    /// The file that closes it, by its absolute path.
    file: Option<PathBuf>,
}

pub(in crate::confine) struct Inquiry {
    git: Git,
    repository: Repository,
    root: PathBuf,
    denied: Denied,
    secret_files: Option<Arc<dyn SecretFiles>>,
    checkpoints: Option<PathBuf>,
    /// Why it has closed since the command started.
    closed_since: Mutex<Option<String>>,
}

impl Inquiry {
    pub(super) fn new(
        git: &Git,
        repository: Repository,
        root: &Path,
        denied: Denied,
        settings: &Settings,
    ) -> Self {
        Self {
            git: git.clone(),
            repository,
            root: root.into(),
            denied,
            secret_files: settings.secret_files.clone(),
            checkpoints: settings.cache.clone(),
            closed_since: Mutex::default(),
        }
    }

    /// This blocks, unless nothing has changed since the last answer in `cache`.
    pub(super) fn run(
        &self,
        rules: &FileRules,
        cache: &Cache,
        ensure_live: EnsureLive<'_>,
    ) -> Result<Option<Closed>, Error> {
        let Self { git, repository, root, .. } = self;
        let (top, secret_files) = (repository.top(), self.secret_files.as_deref());
        let judge = Judge { rules, secret_files, root, top, are_tracked: true };
        let mut history = cache.tracked(git, repository, &judge)?;
        if history == History::Harmless {
            let checkpoints = self.checkpoints.as_deref();
            history =
                cache.past.search(Search { git, repository, judge, checkpoints, ensure_live })?;
        }
        if history == History::Harmless {
            history = cache.dangling.search(git, &repository.own, &self.denied)?;
        }
        let holding = |holder: &str, file: PathBuf| {
            let what = match judge.in_root(&file) {
                Some(name) if judge.is_denied(&file) => {
                    format!("{}, which is denied", name.display())
                }
                Some(name) => format!("a secret in {}", name.display()),
                None => "a denied name outside the root".into(),
            };
            Closed { why: format!("{holder} {what}"), file: Some(top.join(file)) }
        };
        let unjudged = |why: &str| Closed { why: why.into(), file: None };
        Ok(Some(match history {
            History::Harmless => return Ok(None),
            History::Tracked(file) => holding("Git tracks", file),
            History::Committed(file) => holding("an earlier commit holds", file),
            History::Dangling(file) => Closed {
                why: format!(
                    "Git keeps a dangling copy of {}, which is denied, until `git gc --prune=now`",
                    file.strip_prefix(root).unwrap_or(&file).display()
                ),
                file: Some(file),
            },
            History::TooLong => unjudged(&format!(
                "over {MAX_COMMITS} commits are too many to search for denied files"
            )),
            History::Unknown => unjudged(
                "Git could not tell whether it holds a denied file, as in a clone without trees",
            ),
        }))
    }

    /// For a running command that reads `path`: why that is part of a history that has closed since
    /// its start. Git reads `HEAD` first, so that is when it is judged again.
    ///
    /// A file that the command `can_read` anyway closes nothing, or its own commit could lock it out.
    pub(in crate::confine) fn why_closed_since(
        &self,
        path: &Path,
        (rules, cache): (&FileRules, &Cache),
        can_read: impl Fn(&Path) -> bool,
    ) -> Option<String> {
        self.repository.folders().find(|folder| path.starts_with(folder))?;
        if path == self.repository.own.join("HEAD")
            && let Ok(closed) = self.run(rules, cache, &|| Ok(()))
        {
            let closed = closed.filter(|it| it.file.as_deref().is_some_and(|file| !can_read(file)));
            *self.closed_since.lock() = closed.map(|it| it.why);
        }
        self.closed_since.lock().clone()
    }
}
