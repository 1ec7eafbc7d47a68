//! Asking the host's own Git about a repository, with commands that run nothing of the repository's.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io, thread};

use tenure_kernel::Error;
use tenure_process::{Command, Stdio};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::config::Config;
use super::locate::Repository;
use crate::confine::survey::lock;

/// A FIFO in place of a file would hold Git for ever.
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
/// Where Git finds the user's settings.
const VARIABLES: [&str; 5] =
    ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// The first `git` on the host's `PATH` that no command could have planted.
#[derive(Clone)]
pub(in crate::confine) struct Git {
    /// The folders that commands may write.
    pub(in crate::confine) untrusted: Vec<PathBuf>,
}

impl Git {
    /// `None` if there is no Git or it fails, and an error if it could not be asked. This blocks.
    pub(super) fn output(&self, args: &[&OsStr], input: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let Some(program) = self.program() else { return Ok(None) };
        let command = Command::new(program)
            .args(["-c", "core.fsmonitor=false"])
            .args(args)
            .inherit_env(VARIABLES)
            // A partial clone would fetch what it lacks.
            .env("GIT_ALLOW_PROTOCOL", "none")
            .current_dir("/")
            .stdin(Stdio::Piped)
            .stdout(Stdio::Piped);
        let run = async {
            let mut child = command.spawn().await.map_err(io::Error::other)?;
            let mut output = Vec::new();
            if let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) {
                stdin.write_all(input).await?;
                drop(stdin);
                stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).await?;
            }
            Ok(child.wait().await.map_err(io::Error::other)?.success().then_some(output))
        };
        // The caller may be on a thread of a runtime, or have none.
        let on_own_runtime = || -> io::Result<_> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async { tokio::time::timeout(PATIENCE, run).await? })
        };
        let answer = thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, on_own_runtime)?;
            thread.join().map_err(|_| io::Error::other("its thread panicked"))?
        });
        answer.map_err(|error| {
            Error::failed(
                "spawn_failed",
                format!("Git could not be asked what to protect: {error}"),
            )
        })
    }

    fn program(&self) -> Option<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let is_trusted =
            |file: &Path| !self.untrusted.iter().any(|folder| file.starts_with(folder));
        let folders =
            env::split_paths(&path).filter(|folder| folder.is_absolute() && is_trusted(folder));
        let files =
            folders.filter_map(|folder| folder.canonicalize().ok().filter(|it| is_trusted(it)));
        let mut files = files.filter_map(|folder| folder.join("git").canonicalize().ok());
        files.find(|file| is_trusted(file) && file.is_file())
    }
}

/// Changes whenever the file at a path does.
pub(super) type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) fn stamp(file: &Path) -> Stamp {
    file.metadata().ok().map(|it| (it.ino(), it.size(), it.ctime(), it.ctime_nsec()))
}

/// Whether a repository's history holds a file that may not be read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum History {
    Harmless,
    /// The file, from the repository's top.
    Holds(PathBuf),
    Unknown,
}

struct Judged {
    sources: [Stamp; 3],
    history: History,
    /// Git's list of files, if none is denied. Most changes of the index add few names or none.
    harmless: Vec<u8>,
}

fn names_in(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == 0).filter(|name| !name.is_empty())
}

/// Git's answers under one set of rules, for as long as the files behind them stay as they are.
#[derive(Default)]
pub(in crate::confine) struct Cache {
    histories: Mutex<HashMap<PathBuf, Judged>>,
    configs: Mutex<HashMap<Option<PathBuf>, Arc<Config>>>,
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
        let mut histories = lock(&self.histories);
        let earlier = histories.get(&repository.marker);
        if let Some(judged) = earlier.filter(|it| it.sources == now) {
            return Ok(judged.history.clone());
        }
        let has_index = match sources[0].metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            Ok(index) if index.is_file() => true,
            _ => return Ok(History::Unknown),
        };
        let list = |more: &[&str]| {
            let mut args = vec!["--git-dir".as_ref(), repository.own.as_os_str()];
            args.extend(["--work-tree=/", "ls-files", "-z"].iter().chain(more).map(OsStr::new));
            git.output(&args, &[])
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
        histories.insert(repository.marker.clone(), judged);
        Ok(history)
    }

    /// Without a repository, the user's settings alone.
    pub(super) fn config(
        &self,
        git: &Git,
        repository: Option<&Repository>,
    ) -> Result<Arc<Config>, Error> {
        let key = repository.map(|it| it.marker.clone());
        let mut configs = lock(&self.configs);
        if let Some(config) = configs.get(&key).filter(|config| config.is_current()) {
            return Ok(config.clone());
        }
        let config = Arc::new(Config::read(git, repository)?);
        configs.insert(key, config.clone());
        Ok(config)
    }
}
