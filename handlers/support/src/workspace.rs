//! Running a program in the sandbox that a scope's rules give its commands.
//!
//! `tenure-exec` knows how. This trait lets others ask for it without building a shell parser.

use std::fmt;
use std::path::PathBuf;

use futures_util::future::BoxFuture;
use tenure_kernel::{Error, Scope};
use tenure_process::{Child, Command, Sandbox};

/// Starts programs with the files that a scope's `fs` rules allow, and with each of their
/// connections as a `net` request of that scope.
pub trait Workspace: fmt::Debug + Send + Sync + 'static {
    /// `scope` needs a root, and is revoked if its grants stop allowing what the program was given.
    fn spawn(&self, scope: Scope, program: Program) -> BoxFuture<'_, Result<Spawned, Error>>;
}

/// What to start in a [`Workspace`].
#[derive(Debug)]
pub struct Program {
    /// The command, which has no sandbox yet.
    pub command: Command,
    /// What it has apart from the workspace, such as its own installation.
    pub sandbox: Sandbox,
    /// Files that it may read even if they are the host's own, such as its script.
    pub code: Vec<PathBuf>,
}

/// A program that runs in a [`Workspace`].
pub struct Spawned {
    /// Its process.
    pub child: Child,
    /// Waits for the tree to be gone, and disarms what it left for Git to run. It gives a sentence
    /// for each thing that was refused, such as `read .env: the rule … denies it`.
    pub cleanup: BoxFuture<'static, Vec<String>>,
}

impl fmt::Debug for Spawned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Spawned").field(&self.child).finish()
    }
}
