//! The embedder's handle.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::{Handler, ScopeId};
use tenure_support::runtime::{AnyRuntime, Runtime};
use tokio::sync::Semaphore;

use crate::job::Job;
use crate::store::{Cause, Status};
use crate::{Limits, methods};

type Listener = Arc<dyn Fn(&Notice) + Send + Sync>;

/// One host's tasks. Clones share them. Nothing is opened until a method is called.
#[derive(Clone)]
pub struct Tasks(Arc<Shared>);

/// Says that a task has ended. `task.status` has the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notice {
    /// The task.
    pub id: String,
    /// How it ended.
    pub status: Status,
    /// The scope that started it.
    pub parent: ScopeId,
}

/// Scope data that marks the operator's own requests, which reach every task of the repository.
/// Never give it to a scope that a guest can use.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Operator {
    /// `task.clean` may throw away changes that were not applied.
    pub discard: bool,
}

pub(crate) struct Shared {
    pub(crate) settings: Settings,
    pub(crate) slots: Arc<Semaphore>,
    pub(crate) table: Mutex<Table>,
    listeners: Mutex<Vec<Listener>>,
}

#[derive(Default)]
pub(crate) struct Table {
    /// The tasks whose parents are still open.
    pub(crate) jobs: HashMap<String, Arc<Job>>,
    /// How often [`Tasks::supersede`] was called.
    pub(crate) generation: u64,
}

impl Tasks {
    /// Starts to describe a host's tasks.
    pub fn builder() -> TasksBuilder {
        TasksBuilder(Settings::default())
    }

    /// `task.start`, `status`, `list`, `wait`, `diff`, `cancel`, `apply` and `clean`. A scope that
    /// calls them needs a [`Root`](tenure_fs::Root) as data.
    pub fn handlers(&self) -> Vec<Handler> {
        methods::handlers(&self.0)
    }

    /// Calls `listener` whenever a task has ended and that is on record. It must not block.
    pub fn on_end(&self, listener: impl Fn(&Notice) + Send + Sync + 'static) {
        self.0.listeners.lock().push(Arc::new(listener));
    }

    /// Says that the user has asked for something new. Every task that is being set up, is queued or
    /// runs is cancelled before this returns; await the result to wait until their workers are gone.
    pub fn supersede(&self) -> impl Future<Output = ()> + Send + use<> {
        let jobs = {
            let mut table = self.0.table.lock();
            table.generation += 1;
            Vec::from_iter(table.jobs.values().cloned())
        };
        // Those in the queue first, or one could take the place that another leaves.
        let (queued, running): (Vec<_>, Vec<_>) =
            jobs.iter().partition(|it| it.slot.lock().is_none());
        queued.into_iter().chain(running).for_each(|job| job.cancel(Cause::Superseded));
        async move {
            for job in jobs {
                job.ended.cancelled().await;
            }
        }
    }
}

impl Shared {
    pub(crate) fn notify_listeners(&self, notice: &Notice) {
        let listeners = self.listeners.lock().clone();
        listeners.iter().for_each(|listener| listener(notice));
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("settings", &self.0.settings).finish_non_exhaustive()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) runtime: Option<AnyRuntime>,
    pub(crate) state: Option<PathBuf>,
    pub(crate) worktrees: Option<PathBuf>,
    pub(crate) models: Vec<String>,
    pub(crate) allow_any_model: bool,
    pub(crate) allow_commands: bool,
    pub(crate) limits: Limits,
}

/// Describes [`Tasks`].
#[derive(Debug)]
#[must_use]
pub struct TasksBuilder(Settings);

impl TasksBuilder {
    /// What runs each worker. Without one no task starts, but earlier ones can be reviewed.
    pub fn runtime(mut self, runtime: impl Runtime) -> Self {
        self.0.runtime = Some(AnyRuntime::new(runtime));
        self
    }

    /// The folder in which `tasks/` holds the records. That is made on first use, and a session
    /// keeps it from guests and commands.
    pub fn state(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.state = Some(folder.into());
        self
    }

    /// The folder for worktrees, outside the state folder and the repository. Default: the state
    /// folder's path with `-worktrees` added, or else `tenure-worktrees` in the XDG data folder.
    pub fn worktrees(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.worktrees = Some(folder.into());
        self
    }

    /// Adds the aliases of models that a task may name.
    pub fn models(mut self, aliases: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.models.extend(aliases.into_iter().map(Into::into));
        self
    }

    /// Whether the worker of a task that has no model may call those that its parent may, as an agent
    /// that chooses its own must. Default: false.
    pub fn allow_any_model(mut self, allow: bool) -> Self {
        self.0.allow_any_model = allow;
        self
    }

    /// Whether workers may run the commands that their parent may. Default: false.
    pub fn allow_commands(mut self, allow: bool) -> Self {
        self.0.allow_commands = allow;
        self
    }

    /// Replaces the limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.0.limits = limits;
        self
    }

    /// Makes the tasks' handle. It opens and starts nothing.
    pub fn build(self) -> Tasks {
        let slots = self.0.limits.max_running.clamp(1, Semaphore::MAX_PERMITS);
        let (slots, (table, listeners)) = (Arc::new(Semaphore::new(slots)), Default::default());
        Tasks(Arc::new(Shared { settings: self.0, slots, table, listeners }))
    }
}
