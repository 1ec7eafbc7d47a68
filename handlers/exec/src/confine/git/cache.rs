//! Git's answers about a repository, kept until the files behind them change.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::config::Config;
use super::dangling::Dangling;
use super::locate::Repository;
use super::past::Past;
use super::query::{Git, Stamp, stamp};
use super::subfolder::LastCopy;
use super::versions::Judge;

/// Whether a repository's history holds a file that may not be read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum History {
    Harmless,
    /// The index has this file, by its path from the repository's top.
    Tracked(PathBuf),
    /// A commit has it.
    Committed(PathBuf),
    /// An object that nothing refers to has the content of this file, by its absolute path.
    Dangling(PathBuf),
    /// It has too many commits to search.
    TooLong,
    Unknown,
}

struct Judged {
    index: Stamp,
    history: History,
    /// The index's entries, if all are harmless. Most changes leave most of them as they are.
    harmless: Vec<u8>,
}

pub(super) fn names_in(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == 0).filter(|name| !name.is_empty())
}

/// Git's answers under one set of rules, for as long as the files behind them stay as they are.
#[derive(Default)]
pub(in crate::confine) struct Cache {
    /// By a repository's marker and its own folder.
    histories: Mutex<HashMap<[PathBuf; 2], Judged>>,
    configs: Mutex<HashMap<Option<PathBuf>, Arc<Config>>>,
    pub(super) past: Past,
    pub(super) dangling: Dangling,
    pub(super) index: LastCopy,
}

impl Cache {
    /// Judges what the index holds.
    pub(super) fn tracked(
        &self,
        git: &Git,
        repository: &Repository,
        judge: &Judge<'_>,
    ) -> Result<History, Error> {
        let index = repository.own.join("index");
        let now = stamp(&index);
        let mut histories = self.histories.lock();
        let key = [repository.marker.clone(), repository.own.clone()];
        let earlier = histories.get(&key);
        if let Some(judged) = earlier.filter(|it| it.index == now) {
            return Ok(judged.history.clone());
        }
        match index.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(History::Harmless),
            Ok(index) if index.is_file() => {}
            _ => return Ok(History::Unknown),
        }
        let command = ["--work-tree=/", "ls-files", "-z", "--stage"];
        let Some(entries) = git.output_in(&repository.own, &command, &[])? else {
            return Ok(History::Unknown);
        };
        let known: HashSet<_> = earlier.into_iter().flat_map(|it| names_in(&it.harmless)).collect();
        let new = names_in(&entries).filter(|entry| !known.contains(entry));
        let history = judge.entries(git, &repository.own, new)?;
        let harmless = if history == History::Harmless { entries } else { Vec::new() };
        histories.insert(key, Judged { index: now, history: history.clone(), harmless });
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
