//! Running a program in the sandbox that a scope's rules give its commands.
//!
//! `tenure-exec` knows how. This trait lets others ask for it without building a shell parser.

use std::fmt;
use std::path::PathBuf;

use futures_util::future::{BoxFuture, Shared};
use tenure_kernel::{Error, Scope};
use tenure_process::{Child, Command, Sandbox, SpawnError};

/// Starts programs with the files that a scope's `fs` rules allow, and with each of their
/// connections as a `net` request of that scope.
pub trait Workspace: fmt::Debug + Send + Sync + 'static {
    /// `scope` needs a root, and is revoked if its grants stop allowing what the program was given.
    fn spawn(&self, scope: Scope, program: Program) -> BoxFuture<'_, Result<Spawned, NotSpawned>>;
}

/// What to start in a [`Workspace`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Program {
    /// The command, which has no sandbox yet.
    pub command: Command,
    /// What it has apart from the workspace, such as its own installation.
    pub sandbox: Sandbox,
    /// Files that it may read whatever the rules say, such as its script.
    pub readable: Vec<PathBuf>,
    /// Its private folder, if its `HOME` is another.
    pub temp_dir: Option<PathBuf>,
    /// The scope's rules and gates are meant to bind all that it does. It is then refused if one of
    /// them could not, because it can act without a request.
    pub is_guest: bool,
}

impl Program {
    /// One that is no guest, and has nothing more.
    pub fn new(command: Command, sandbox: Sandbox) -> Self {
        Self { command, sandbox, readable: Vec::new(), temp_dir: None, is_guest: false }
    }
}

/// A program that runs in a [`Workspace`].
pub struct Spawned {
    /// Its process.
    pub child: Child,
    /// Why it cannot read the repository's history, if it cannot.
    pub closed_history: Option<String>,
    /// Waits for the tree to be gone and its last bytes to have left, or for its scope's end.
    pub drained: Shared<BoxFuture<'static, ()>>,
    /// Waits for the tree to be gone, and disarms what it left for Git to run.
    pub cleanup: BoxFuture<'static, Refusals>,
}

impl fmt::Debug for Spawned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Spawned").field(&self.child).finish()
    }
}

/// What a program was refused, each in words such as `read .env: the rule … denies it`.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    /// Its connections and ports.
    pub connections: Vec<String>,
    /// Its files that were set aside or that Git obeys and, if it failed, all else that is known.
    pub others: Vec<String>,
}

/// Why a [`Workspace`] did not start a program.
#[derive(Debug, thiserror::Error)]
pub enum NotSpawned {
    /// Because of its scope.
    #[error(transparent)]
    Refused(#[from] Error),
    /// Because of the program or the system.
    #[error(transparent)]
    Failed(#[from] SpawnError),
}
