//! Whether a repository holds a file that may not be read, at a command's start and later.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::cache::{Cache, History};
use super::locate::Repository;
use super::on_disk::Denied;
use super::past::{MAX_COMMITS, Search};
use super::query::Git;
use super::versions::Judge;
use crate::confine::file_rules::FileRules;
use crate::{EnsureLive, SecretFiles, Settings};

/// The times of files come from a coarser clock.
const CLOCK_SLACK_SECONDS: i64 = 2;

pub(in crate::confine) struct Inquiry {
    git: Git,
    repository: Repository,
    root: PathBuf,
    denied: Denied,
    secret_files: Option<Arc<dyn SecretFiles>>,
    checkpoints: Option<PathBuf>,
    /// In seconds since the epoch.
    started: i64,
    /// The answers for a command that has put files of its own into the history.
    own_cache: OnceLock<Cache>,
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
            started: UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs().cast_signed()),
            own_cache: OnceLock::new(),
            closed_since: Mutex::default(),
        }
    }

    /// This blocks, unless nothing has changed since the last answer in `cache`.
    pub(super) fn why_closed(
        &self,
        rules: &FileRules,
        cache: &Cache,
        ensure_live: EnsureLive<'_>,
    ) -> Result<Option<String>, Error> {
        let judge = self.judge(rules);
        Ok(self.explain(&judge, self.run(judge, cache, ensure_live)?))
    }

    /// For a running command that reads `path`: why that is part of a history that has closed since
    /// its start.
    ///
    /// A file that `is_exempt` closes nothing, or the command's own commit could lock it out.
    pub(in crate::confine) fn why_closed_since(
        &self,
        path: &Path,
        (rules, cache): (&FileRules, &Cache),
        is_exempt: &dyn Fn(&Path) -> bool,
    ) -> Option<String> {
        self.repository.folders().find(|folder| path.starts_with(folder))?;
        let mut closed_since = self.closed_since.lock();
        // Git reads `HEAD` first. Any other program can go straight to an object.
        if path == self.repository.own.join("HEAD")
            || closed_since.is_none() && self.is_new_object(path)
        {
            let judge = self.judge(rules);
            let history = self.run_again(judge, cache, is_exempt);
            *closed_since =
                history.map_or_else(|it| Some(it.to_string()), |it| self.explain(&judge, it));
        }
        closed_since.clone()
    }

    fn is_new_object(&self, path: &Path) -> bool {
        let is_new = |time: i64| time + CLOCK_SLACK_SECONDS >= self.started;
        path.strip_prefix(&self.repository.common).is_ok_and(|it| it.starts_with("objects"))
            && path.metadata().is_ok_and(|it| it.is_file() && is_new(it.ctime()))
    }

    fn judge<'a>(&'a self, rules: &'a FileRules) -> Judge<'a> {
        let (root, top, secret_files) =
            (&self.root, self.repository.top(), self.secret_files.as_deref());
        Judge { rules, secret_files, root, top, are_tracked: true, is_exempt: None }
    }

    /// All commands share the answers in `cache`, so no exemption may shape those.
    fn run_again(
        &self,
        judge: Judge<'_>,
        cache: &Cache,
        is_exempt: &dyn Fn(&Path) -> bool,
    ) -> Result<History, Error> {
        if self.own_cache.get().is_none() {
            let history = self.run(judge, cache, &|| Ok(()))?;
            let (History::Tracked(file) | History::Committed(file) | History::Dangling(file)) =
                &history
            else {
                return Ok(history);
            };
            if !is_exempt(&judge.top.join(file)) {
                return Ok(history);
            }
        }
        let cache = self.own_cache.get_or_init(|| cache.fork(&self.repository));
        self.run(Judge { is_exempt: Some(is_exempt), ..judge }, cache, &|| Ok(()))
    }

    fn run(
        &self,
        judge: Judge<'_>,
        cache: &Cache,
        ensure_live: EnsureLive<'_>,
    ) -> Result<History, Error> {
        let Self { git, repository, .. } = self;
        let checkpoints = self.checkpoints.as_deref().filter(|_| judge.is_exempt.is_none());
        let search = Search { git, repository, judge, checkpoints, ensure_live };
        let mut history = cache.tracked(git, repository, &judge)?;
        if history == History::Harmless {
            history = cache.past.search(&search)?;
        }
        if history == History::Harmless {
            history =
                cache.staged_elsewhere(git, repository, &Judge { is_exempt: None, ..judge })?;
        }
        if history == History::Harmless {
            history = cache.dangling.search(&search, &self.denied)?;
        }
        Ok(history)
    }

    /// `None` if it is harmless. A guest is told no name outside the root.
    fn explain(&self, judge: &Judge<'_>, history: History) -> Option<String> {
        let named = |file: &Path| match judge.in_root(file) {
            Some(name) if judge.is_denied(file) => format!("{}, which is denied", name.display()),
            Some(name) => format!("a secret in {}", name.display()),
            None => "a denied name outside the root".into(),
        };
        Some(match history {
            History::Harmless => return None,
            History::Tracked(file) => format!("Git tracks {}", named(&file)),
            History::StagedElsewhere(file) => {
                format!("another worktree has staged {}", named(&file))
            }
            History::Committed(file) => format!("an earlier commit holds {}", named(&file)),
            History::Dangling(file) => {
                let what = match file.strip_prefix(&self.root) {
                    Ok(name) => format!("{}, which is denied", name.display()),
                    Err(_) => "a denied file outside the root".into(),
                };
                format!("Git keeps a dangling copy of {what}, until `git gc --prune=now`")
            }
            History::TooLong => {
                format!("over {MAX_COMMITS} commits are too many to search for denied files")
            }
            History::Unknown => {
                "Git could not tell whether it holds a denied file, as in a clone without trees"
                    .into()
            }
        })
    }
}
