//! What one set of rules comes to in one root. It is worked out once, and then kept up to date, so
//! that a start costs no walk and a running command hears of files that appear.

#[cfg(target_os = "linux")]
mod inotify;
mod walk;
mod watcher;

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tenure_fs::Root;
use tenure_kernel::Error;
use tenure_process::Access;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::file_rules::{FileRules, Source};
use super::git;
use walk::Walk;
pub(super) use walk::{Findings, GoOn};
use watcher::Watcher;

/// Each may hold an inotify instance, of which a user often has only 128.
const MAX_KEPT: usize = 8;
/// Lets a build's changes pile up, which costs far less than waking for each.
const PAUSE: Duration = Duration::from_millis(2);

/// Files in the root, by relative paths, that have appeared or been replaced and are withheld.
pub(super) type News = UnboundedReceiver<(PathBuf, Access)>;

/// The surveys that were used last.
#[derive(Default)]
pub(crate) struct Surveys(Mutex<VecDeque<Arc<Survey>>>);

impl Surveys {
    pub(super) fn of(&self, root: &Root, source: Source) -> Arc<Survey> {
        let place = place_of(root);
        let mut kept = lock(&self.0);
        let known = kept.iter().position(|it| it.place == place && it.rules.source == source);
        let survey = known
            .and_then(|index| kept.remove(index))
            .unwrap_or_else(|| Survey::new(root, source, Watcher::for_root(root.path())));
        kept.push_front(survey.clone());
        kept.truncate(MAX_KEPT);
        survey
    }
}

/// A root's path, and which folder is there now.
type Place = (PathBuf, Option<(u64, u64, Option<std::time::SystemTime>)>);

fn place_of(root: &Root) -> Place {
    let identity = root.path().metadata().ok().map(|it| (it.dev(), it.ino(), it.created().ok()));
    (root.path().into(), identity)
}

pub(super) struct Survey {
    place: Place,
    pub(super) rules: Arc<FileRules>,
    pub(super) git: git::Cache,
    state: Mutex<State>,
}

struct State {
    walk: Walk,
    listeners: Vec<UnboundedSender<(PathBuf, Access)>>,
    /// The inotify instance that a thread waits on, and the pipe whose closing ends that thread.
    followed: Option<(Arc<OwnedFd>, PipeWriter)>,
}

impl Survey {
    /// For one look, which leaves no watch behind.
    pub(super) fn once(root: &Root, source: Source) -> Arc<Self> {
        Self::new(root, source, Watcher::Off)
    }

    fn new(root: &Root, source: Source, watcher: Watcher) -> Arc<Self> {
        let rules = Arc::new(FileRules::new(source));
        let walk = Walk::new(root.path(), rules.clone(), watcher);
        let state = Mutex::new(State { walk, listeners: Vec::new(), followed: None });
        Arc::new(Self { place: place_of(root), rules, git: git::Cache::default(), state })
    }

    /// The findings as they are now, and what changes from then on. This blocks.
    pub(super) fn look(self: &Arc<Self>, go_on: GoOn<'_>) -> Result<(Findings, News), Error> {
        let mut state = lock(&self.state);
        state.refresh(go_on)?;
        self.follow(&mut state);
        let (listener, news) = unbounded_channel();
        state.listeners.push(listener);
        Ok((state.walk.findings.clone(), news))
    }

    /// The findings at and beneath `folder`, as they are now. This blocks.
    pub(super) fn look_at(&self, folder: &Path) -> Result<Findings, Error> {
        let mut state = lock(&self.state);
        if !matches!(state.walk.watcher, Watcher::Watching(_)) {
            drop(state);
            return Walk::new(&self.place.0, self.rules.clone(), Watcher::Off).part(folder);
        }
        state.refresh(&|| Ok(()))?;
        Ok(state.walk.beneath(folder).map(|(path, it)| (path.clone(), *it)).collect())
    }

    /// Has a thread take in changes as they come. Without one, they wait for the next look.
    fn follow(self: &Arc<Self>, state: &mut State) {
        let Watcher::Watching(inotify) = &state.walk.watcher else { return state.followed = None };
        if state.followed.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, inotify)) {
            return;
        }
        let start = || {
            let (ended, end) = io::pipe()?;
            let (survey, changes) = (Arc::downgrade(self), inotify.clone());
            let thread = thread::Builder::new().name("root-watcher".into());
            thread.spawn(move || take_in_changes(&survey, &changes, &ended))?;
            Ok::<_, io::Error>((inotify.clone(), end))
        };
        state.followed = start().ok();
    }
}

impl State {
    fn refresh(&mut self, go_on: GoOn<'_>) -> Result<(), Error> {
        let refreshed = self.walk.refresh(go_on);
        self.listeners.retain(|listener| !listener.is_closed());
        for news in self.walk.news.drain(..) {
            self.listeners.iter().for_each(|listener| drop(listener.send(news.clone())));
        }
        refreshed
    }
}

fn take_in_changes(survey: &Weak<Survey>, changes: &Arc<OwnedFd>, ended: &PipeReader) {
    loop {
        let mut waiting = [PollFd::new(changes, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut waiting, None));
        let is_wanted = polled.is_ok() && waiting[1].revents().is_empty();
        let Some(survey) = survey.upgrade().filter(|_| is_wanted) else { return };
        let mut state = lock(&survey.state);
        let is_ours =
            |it: &Watcher| matches!(it, Watcher::Watching(it) if Arc::ptr_eq(it, changes));
        // The next look meets the same error, reports it, and starts another thread.
        if state.refresh(&|| Ok(())).is_err() || !is_ours(&state.walk.watcher) {
            return state.followed = None;
        }
        drop(state);
        drop(survey);
        thread::sleep(PAUSE);
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
