mod spawn;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use crate::launch::PoolHandle;
use crate::{ReaperPool, Sandbox, TempDir, Terminal, Tracking, tracking};
pub use spawn::PreparedCommand;

/// Where one of a command's standard streams leads.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Stdio {
    /// To `/dev/null`.
    #[default]
    Null,
    /// To wherever the host's own stream leads.
    Inherit,
    /// To a pipe, whose other end is in the [`Child`](crate::Child).
    Piped,
    /// To this file, socket or terminal.
    Fd(OwnedFd),
}

/// A program to run as the leader of a process tree.
///
/// It is given nothing that was not asked for: its environment is empty, its standard streams are
/// `/dev/null`, it has no other descriptors, no signal is blocked or ignored, and it runs in a
/// session of its own, without a terminal.
#[must_use = "a command does nothing until it is spawned"]
pub struct Command {
    program: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    cwd_path: Option<PathBuf>,
    cwd_fd: Option<OwnedFd>,
    stdio: [Stdio; 3],
    passed: BTreeMap<RawFd, OwnedFd>,
    grace: Duration,
    temp_dir: Option<TempDir>,
    shares_terminal: bool,
    terminal: Option<Terminal>,
    counts_ended: bool,
    sandbox: Option<Sandbox>,
    pool: PoolHandle,
    tracking: Tracking,
}

impl Command {
    /// The time between TERM and KILL, unless [`grace`](Self::grace) sets another.
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(1);

    /// A command that runs `program`, found as [`find_program`](crate::find_program) says. A
    /// relative path with a slash starts from the command's working folder.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: BTreeMap::new(),
            cwd_path: None,
            cwd_fd: None,
            stdio: Default::default(),
            passed: BTreeMap::new(),
            grace: Self::DEFAULT_GRACE,
            temp_dir: None,
            shares_terminal: false,
            terminal: None,
            counts_ended: false,
            sandbox: None,
            pool: PoolHandle::default(),
            tracking: tracking(),
        }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets a variable, replacing an earlier value.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    /// Sets variables, replacing earlier values.
    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        for (name, value) in variables {
            self.env.insert(name.as_ref().into(), value.as_ref().into());
        }
        self
    }

    /// Passes on those of the named variables that the host has.
    pub fn inherit_env(self, names: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.envs(names.into_iter().filter_map(|name| std::env::var_os(&name).map(|v| (name, v))))
    }

    /// Sets the working folder, which is otherwise the host's.
    pub fn current_dir(mut self, path: impl Into<PathBuf>) -> Self {
        (self.cwd_path, self.cwd_fd) = (Some(path.into()), None);
        self
    }

    /// Sets the working folder to one that is already open, so no rename or link can change it.
    pub fn current_dir_fd(mut self, folder: impl Into<OwnedFd>) -> Self {
        (self.cwd_path, self.cwd_fd) = (None, Some(folder.into()));
        self
    }

    /// Sets the standard input.
    pub fn stdin(mut self, stdio: Stdio) -> Self {
        self.stdio[0] = stdio;
        self
    }

    /// Sets the standard output.
    pub fn stdout(mut self, stdio: Stdio) -> Self {
        self.stdio[1] = stdio;
        self
    }

    /// Sets the standard error.
    pub fn stderr(mut self, stdio: Stdio) -> Self {
        self.stdio[2] = stdio;
        self
    }

    /// Hands the command `fd` as its descriptor `number`, from 3 to 9. Neither the host nor the
    /// reaper keeps a copy.
    pub fn pass_fd(mut self, number: RawFd, fd: impl Into<OwnedFd>) -> Self {
        self.passed.insert(number, fd.into());
        self
    }

    /// Sets how long the tree has between TERM and KILL.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Has the reaper remove `folder` when the tree has ended, and names it in `TMPDIR`.
    pub fn temp_dir(mut self, folder: TempDir) -> Self {
        self = self.env("TMPDIR", folder.path());
        self.temp_dir = Some(folder);
        self
    }

    /// Runs the leader in the host's session and process group, so that it can read the terminal
    /// and gets Ctrl-C and Ctrl-Z along with the host. The reaper still stands apart.
    pub fn share_terminal(mut self) -> Self {
        (self.shares_terminal, self.terminal) = (true, None);
        self
    }

    /// Runs the leader in the foreground of `terminal` instead, as a shell would. The terminal stays
    /// open until the tree is gone. The standard streams are not changed.
    pub fn terminal(mut self, terminal: Terminal) -> Self {
        (self.shares_terminal, self.terminal) = (false, Some(terminal));
        self
    }

    /// Has the [processes that must be ended](crate::Tree::ended_processes) counted, which takes a
    /// search of `/proc` if there are any.
    pub fn count_ended_processes(mut self) -> Self {
        self.counts_ended = true;
        self
    }

    /// Confines the tree. It gets a private `HOME` and `TMPDIR`, unless [`env`](Self::env) sets
    /// them. Both are its [temporary folder](Self::temp_dir), if it has one.
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandbox = Some(sandbox);
        self
    }

    /// Takes a reaper from `pool` if one waits there, and puts it back afterwards. A command that
    /// has a terminal, the host's working folder or one of its streams still gets its own.
    pub fn pool(mut self, pool: &ReaperPool) -> Self {
        self.pool = pool.handle();
        self
    }
}

/// Leaves out arguments and variables, which may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}
