//! Whether a repository holds a file that may not be read, at a command's start and later.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::cache::{Cache, History};
use super::dangling::Given;
use super::exemptions::Exemptions;
use super::locate::Repository;
use super::objects::ObjectStamps;
use super::on_disk::Denied;
use super::query::Git;
use super::running::Reader;
use super::search::{MAX_COMMITS, Search};
use super::versions::Judge;
use crate::confine::file_rules::FileRules;
use crate::{EnsureLive, SecretFiles};

/// What all inquiries for one command have in common.
#[derive(Clone)]
pub(super) struct Inquirer {
    pub(super) git: Git,
    pub(super) root: PathBuf,
    pub(super) secret_files: Option<Arc<dyn SecretFiles>>,
    pub(super) checkpoints: Option<PathBuf>,
}

pub(in crate::confine) struct Inquiry {
    inquirer: Inquirer,
    repository: Repository,
    denied: Denied,
    /// The answers for a command that has put files of its own into the history.
    own_cache: OnceLock<Cache>,
    latest: Mutex<Latest>,
}

/// The last judgement since the command started.
#[derive(Default)]
struct Latest {
    objects: ObjectStamps,
    why_closed: Option<String>,
}

impl Inquiry {
    pub(super) fn new(inquirer: &Inquirer, repository: Repository, denied: Denied) -> Self {
        let (own_cache, latest) = Default::default();
        Self { inquirer: inquirer.clone(), repository, denied, own_cache, latest }
    }

    pub(super) fn repository(&self) -> &Repository {
        &self.repository
    }

    pub(super) fn covers(&self, path: &Path) -> bool {
        self.repository.folders().any(|folder| path.starts_with(folder))
    }

    /// This blocks, unless nothing has changed since the last answer in `cache`.
    pub(super) fn why_closed(
        &self,
        rules: &FileRules,
        cache: &Cache,
        ensure_live: EnsureLive<'_>,
    ) -> Result<Option<String>, Error> {
        let (judge, objects) = (self.judge(rules), ObjectStamps::of(&self.repository.common));
        let given = Given { objects: &objects, denied: &self.denied, is_own: &|_| false };
        Ok(self.explain(&judge, self.run(judge, cache, &given, Some(ensure_live))?))
    }

    /// For a running command that reads a `path` which this [covers](Self::covers).
    pub(super) fn why_closed_since(&self, path: &Path, reader: &Reader<'_>) -> Option<String> {
        let Repository { own, common, marker, .. } = &self.repository;
        let mut latest = self.latest.lock();
        let is_open = latest.why_closed.is_none();
        // Git reads `HEAD` first. Any other program can go straight to an object. A repository
        // that the command has made is its own business, until somebody else adds objects.
        if path == own.join("HEAD") && !(is_open && (reader.is_own)(marker))
            || is_open && latest.objects.may_lack(common, path) && !(reader.is_own)(path)
        {
            let (judge, objects) = (self.judge(reader.rules), ObjectStamps::of(common));
            let why_closed = match self.run_again(judge, &objects, reader) {
                Ok(history) => self.explain(&judge, history),
                Err(error) => Some(error.to_string()),
            };
            *latest = Latest { objects, why_closed };
        }
        latest.why_closed.clone()
    }

    fn judge<'a>(&'a self, rules: &'a FileRules) -> Judge<'a> {
        let Inquirer { root, secret_files, .. } = &self.inquirer;
        let (top, secret_files) = (self.repository.top(), secret_files.as_deref());
        Judge { rules, secret_files, root, top, are_tracked: true, exemptions: None }
    }

    /// All commands share the answers in the reader's cache, so no exemption may shape those.
    fn run_again(
        &self,
        judge: Judge<'_>,
        objects: &ObjectStamps,
        reader: &Reader<'_>,
    ) -> Result<History, Error> {
        let exemptions = Exemptions::new(reader, &self.repository);
        let given = Given { objects, denied: &self.denied, is_own: &|_| false };
        if self.own_cache.get().is_none() {
            let history = self.run(judge, reader.cache, &given, None)?;
            if !history.may_be_excused(|file| exemptions.may_cover_some_of(file)) {
                return Ok(history);
            }
        }
        let cache = self.own_cache.get_or_init(|| reader.cache.fork(&self.repository));
        let judge = Judge { exemptions: Some(&exemptions), ..judge };
        self.run(judge, cache, &Given { is_own: reader.is_own, ..given }, None)
    }

    /// Only a command that is `starting` can be revoked meanwhile.
    fn run(
        &self,
        judge: Judge<'_>,
        cache: &Cache,
        given: &Given<'_>,
        starting: Option<EnsureLive<'_>>,
    ) -> Result<History, Error> {
        let Self { inquirer: Inquirer { git, checkpoints, .. }, repository, .. } = self;
        let checkpoints = checkpoints.as_deref().filter(|_| judge.exemptions.is_none());
        let (is_start, ensure_live) = (starting.is_some(), starting.unwrap_or(&|| Ok(())));
        let worktrees = &Vec::from_iter(repository.worktrees());
        let search =
            Search { git, repository, worktrees, judge, checkpoints, ensure_live, is_start };
        let mut history = cache.tracked(&search)?;
        if history == History::Harmless {
            history = cache.past.search(&search)?;
        }
        if history == History::Harmless {
            history = cache.staged_elsewhere(&search)?;
        }
        if history == History::Harmless {
            history = cache.dangling.search(&search, cache, given)?;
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
                let what = file.map_or("what seems to be a secret file".into(), |it| named(&it));
                format!("Git keeps a dangling copy of {what}; `git fsck` lists such objects, and `git gc --prune=now` removes them all")
            }
            History::TooLong => {
                format!("over {MAX_COMMITS} commits are too many to search for denied files")
            }
            History::Unknown => {
                "Git could not tell whether it holds a denied file, as with a clone without trees, or damage that `git fsck` shows"
                    .into()
            }
        })
    }
}
