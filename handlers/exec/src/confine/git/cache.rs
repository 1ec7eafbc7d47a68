//! Git's answers about a repository, kept until the files behind them change.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::config::Config;
use super::dangling::Dangling;
use super::locate::Repository;
use super::past::Past;
use super::query::{Git, Stamp, stamp};
use super::search::Search;
use super::subfolder::LastCopy;

/// Whether a repository's history holds a file that may not be read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum History {
    Harmless,
    /// The index has this file, by its path from the repository's top.
    Tracked(PathBuf),
    /// Another worktree's index has it.
    StagedElsewhere(PathBuf),
    /// A commit has it.
    Committed(PathBuf),
    /// No ref leads to it, but Git has a version of this file, or else of some secret file. The path
    /// may be absolute.
    Dangling(Option<PathBuf>),
    /// It has too many commits to search.
    TooLong,
    Unknown,
}

impl History {
    /// Whether it could be harmless to a command that may read the files that are `is_exempt`, and
    /// the objects that it has made.
    pub(super) fn may_be_excused(&self, is_exempt: impl Fn(&Path) -> bool) -> bool {
        match self {
            Self::Tracked(file) | Self::StagedElsewhere(file) | Self::Committed(file) => {
                is_exempt(file)
            }
            Self::Dangling(_) => true,
            Self::Harmless | Self::TooLong | Self::Unknown => false,
        }
    }

    /// For a question that Git has failed on in the folder `own`. What has no index and is no
    /// repository to Git has nothing to show.
    pub(super) fn unanswered(own: &Path) -> Self {
        if own.join("index").exists() { Self::Unknown } else { Self::Harmless }
    }
}

struct Judged {
    index: Stamp,
    history: History,
    /// The index's entries, if all are harmless. Later ones are mostly the same. So are those of
    /// another worktree, for which this has only the others.
    harmless: Vec<u8>,
}

pub(super) fn names_in(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == 0).filter(|name| !name.is_empty())
}

/// Git's answers under one set of rules, for as long as the files behind them stay as they are.
#[derive(Default)]
pub(in crate::confine) struct Cache {
    /// By a repository's marker and the own folder of one of its worktrees.
    histories: Mutex<HashMap<[PathBuf; 2], Judged>>,
    configs: Mutex<HashMap<Option<PathBuf>, Arc<Config>>>,
    pub(super) past: Past,
    pub(super) dangling: Dangling,
    pub(super) index: LastCopy,
}

impl Cache {
    /// For a judge who denies no more than this one's.
    pub(super) fn fork(&self, repository: &Repository) -> Self {
        let own = &repository.own;
        Self { past: self.past.fork(own), dangling: self.dangling.fork(own), ..Self::default() }
    }

    /// Judges what the index holds.
    pub(super) fn tracked(&self, search: &Search<'_>) -> Result<History, Error> {
        self.judge_index(search, &search.repository.own)
    }

    /// Judges what the other worktrees have staged, since they all share their objects.
    pub(super) fn staged_elsewhere(&self, search: &Search<'_>) -> Result<History, Error> {
        let repository = search.repository;
        for own in search.worktrees.iter().filter(|own| **own != repository.own) {
            match self.judge_index(search, own)? {
                History::Tracked(file) => return Ok(History::StagedElsewhere(file)),
                History::Unknown if !repository.is_being_removed(own) => {
                    return Ok(History::Unknown);
                }
                _ => {}
            }
        }
        Ok(History::Harmless)
    }

    /// The entries of all worktrees' indexes, as they were when they were found harmless.
    pub(super) fn harmless_entries(&self, search: &Search<'_>) -> Vec<u8> {
        let histories = self.histories.lock();
        let judged =
            |own: &PathBuf| histories.get(&[search.repository.marker.clone(), own.clone()]);
        let lists = search.worktrees.iter().filter_map(judged).map(|it| &it.harmless[..]);
        Vec::from_iter(lists).join(&0)
    }

    fn judge_index(&self, search: &Search<'_>, own: &Path) -> Result<History, Error> {
        let Search { git, repository, judge, .. } = search;
        let index = own.join("index");
        let now = stamp(&index);
        let mut histories = self.histories.lock();
        let key = |own: &Path| [repository.marker.clone(), own.into()];
        if let Some(judged) = histories.get(&key(own)).filter(|it| it.index == now) {
            return Ok(judged.history.clone());
        }
        match index.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(History::Harmless),
            Ok(index) if index.is_file() => {}
            _ => return Ok(History::Unknown),
        }
        let command = ["--work-tree=/", "ls-files", "-z", "--stage"];
        let Some(entries) = git.output_in(own, &command, &[])? else {
            return Ok(History::Unknown);
        };
        let earlier = histories.get(&key(&repository.own));
        let known: HashSet<_> = earlier.into_iter().flat_map(|it| names_in(&it.harmless)).collect();
        let new = Vec::from_iter(names_in(&entries).filter(|entry| !known.contains(entry)));
        let history = judge.entries(git, own, &new)?;
        let harmless = match history {
            History::Harmless if own == repository.own => entries,
            History::Harmless => new.join(&0),
            _ => Vec::new(),
        };
        histories.insert(key(own), Judged { index: now, history: history.clone(), harmless });
        Ok(history)
    }

    /// Without a repository, the user's settings alone.
    pub(super) fn config(
        &self,
        git: &Git,
        repository: Option<&Repository>,
    ) -> Result<Arc<Config>, Error> {
        let key = repository.map(|it| it.marker.clone());
        let mut configs = self.configs.lock();
        if let Some(config) = configs.get(&key).filter(|config| config.is_current()) {
            return Ok(config.clone());
        }
        let config = Arc::new(Config::read(git, repository)?);
        configs.insert(key, config.clone());
        Ok(config)
    }
}
