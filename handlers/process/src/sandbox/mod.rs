//! What a confined command may reach. The host turns this into a Landlock ruleset and a seccomp
//! program, and the leader applies both just before `exec`, so the reaper stays outside.

#[cfg(target_os = "linux")]
pub(crate) mod enforce;
#[cfg(target_os = "linux")]
mod filter;
mod installation;
#[cfg(target_os = "linux")]
mod ruleset;
mod support;
#[cfg(target_os = "linux")]
mod syscalls;
mod system;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fmt};

pub use support::Support;

use installation::Needs;

/// The limits of a confined command and all that it starts. Needs Linux 6.2 with Landlock, but
/// neither root nor namespaces. Where it cannot be enforced the command is refused; see
/// [`Support`].
///
/// A new sandbox can read and run the system's programs and libraries, read the few files of `/etc`
/// that they need (not `shadow`, keys or services' settings), use `/dev/null` and its like, and
/// write a private temporary folder, which is also its `HOME`. It has no `/proc`, no sockets and no
/// capabilities, and cannot gain any. It cannot signal or trace a process outside its tree, change
/// such a process's limits, push input into a terminal, or use keyrings, System V IPC, user
/// namespaces or `io_uring`.
///
/// ```
/// use tenure_process::{Command, Sandbox};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sandbox = Sandbox::new().hide(".").program("cat", ".");
/// let child = Command::new("cat").arg("Cargo.toml").sandbox(sandbox).spawn().await?;
/// assert!(!child.wait().await?.success());
/// # Ok(()) }
/// ```
///
/// It does not cover files' metadata or the use of resources, and a few programs do not work inside
/// it. The manual's `docs/security.md` lists both.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sandbox {
    granted: Vec<PathRule>,
    programs: Vec<(OsString, PathBuf)>,
    hidden: Vec<PathBuf>,
    network: Network,
    /// Lets tests take the paths for older kernels.
    #[cfg(test)]
    pretended_abi: Option<u32>,
}

/// What may be done with a file, or with a folder and everything beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Access {
    /// See the names in folders.
    List,
    /// List, read and run.
    Read,
    /// Create, change, rename and remove, but not read.
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::List => "list",
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// The sockets that a confined command may have. A connected pair is always allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Network {
    /// None.
    #[default]
    None,
    /// Unix stream sockets to listen on, wherever it may write. It cannot reach another program's.
    UnixListen,
    /// Outgoing TCP connections to this port, at any address. Needs Linux 6.7.
    TcpPort(u16),
    /// All of IPv4 and IPv6, loopback included, but still no other program's Unix socket.
    Open,
}

/// One path that a sandbox grants.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathRule {
    /// The file or folder.
    pub path: PathBuf,
    /// What may be done there.
    pub access: Access,
    follows_links: bool,
}

impl PathRule {
    fn exact(path: PathBuf, access: Access) -> Self {
        Self { path, access, follows_links: false }
    }
}

impl Sandbox {
    /// A sandbox with the system's files and nothing else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets the command read and run `path`, or what it links to. A path that does not exist when
    /// the command starts grants nothing.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.granted.push(PathRule {
            path: path.into(),
            access: Access::Read,
            follows_links: true,
        });
        self
    }

    /// Like [`read`](Self::read), and lets the command write there too.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.granted.push(PathRule {
            path: path.clone(),
            access: Access::Write,
            follows_links: true,
        });
        self.read(path)
    }

    /// Grants `access` to `path` only if no part of it is a link when the command starts. Use this
    /// for a path in a folder that confined commands can write, where one could plant a link.
    pub fn allow_unless_linked(mut self, path: impl Into<PathBuf>, access: Access) -> Self {
        self.granted.push(PathRule::exact(path.into(), access));
        self
    }

    /// Lets the command read what `program` needs in order to start in the folder `cwd`: its file,
    /// the interpreter on its `#!` line, and the installation around each. That covers virtual
    /// environments, conda, nvm, rustup, and managers with shims, such as pyenv. Variables by which
    /// those find their files are passed on.
    ///
    /// Links and `#!` lines are believed, so name only a program that the host chose. Those in a
    /// [hidden](Self::hide) or writable folder may have been planted, and lead only to the system's
    /// files or into a `bin` or `shims` folder.
    pub fn program(mut self, program: impl Into<OsString>, cwd: impl Into<PathBuf>) -> Self {
        self.programs.push((program.into(), cwd.into()));
        self
    }

    /// Keeps `folder` from being granted as a part of the system (`/usr/src/app`) or of a program's
    /// installation, though an installation inside it still is. The home folder is always hidden.
    /// Paths that are granted by name are not affected.
    pub fn hide(mut self, folder: impl Into<PathBuf>) -> Self {
        self.hidden.push(folder.into());
        self
    }

    /// Sets which sockets the command may have.
    pub fn network(mut self, network: Network) -> Self {
        self.network = network;
        self
    }

    /// The paths that a command would get now, beyond the system's. This reads the file system.
    pub fn paths(&self) -> Vec<PathRule> {
        self.resolve().rules
    }

    fn resolve(&self) -> Resolved {
        let real = |path: &PathBuf| path.canonicalize().ok();
        let private: Vec<_> = self.hidden.iter().filter_map(real).collect();
        let hidden: Vec<_> =
            env::home_dir().iter().filter_map(real).chain(private.clone()).collect();
        let system = system::readable(&hidden);
        let mut needs = Needs::new(&system, &hidden, &private, &self.granted);
        for (program, cwd) in &self.programs {
            needs.add_program(program, cwd);
        }
        let (found, env) = needs.finish();
        let found = found.into_iter().map(|path| PathRule::exact(path, Access::Read));
        Resolved { rules: found.chain(self.granted.iter().cloned()).collect(), system, env }
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn prepare(&self, _: &Surroundings<'_>) -> Result<Confinement, crate::SpawnError> {
        Err(Support::detect().refusal())
    }
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Resolved {
    system: Vec<PathBuf>,
    rules: Vec<PathRule>,
    env: Vec<(&'static str, OsString)>,
}

/// What a command has been handed, and so may also open by name.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(crate) struct Surroundings<'a> {
    pub(crate) temp_dir: &'a Path,
    pub(crate) streams: Vec<std::os::fd::BorrowedFd<'a>>,
    pub(crate) shares_terminal: bool,
}

/// A sandbox in the form that the leader applies.
pub(crate) struct Confinement {
    pub(crate) ruleset: std::os::fd::OwnedFd,
    pub(crate) filter: Vec<u64>,
    pub(crate) env: Vec<(&'static str, OsString)>,
}
