//! Git's answers about a repository, kept until the files behind them change.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::Error;

use super::config::Config;
use super::locate::Repository;
use super::past::Past;
use super::query::{Git, Stamp, stamp};
use super::subfolder::LastCopy;

/// Whether a repository's history holds a file that may not be read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum History {
    Harmless,
    /// The file, from the repository's top.
    Holds(PathBuf),
    /// The same, of a file that only earlier commits have.
    Held(PathBuf),
    /// It has too many commits to search.
    TooLong,
    Unknown,
}

struct Judged {
    sources: [Stamp; 3],
    history: History,
    /// Git's list of files, if none is denied. Most changes of the index add few names or none.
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
    pub(super) index: LastCopy,
}

impl Cache {
    pub(super) fn history(
        &self,
        git: &Git,
        repository: &Repository,
        is_denied: impl Fn(&Path) -> bool,
    ) -> Result<History, Error> {
        let sources = ["index", "HEAD", "logs/HEAD"].map(|name| repository.own.join(name));
        let now = sources.each_ref().map(|file| stamp(file));
        let mut histories = self.histories.lock();
        let key = [repository.marker.clone(), repository.own.clone()];
        let earlier = histories.get(&key);
        if let Some(judged) = earlier.filter(|it| it.sources == now) {
            return Ok(judged.history.clone());
        }
        let has_index = match sources[0].metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Ok(index) if index.is_file() => true,
            _ => return Ok(History::Unknown),
        };
        let list = |more: &[&str]| {
            let command = [&["--work-tree=/", "ls-files", "-z"], more].concat();
            git.output_in(&repository.own, &command, &[])
        };
        // Before the first commit there is only the index.
        let files = list(&["--with-tree=HEAD"]).transpose().or_else(|| list(&[]).transpose());
        // What has no index and is no repository to Git has nothing to show.
        let Some(files) = files.transpose()?.or_else(|| (!has_index).then(Vec::new)) else {
            return Ok(History::Unknown);
        };
        let known: HashSet<_> = earlier.into_iter().flat_map(|it| names_in(&it.harmless)).collect();
        let new = names_in(&files).filter(|name| !known.contains(name));
        let denied = new.map(OsStr::from_bytes).find(|it| is_denied(it.as_ref()));
        let (history, harmless) = match denied {
            Some(file) => (History::Holds(file.into()), Vec::new()),
            None => (History::Harmless, files),
        };
        let judged = Judged { sources: now, history: history.clone(), harmless };
        histories.insert(key, judged);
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
