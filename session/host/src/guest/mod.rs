//! Guests: untrusted programs, each with a connection to the door and little else.

mod files;
mod launch;
mod running;

use std::ffi::{OsStr, OsString};
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use tenure_kernel::{Error, ScopeSpec, Unfinished};
use tenure_process::{Network, SpawnError, Stdio, TempDir, Terminal};
use tenure_support::runtime::Assignment;
use tenure_support::workspace::{NotSpawned, Workspace};

pub use running::RunningGuest;

/// The source of the Python client, which every guest can `import tenure` without an install.
pub const PYTHON_CLIENT: &str = include_str!("../../python/tenure.py");

/// A program to run as a guest.
///
/// It gets a connection to a [`Door`](crate::Door), whose descriptor number is in `TENURE_FD`, and a private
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
    workspace: Option<Arc<dyn Workspace>>,
    home: Option<PathBuf>,
    home_files: Vec<(String, String)>,
    on_notice: Arc<dyn Fn(Notice) + Send + Sync>,
}

/// Something that a guest's user may want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// As it starts in a [workspace](Guest::workspace): why it cannot read Git's history.
    ClosedHistory(String),
    /// At its end there: a connection that it was refused, as `connect to …`, with the rule.
    RefusedConnection(String),
    /// Likewise a file that was set aside or that Git obeys and, if it failed, whatever else it was refused.
    Refused(String),
    /// At its end: how many of its processes still ran, and were ended.
    EndedProcesses(u32),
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
    /// It went past one of its [limits](crate::SandboxSettings), which this names, and was killed.
    #[error("the guest went past [exec] {0}, and was killed")]
    Limit(&'static str),
    /// The host lost track of it.
    #[error("the guest was lost: {0}")]
    Lost(io::Error),
    /// It has exited, but something that it started has not.
    #[error(transparent)]
    Unfinished(#[from] Unfinished),
}

impl From<NotSpawned> for GuestError {
    fn from(error: NotSpawned) -> Self {
        match error {
            NotSpawned::Refused(error) => error.into(),
            NotSpawned::Failed(error) => error.into(),
        }
    }
}

impl Guest {
    /// A guest that runs `argv`, with the host's working folder and standard streams.
    pub fn new(argv: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self {
            argv: argv.into_iter().map(|arg| arg.as_ref().to_owned()).collect(),
            scope: ScopeSpec::new().channel(),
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
            workspace: None,
            home: None,
            home_files: Vec::new(),
            on_notice: Arc::new(drop),
        }
    }

    /// Describes the guest's own scope, as to give it a principal or a narrower grant.
    pub fn scope(mut self, spec: ScopeSpec) -> Self {
        self.scope = spec;
        self
    }

    /// Takes that description out, for a caller who opens the scope and starts the guest beneath it.
    pub fn take_scope(&mut self) -> ScopeSpec {
        std::mem::replace(&mut self.scope, ScopeSpec::new().channel())
    }

    /// Gives the guest its scope's root as a command gets it, and makes each of its connections a
    /// `net` request. `tenure-exec` has a `Workspace`.
    ///
    /// The guest then opens files and runs programs without a request. So it does not start under a
    /// gate, or under a deny or ask rule for commands, nor [without a sandbox](Self::without_sandbox).
    pub fn workspace(mut self, workspace: impl Workspace) -> Self {
        self.workspace = Some(Arc::new(workspace));
        self
    }

    /// Makes `folder` its `HOME`, which it may read and write, and which outlasts it. The folder is
    /// made if it is missing, and must lie apart from the root.
    pub fn home(mut self, folder: impl Into<PathBuf>) -> Self {
        self.home = Some(folder.into());
        self
    }

    /// Puts a file in its home, unless that has one of this name already.
    pub fn home_file(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.home_files.push((name.into(), text.into()));
        self
    }

    /// Has `tell` hear each [`Notice`].
    pub fn on_notice(mut self, tell: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        self.on_notice = Arc::new(tell);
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

    /// Gives the guest the prompt, the variables and the folders of `assignment`.
    pub fn assigned(self, assignment: &Assignment) -> Self {
        let Assignment { prompt, variables, current_dir, folder, .. } = assignment;
        let guest = variables.iter().fold(self, |it, (name, value)| it.env(name, value));
        let guest = current_dir.iter().fold(guest, Self::current_dir);
        folder.iter().fold(guest, Self::writable).env("TENURE_PROMPT", prompt)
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
}

/// Leaves out arguments and variables, which may hold secrets.
impl fmt::Debug for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guest").field("program", &self.argv.first()).finish_non_exhaustive()
    }
}
