//! Guests: untrusted programs, each with a connection to the door and little else.

mod files;

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::{env, fmt, fs, io};

use futures_util::FutureExt;
use tenure_kernel::{Assets, CloseOnDrop, Error, Scope, ScopeSpec, Unfinished};
use tenure_process::{
    Child, Command, Network, Refusal, SandboxSettings, SpawnError, Stdio, TempDir, Terminal,
};
use tokio::net::UnixStream;
use tokio::sync::oneshot;

use crate::Door;

/// The source of the Python client, which every guest can `import tenure` without an install.
pub const PYTHON_CLIENT: &str = include_str!("../../python/tenure.py");

/// The guest's descriptor for its connection. Shells can name only those below ten.
const DOOR_FD: i32 = 3;

/// What a sandboxed guest sees of the host's environment, unless more is passed on.
const PLAIN_VARIABLES: &[&str] =
    &["COLORTERM", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "NO_COLOR", "PATH", "TERM", "TZ"];

/// A program to run as a guest.
///
/// It gets a connection to a [`Door`], whose descriptor number is in `TENURE_FD`, and a private
/// temporary folder. It is sandboxed: it can read the system's files, its interpreter, its script
/// and what is [exposed](Self::expose). Its script is the first argument that names a regular file
/// and is no option, unless that file is [protected](crate::SessionBuilder::protect) or a rule denies reading it.
///
/// ```
/// use tenure::{Guest, ScopeSpec, Session, Stdio};
/// use tokio::io::AsyncReadExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tenure::BoxError> {
/// let session = Session::builder().build()?;
/// let guest = Guest::new(["sh", "-c", "echo $TOPIC"])
///     .scope(ScopeSpec::new().principal("reviewer"))
///     .env("TOPIC", "tests")
///     .stdout(Stdio::Piped);
/// let mut running = guest.start(&session.door()?).await?;
///
/// let mut output = String::new();
/// running.process().stdout.take().unwrap().read_to_string(&mut output).await?;
/// assert!(running.wait().await?.success());
/// assert_eq!(output, "tests\n");
/// # Ok(session.close().await?) }
/// ```
#[must_use = "a guest does nothing until it is started"]
pub struct Guest {
    argv: Vec<OsString>,
    scope: ScopeSpec,
    confined: bool,
    exposed: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    current_dir: Option<PathBuf>,
    network: Network,
    /// One without a value is inherited from the host.
    variables: Vec<(OsString, Option<OsString>)>,
    withheld: Vec<OsString>,
    streams: [Stdio; 3],
    terminal: Option<Terminal>,
    passed: Vec<(RawFd, OwnedFd)>,
    folder: Option<TempDir>,
}

/// Why a guest did not start, or did not end cleanly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GuestError {
    /// Its scope takes nothing new.
    #[error(transparent)]
    Refused(#[from] Error),
    /// Its program did not start.
    #[error(transparent)]
    Spawn(#[from] SpawnError),
    /// It went past one of its [`SandboxSettings`], which this names, and was killed.
    #[error("the guest went past [exec] {0}, and was killed")]
    Limit(&'static str),
    /// The host lost track of it.
    #[error("the guest was lost: {0}")]
    Lost(io::Error),
    /// It has exited, but something that it started has not.
    #[error(transparent)]
    Unfinished(#[from] Unfinished),
}

impl Guest {
    /// A guest that runs `argv`, with the host's working folder and standard streams.
    pub fn new(argv: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self {
            argv: argv.into_iter().map(|arg| arg.as_ref().to_owned()).collect(),
            scope: ScopeSpec::new(),
            confined: true,
            exposed: Vec::new(),
            writable: Vec::new(),
            current_dir: None,
            network: Network::None,
            variables: Vec::new(),
            withheld: Vec::new(),
            streams: [Stdio::Inherit, Stdio::Inherit, Stdio::Inherit],
            terminal: None,
            passed: Vec::new(),
            folder: None,
        }
    }

    /// Describes the guest's own scope, as to give it a principal or a narrower grant.
    pub fn scope(mut self, spec: ScopeSpec) -> Self {
        self.scope = spec;
        self
    }

    /// Lets the guest read a file or folder directly, whatever the grant says. What is
    /// [protected](crate::SessionBuilder::protect) is left out.
    pub fn expose(mut self, path: impl Into<PathBuf>) -> Self {
        self.exposed.push(path.into());
        self
    }

    /// Lets the guest read and write a file or folder directly, whatever the grant says.
    pub fn writable(mut self, path: impl Into<PathBuf>) -> Self {
        self.writable.push(path.into());
        self
    }

    /// Sets where the guest starts, which gives it no access there. Name its program and its
    /// script by absolute paths then.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.current_dir = Some(folder.into());
        self
    }

    /// Sets which sockets the guest may have besides its connection. Default: none.
    pub fn network(mut self, network: Network) -> Self {
        self.network = network;
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), Some(value.into())));
        self
    }

    /// Passes on those of these variables that the host has, except the session's
    /// [secret](crate::SessionBuilder::assets) ones.
    pub fn inherit_env(mut self, names: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.variables.extend(names.into_iter().map(|name| (name.as_ref().to_owned(), None)));
        self
    }

    /// Unsets a variable, and keeps the host's own from a guest that has no sandbox.
    pub fn without_env(mut self, name: impl Into<OsString>) -> Self {
        let name = name.into();
        self.variables.retain(|(other, _)| *other != name);
        self.withheld.push(name);
        self
    }

    /// Runs the guest with all of its user's power and the host's environment, less the
    /// session's secret variables. The grant then binds only what it chooses to ask for.
    pub fn without_sandbox(mut self) -> Self {
        self.confined = false;
        self
    }

    /// Sets the standard input. Only a guest that inherits it shares the host's terminal.
    pub fn stdin(mut self, stream: Stdio) -> Self {
        self.streams[0] = stream;
        self
    }

    /// Sets the standard output.
    pub fn stdout(mut self, stream: Stdio) -> Self {
        self.streams[1] = stream;
        self
    }

    /// Sets the standard error.
    pub fn stderr(mut self, stream: Stdio) -> Self {
        self.streams[2] = stream;
        self
    }

    /// Gives the guest a controlling terminal of its own, in place of the host's.
    pub fn terminal(mut self, terminal: Terminal) -> Self {
        self.terminal = Some(terminal);
        self
    }

    /// Hands the guest `fd` as its descriptor `number`, from 4 to 9.
    pub fn pass_fd(mut self, number: RawFd, fd: impl Into<OwnedFd>) -> Self {
        self.passed.push((number, fd.into()));
        self
    }

    /// Makes `folder` the guest's private temporary folder, so that it can be filled beforehand.
    pub fn temp_dir(mut self, folder: TempDir) -> Self {
        self.folder = Some(folder);
        self
    }

    /// Starts the guest in a new scope beneath the door's. It is ended when that scope is revoked.
    pub async fn start(mut self, door: &Door) -> Result<RunningGuest, GuestError> {
        let scope = door.scope().open(std::mem::take(&mut self.scope))?.close_on_drop();
        // Deferred first, so that a close which races with the start still waits for the tree.
        let (started, tree) = oneshot::channel::<tenure_process::Tree>();
        let tree = tree.shared();
        scope.defer("end the guest's processes", move || {
            tree.clone().then(async |tree| {
                if let Ok(tree) = tree {
                    tree.terminate();
                    tree.gone().await;
                }
                Ok(())
            })
        })?;

        // In a task, so that if this future is dropped the step above still learns how it went.
        let launching = tokio::spawn(self.launch(scope.clone(), door.limits().clone(), started));
        let child = launching.await.map_err(|error| GuestError::Lost(error.into()))??;
        Ok(RunningGuest { scope, child })
    }

    /// Holds `started` until the process runs, or until all that was made for it is gone.
    async fn launch(
        self,
        scope: Scope,
        limits: crate::DoorLimits,
        started: oneshot::Sender<tenure_process::Tree>,
    ) -> Result<Child, GuestError> {
        let (ours, theirs) = connected_pair().map_err(SpawnError::from)?;
        let for_command = scope.clone();
        let command = tokio::task::spawn_blocking(move || self.command(&for_command));
        let command = command.await.map_err(|error| GuestError::Lost(error.into()))??;
        // Opened just before the start, which a revoked scope thereby refuses.
        let connection = Door::new(scope.clone(), limits).connect()?;
        let child = command.pass_fd(DOOR_FD, theirs).spawn().await?;
        drop(started.send(child.tree().clone()));
        scope.label(format!("guest process {}", child.id()));
        tokio::spawn(connection.serve_socket(ours));
        Ok(child)
    }

    /// Reads the file system, so it blocks.
    fn command(self, scope: &Scope) -> Result<Command, SpawnError> {
        let [program, args @ ..] = &self.argv[..] else {
            return Err(SpawnError::Invalid("a guest needs a program to run".to_owned()));
        };
        let folder = self.folder.map_or_else(TempDir::new, Ok)?;
        let library = folder.path().join(".tenure");
        fs::create_dir(&library)?;
        fs::write(library.join("tenure.py"), PYTHON_CLIENT)?;

        let is_secret = |name: &OsStr| scope.data().is_some_and(|it: &Assets| it.is_secret(name));
        let all =
            env::vars_os().filter(|(name, _)| !self.confined && !self.withheld.contains(name));
        let with_value = |(name, value): (OsString, Option<OsString>)| {
            let value = value.or_else(|| env::var_os(&name).filter(|_| !is_secret(&name)))?;
            Some((name, value))
        };
        let variables = all.map(|(name, _)| (name, None)).chain(self.variables);
        let variables: Vec<_> = variables.filter_map(with_value).collect();

        let command = Command::new(program).args(args);
        let mut command = self.current_dir.into_iter().fold(command, Command::current_dir);
        for (number, fd) in self.passed {
            if number == DOOR_FD {
                let problem = format!("descriptor {number} is the guest's connection; use 4 to 9");
                return Err(SpawnError::Invalid(problem));
            }
            command = command.pass_fd(number, fd);
        }
        if self.confined {
            let sandbox = files::sandbox(scope, args, &self.exposed, &self.writable);
            let settings = scope.data::<SandboxSettings>().copied().unwrap_or_default();
            let sandbox = sandbox.program(program, ".").network(self.network).settings(settings);
            command = command.inherit_env(PLAIN_VARIABLES).sandbox(sandbox);
        }

        let mut python_path = library.into_os_string();
        let theirs = variables.iter().rfind(|(name, _)| name == "PYTHONPATH");
        if let Some((_, theirs)) = theirs.filter(|(_, value)| !value.is_empty()) {
            python_path.extend([OsStr::new(":"), theirs]);
        }
        let [stdin, stdout, stderr] = self.streams;
        if let Some(terminal) = self.terminal {
            command = command.terminal(terminal);
        } else if matches!(stdin, Stdio::Inherit) && has_terminal() {
            command = command.share_terminal();
        }
        Ok(command
            .envs(variables)
            .env("PYTHONPATH", python_path)
            .env("TENURE_FD", DOOR_FD.to_string())
            .temp_dir(folder)
            .grace(Command::DEFAULT_GRACE.min(scope.limits().grace / 2))
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr))
    }
}

/// Without one, a guest stays out of the host's process group: if that is a daemon's, Linux would
/// send SIGHUP to its stopped members as the guest exits.
fn has_terminal() -> bool {
    io::stdin().is_terminal() || fs::File::open("/dev/tty").is_ok()
}

fn connected_pair() -> io::Result<(UnixStream, StdUnixStream)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs))
}

/// Leaves out arguments and variables, which may hold secrets.
impl fmt::Debug for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("program", &self.argv.first()).finish_non_exhaustive()
    }
}

/// A guest that has started. Dropping this ends the guest and all that it started.
#[derive(Debug)]
pub struct RunningGuest {
    scope: CloseOnDrop,
    child: Child,
}

impl RunningGuest {
    /// The guest's scope. Closing it ends the guest.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The guest's process, for its id and its piped streams.
    pub fn process(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Waits for the guest to exit, then for its processes, requests and leases to be gone.
    pub async fn wait(&self) -> Result<ExitStatus, GuestError> {
        let status = self.child.tree().leader_exit().await;
        self.scope.close().await?;
        match self.child.tree().refusals().first() {
            Some(Refusal::Memory) => Err(GuestError::Limit("max_memory_bytes")),
            Some(Refusal::Processes) => Err(GuestError::Limit("max_processes")),
            _ => status.map_err(GuestError::Lost),
        }
    }
}
