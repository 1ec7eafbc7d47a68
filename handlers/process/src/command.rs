use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use rustix::fs::{AtFlags, Mode, OFlags};
use tokio::net::unix::pipe;

use crate::child::{Child, Starting};
use crate::launch::{self, Descriptors};
use crate::plan::Plan;
use crate::wire::{CWD_FD, LINK_FD, PASSED_FDS, Report};
use crate::{SpawnError, TempDir, Tracking, find_program, tracking};

/// Where one of a command's standard streams leads.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Stdio {
    /// To `/dev/null`.
    #[default]
    Null,
    /// To wherever the host's own stream leads.
    Inherit,
    /// To a pipe, whose other end is in the [`Child`].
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
}

impl Command {
    /// The time between TERM and KILL, unless [`grace`](Self::grace) sets another.
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(1);

    /// A command that runs `program`, found as [`find_program`] says. A relative path with a slash
    /// starts from the command's working folder.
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
        self.shares_terminal = true;
        self
    }

    /// Starts the tree, and returns once the program is running.
    ///
    /// Needs a Tokio runtime with I/O enabled. The tree also ends when that runtime does.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the program may still start, and is then ended at once.
    pub async fn spawn(self) -> Result<Child, SpawnError> {
        let (program, cwd) = (self.program.clone(), self.cwd_path.clone());
        let launched = tokio::task::spawn_blocking(|| self.launch());
        let starting = launched.await.map_err(io::Error::other)??;
        starting.started().await.map_err(|failure| match failure {
            Some((step, errno)) => explain(step, errno, program, cwd),
            None => io::Error::other("the reaper ended before the program started").into(),
        })
    }

    /// The part of spawning that may block.
    fn launch(self) -> Result<Starting, SpawnError> {
        let mut plan = self.plan()?;
        let mut fds = Descriptors::default();
        let cwd = match &self.cwd_path {
            Some(path) => Some(open_folder(path)?),
            None => self.cwd_fd,
        };
        let from = cwd.as_ref().map_or(rustix::fs::CWD, std::os::fd::AsFd::as_fd);
        if let Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) =
            rustix::fs::statat(from, &plan.program, AtFlags::empty())
        {
            return Err(SpawnError::NotFound { program: self.program });
        }
        if let Some(cwd) = cwd {
            fds.insert(CWD_FD, cwd)?;
        }
        for (number, fd) in self.passed {
            if !PASSED_FDS.contains(&number) {
                let message = format!("cannot pass a descriptor as {number}; use 3 to 9");
                return Err(SpawnError::Invalid(message));
            }
            fds.insert(number, fd)?;
        }
        let [stdin, stdout, stderr] = self.stdio;
        let stdin = connect(stdin, 0, &mut fds)?.map(pipe::Sender::from_owned_fd_unchecked);
        let stdout = connect(stdout, 1, &mut fds)?.map(pipe::Receiver::from_owned_fd_unchecked);
        let stderr = connect(stderr, 2, &mut fds)?.map(pipe::Receiver::from_owned_fd_unchecked);
        let pipes = (stdin.transpose()?, stdout.transpose()?, stderr.transpose()?);

        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let link = tokio::net::UnixStream::from_std(ours)?;
        fds.insert(LINK_FD, theirs.into())?;
        plan.fds = fds.mask();
        let reaper = launch::start_reaper(&plan, fds)?;
        Ok(Starting::watch(reaper, link, self.temp_dir, pipes))
    }

    fn plan(&self) -> Result<Plan, SpawnError> {
        let argv = [&self.program].into_iter().chain(&self.args);
        let temp_dir = self.temp_dir.as_ref().map_or(Path::new(""), TempDir::path);
        Ok(Plan {
            argv: argv.map(|arg| c_string(arg, "an argument")).collect::<Result<_, _>>()?,
            env: self.env.iter().map(assignment).collect::<Result<_, _>>()?,
            program: c_string(find_program(&self.program)?.as_ref(), "the program's name")?,
            temp_dir: c_string(temp_dir.as_ref(), "the temporary folder's name")?,
            filter: Vec::new(),
            grace: self.grace,
            fds: 0,
            shares_terminal: self.shares_terminal,
            adopts_orphans: tracking() == Tracking::Subreaper,
        })
    }
}

/// Leaves out arguments and variables, which may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.program).finish_non_exhaustive()
    }
}

fn c_string(text: &OsStr, what: &str) -> Result<CString, SpawnError> {
    CString::new(text.as_bytes())
        .map_err(|_| SpawnError::Invalid(format!("{what} holds a NUL byte; remove it")))
}

fn assignment((name, value): (&OsString, &OsString)) -> Result<CString, SpawnError> {
    if name.is_empty() || name.as_bytes().contains(&b'=') {
        let message = format!("{name:?} cannot name a variable; use a name without `=`");
        return Err(SpawnError::Invalid(message));
    }
    c_string(&[name.as_os_str(), value].join(OsStr::new("=")), "a variable")
}

fn open_folder(path: &Path) -> Result<OwnedFd, SpawnError> {
    #[cfg(target_os = "linux")]
    let access = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlags::RDONLY;
    rustix::fs::open(path, access | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .map_err(|errno| SpawnError::WorkingDir { path: path.into(), cause: errno.into() })
}

/// Sets up one standard stream, and returns the host's end if it is a pipe.
fn connect(stdio: Stdio, number: RawFd, fds: &mut Descriptors) -> io::Result<Option<OwnedFd>> {
    match stdio {
        Stdio::Inherit => {}
        Stdio::Fd(fd) => fds.insert(number, fd)?,
        Stdio::Null => {
            let null = File::options().read(true).write(true).open("/dev/null")?;
            fds.insert(number, null.into())?;
        }
        Stdio::Piped => {
            let (reader, writer) = io::pipe()?;
            let (reader, writer) = (OwnedFd::from(reader), OwnedFd::from(writer));
            let (ours, theirs) = if number == 0 { (writer, reader) } else { (reader, writer) };
            rustix::io::ioctl_fionbio(&ours, true)?;
            fds.insert(number, theirs)?;
            return Ok(Some(ours));
        }
    }
    Ok(None)
}

fn explain(step: Report, errno: i32, program: OsString, cwd: Option<PathBuf>) -> SpawnError {
    let cause = io::Error::from_raw_os_error(errno);
    match (step, errno) {
        // The file itself was there a moment ago.
        (Report::ExecFailed, libc::ENOENT) => SpawnError::NoInterpreter { program },
        (Report::ExecFailed, libc::E2BIG) => SpawnError::Invalid(
            "the arguments and variables are too long for the system; use a file or stdin".into(),
        ),
        (Report::ExecFailed, libc::ENOMEM | libc::EAGAIN | libc::EMFILE | libc::ENFILE) => {
            cause.into()
        }
        (Report::ExecFailed, _) => SpawnError::NotExecutable { program, cause },
        (Report::ChdirFailed, _) => {
            SpawnError::WorkingDir { path: cwd.unwrap_or_else(|| ".".into()), cause }
        }
        (Report::SandboxFailed, _) => SpawnError::Sandbox(cause.to_string()),
        _ => cause.into(),
    }
}
