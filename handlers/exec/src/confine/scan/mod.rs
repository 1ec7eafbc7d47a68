//! The places in a root where one set of rules changes a command's rights. They are found once and
//! then watched, so that a start needs no walk and new files are withheld from running commands.

#[cfg(target_os = "linux")]
mod inotify;
mod walk;
mod watcher;

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use tenure_fs::Root;
use tenure_kernel::Error;
use tenure_process::Access;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::file_rules::{FileRules, Findings, RuleSource};
use super::git;
use crate::EnsureLive;
use walk::Walk;
use watcher::Watcher;

/// Each may hold an inotify instance, of which a user often has only 128.
const MAX_KEPT: usize = 8;
/// Lets a build's changes pile up, which costs far less than waking for each.
const PAUSE: Duration = Duration::from_millis(2);

/// Files in the root, by relative paths, that have appeared or been replaced and are withheld.
pub(super) type Updates = UnboundedReceiver<(PathBuf, Access)>;

/// The most recently used scans.
#[derive(Default)]
pub(crate) struct ScanCache(Mutex<VecDeque<Arc<Scan>>>);

impl ScanCache {
    pub(super) fn of(&self, root: &Root, source: RuleSource) -> Arc<Scan> {
        let id = root_id(root);
        let mut kept = self.0.lock();
        let known = kept.iter().position(|it| it.root_id == id && it.rules.source == source);
        let scan = known
            .and_then(|index| kept.remove(index))
            .unwrap_or_else(|| Scan::new(root, source, Watcher::for_root(root.path())));
        kept.push_front(scan.clone());
        kept.truncate(MAX_KEPT);
        scan
    }
}

/// A root's path, and which folder is there now.
type RootId = (PathBuf, Option<(u64, u64, Option<std::time::SystemTime>)>);

fn root_id(root: &Root) -> RootId {
    let identity = root.path().metadata().ok().map(|it| (it.dev(), it.ino(), it.created().ok()));
    (root.path().into(), identity)
}

pub(super) struct Scan {
    root_id: RootId,
    pub(super) rules: Arc<FileRules>,
    pub(super) git: git::Cache,
    state: Mutex<State>,
    original_findings: OnceLock<Findings>,
}

struct State {
    walk: Walk,
    listeners: Vec<UnboundedSender<(PathBuf, Access)>>,
    /// The inotify instance that a thread waits on, and the pipe whose closing ends that thread.
    followed: Option<(Arc<OwnedFd>, PipeWriter)>,
}

impl Scan {
    /// A scan for a single use, which watches nothing.
    pub(super) fn once(root: &Root, source: RuleSource) -> Arc<Self> {
        Self::new(root, source, Watcher::Off)
    }

    fn new(root: &Root, source: RuleSource, watcher: Watcher) -> Arc<Self> {
        let rules = Arc::new(FileRules::new(source));
        let walk = Walk::new(root.path(), rules.clone(), watcher);
        let state = Mutex::new(State { walk, listeners: Vec::new(), followed: None });
        let (git, original_findings) = Default::default();
        Arc::new(Self { root_id: root_id(root), rules, git, state, original_findings })
    }

    /// The findings as they are now, and what changes from then on. This blocks.
    pub(super) fn findings_now(
        self: &Arc<Self>,
        ensure_live: EnsureLive<'_>,
    ) -> Result<(Findings, Updates), Error> {
        let mut state = self.state.lock();
        state.refresh(ensure_live)?;
        self.follow(&mut state);
        let (listener, updates) = unbounded_channel();
        state.listeners.push(listener);
        Ok((state.walk.findings.clone(), updates))
    }

    /// The findings at and beneath `folder`, as they are now. This blocks.
    pub(super) fn findings_at(&self, folder: &Path) -> Result<Findings, Error> {
        let mut state = self.state.lock();
        if !matches!(state.walk.watcher, Watcher::Watching(_)) {
            drop(state);
            return Walk::new(&self.root_id.0, self.rules.clone(), Watcher::Off)
                .part(folder, &|| Ok(()));
        }
        state.refresh(&|| Ok(()))?;
        Ok(state.walk.beneath(folder).map(|(path, it)| (path.clone(), *it)).collect())
    }

    /// The findings in the root that this one is a copy of, as they first were. This blocks.
    pub(super) fn findings_in_original(
        &self,
        original: &Path,
        ensure_live: EnsureLive<'_>,
    ) -> Result<&Findings, Error> {
        if let Some(findings) = self.original_findings.get() {
            return Ok(findings);
        }
        let mut walk = Walk::new(original, self.rules.clone(), Watcher::Off);
        walk.refresh(ensure_live)?;
        Ok(self.original_findings.get_or_init(|| std::mem::take(&mut walk.findings)))
    }

    /// Has a thread apply changes as they come. Without one, the next use applies them.
    fn follow(self: &Arc<Self>, state: &mut State) {
        let Watcher::Watching(inotify) = &state.walk.watcher else { return state.followed = None };
        if state.followed.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, inotify)) {
            return;
        }
        let start = || {
            let (ended, end) = io::pipe()?;
            let (scan, changes) = (Arc::downgrade(self), inotify.clone());
            let thread = thread::Builder::new().name("root-watcher".into());
            thread.spawn(move || apply_changes(&scan, &changes, &ended))?;
            Ok::<_, io::Error>((inotify.clone(), end))
        };
        state.followed = start().ok();
    }
}

impl State {
    fn refresh(&mut self, ensure_live: EnsureLive<'_>) -> Result<(), Error> {
        let refreshed = self.walk.refresh(ensure_live);
        self.listeners.retain(|listener| !listener.is_closed());
        for updates in self.walk.updates.drain(..) {
            self.listeners.iter().for_each(|listener| drop(listener.send(updates.clone())));
        }
        refreshed
    }
}

fn apply_changes(scan: &Weak<Scan>, changes: &Arc<OwnedFd>, ended: &PipeReader) {
    loop {
        let mut waiting = [PollFd::new(changes, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut waiting, None));
        let is_wanted = polled.is_ok() && waiting[1].revents().is_empty();
        let Some(scan) = scan.upgrade().filter(|_| is_wanted) else { return };
        let mut state = scan.state.lock();
        let is_ours =
            |it: &Watcher| matches!(it, Watcher::Watching(it) if Arc::ptr_eq(it, changes));
        // The next use meets the same error, reports it, and starts another thread.
        if state.refresh(&|| Ok(())).is_err() || !is_ours(&state.walk.watcher) {
            return state.followed = None;
        }
        drop(state);
        drop(scan);
        thread::sleep(PAUSE);
    }
}
