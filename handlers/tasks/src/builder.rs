use std::path::PathBuf;

use tenure_support::runtime::{AnyRuntime, Runtime};

use crate::{Limits, Tasks};

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub(crate) runtime: Option<AnyRuntime>,
    pub(crate) state: Option<PathBuf>,
    pub(crate) worktrees: Option<PathBuf>,
    pub(crate) models: Vec<String>,
    pub(crate) allow_commands: bool,
    pub(crate) limits: Limits,
}

/// Describes [`Tasks`].
#[derive(Debug)]
#[must_use]
pub struct TasksBuilder(pub(crate) Settings);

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
        Tasks::new(self.0)
    }
}
