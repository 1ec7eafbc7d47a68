use std::path::PathBuf;

use tenure_kernel::DenialLimit;
use tenure_process::runtime::AnyRuntime;

/// How tasks are run. Start from [`Settings::default`] and change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What runs a worker. Without one no task starts, but earlier ones can be reviewed.
    pub runtime: Option<AnyRuntime>,
    /// The folder for records, which is made on first use. Keep it out of every guest's reach.
    pub state: Option<PathBuf>,
    /// The folder for worktrees, outside the state folder and the repository. Default: the state
    /// folder's path with `-worktrees` added, or else `tenure-worktrees` in the XDG data folder.
    pub worktrees: Option<PathBuf>,
    /// The aliases of the models that a task may name.
    pub models: Vec<String>,
    /// Whether workers may run the commands that their parent may. Default: false.
    pub allow_commands: bool,
    /// How many workers run at once; the rest queue. Default: 2.
    pub max_running: usize,
    /// How many tasks a repository may have before some must be cleaned. Default: 64.
    pub max_tasks: usize,
    /// The denials that cancel a worker. Default: 3 of one action, or 20 in all.
    pub denial_limit: DenialLimit,
}

impl Default for Settings {
    fn default() -> Self {
        let mut denial_limit = DenialLimit::default();
        (denial_limit.repeated, denial_limit.total) = (Some(3), Some(20));
        Self {
            runtime: None,
            state: None,
            worktrees: None,
            models: Vec::new(),
            allow_commands: false,
            max_running: 2,
            max_tasks: 64,
            denial_limit,
        }
    }
}

/// Scope data that marks the operator's own requests, which reach every task of the repository.
/// Never give it to a scope that a guest can use.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Operator {
    /// `task.clean` may throw away changes that were not applied.
    pub discard: bool,
}
