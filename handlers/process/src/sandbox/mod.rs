//! What a confined command may reach. The host turns this into mounts, a Landlock ruleset and a
//! seccomp program, and the leader enters them just before `exec`, so the reaper stays outside.

mod access;
#[cfg(target_os = "linux")]
mod broker;
pub(crate) mod confinement;
#[cfg(target_os = "linux")]
mod filter;
mod forward;
mod gateway;
mod group;
mod installation;
mod links;
mod names;
#[cfg_attr(not(target_os = "linux"), path = "namespaces/unsupported.rs")]
mod namespaces;
#[cfg(target_os = "linux")]
mod policy;
#[cfg(target_os = "linux")]
mod prepare;
pub(crate) mod refusal;
mod resolve;
#[cfg(target_os = "linux")]
mod ruleset;
mod settings;
mod support;
#[cfg(target_os = "linux")]
mod syscalls;
mod system;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

pub use access::{Access, Rights};
pub use gateway::{
    Binding, Gateway, GatewayEvent, Incoming, LoopbackRules, PrivateServer, SocketWatch,
};
pub use group::SandboxGroup;
pub use names::NameRules;
pub use refusal::Refusal;
pub use settings::{Backend, SandboxSettings};
pub use support::Support;

/// The limits of a confined command and all that it starts. It needs no root. Where no [`Backend`]
/// can enforce it the command is refused; see [`Support`].
///
/// A new sandbox can read and run the system's programs and libraries, read the few files of `/etc`
/// that they need (not `shadow`, keys or services' settings), use `/dev/null` and its like, and
/// write a private home folder. It changes no other file, nor any file's mode or times. It reaches
/// no other program's socket, has no capabilities, and cannot gain any. It cannot signal or trace a
/// process outside its tree, push input into a terminal, or use keyrings, user namespaces or
/// `io_uring`.
///
/// With namespaces it sees nothing else, and has its own `/proc`, `/tmp`, `/dev/shm`,
/// pseudo-terminals and loopback.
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
/// The manual's `docs/sandbox.md` says how it works, and `docs/security.md` what it does not cover.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sandbox {
    granted: Vec<PathRule>,
    withheld: Vec<PathRule>,
    by_name: Option<Arc<dyn NameRules>>,
    programs: Vec<(OsString, PathBuf)>,
    toolchains: Vec<(OsString, PathBuf)>,
    hidden: Vec<PathBuf>,
    linked: Vec<PathBuf>,
    home_files: Vec<(PathBuf, Vec<u8>)>,
    network: Network,
    gateway: Option<gateway::Inlet>,
    caches: Caches,
    watch: Watch,
    group: Option<SandboxGroup>,
    settings: SandboxSettings,
    /// Lets tests take the paths for other machines.
    pretended: Option<Support>,
}

/// Which of a tree's system calls the host looks at, to [note](crate::Tree::refusals) what is
/// refused and to [judge by name](Sandbox::withhold_by_name). Each such call takes some
/// microseconds longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Watch {
    /// Only those that the sandbox cannot do without.
    #[default]
    Nothing,
    /// Those that write files, and those that reach for the network.
    Writes,
    /// Also those that read files.
    ReadsAndWrites,
    /// Also those that run programs, look for files, and change their modes.
    Everything,
}

/// What a confined command may reach through sockets. It never reaches another program's Unix
/// socket.
///
/// With namespaces it always has a private loopback, unless the network is open, and Unix sockets in
/// its private folders. Without them it has only connected pairs, and what is named here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Network {
    /// Nothing.
    #[default]
    None,
    /// Unix stream sockets to listen on, wherever it may write.
    UnixListen,
    /// Outgoing TCP connections to this port of the host's 127.0.0.1.
    TcpPort(u16),
    /// All of the host's IPv4 and IPv6, loopback included.
    Open,
}

/// What a confined command has of the caches of Cargo and Maven.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caches {
    /// It can read them.
    #[default]
    ReadOnly,
    /// With namespaces it can also add to them, in a layer that only its [group](Sandbox::group)
    /// sees.
    Layered,
    /// Nothing, so that it makes its own in its home folder. An [open](Network::Open) network
    /// implies this.
    Private,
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
    pub fn read(self, path: impl Into<PathBuf>) -> Self {
        self.grant(path.into(), Access::Read, true)
    }

    /// Like [`read`](Self::read), and lets the command write there too.
    pub fn write(self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.grant(path.clone(), Access::Write, true).read(path)
    }

    /// Grants `access` to `path` only if no part of it is a link when the command starts. Use this
    /// for a path in a folder that confined commands can write, where one could plant a link.
    pub fn allow_unless_linked(self, path: impl Into<PathBuf>, access: Access) -> Self {
        self.grant(path.into(), access, false)
    }

    fn grant(mut self, path: PathBuf, access: Access, follows_links: bool) -> Self {
        self.granted.push(PathRule { path, access, follows_links });
        self
    }

    /// Lets the command follow the links in `path`, for a file that is granted by its real path.
    /// They grant nothing.
    pub fn keep_links(mut self, path: impl Into<PathBuf>) -> Self {
        self.linked.push(path.into());
        self
    }

    /// Takes `access` to `path` back from the grant of a folder above it. What cannot be read cannot
    /// be written either. A grant further down holds all the same.
    ///
    /// `path` must be real, but need not exist: then it cannot be made. Neither it nor a folder on
    /// the way to it can be renamed or removed.
    pub fn withhold(mut self, path: impl Into<PathBuf>, access: Access) -> Self {
        self.withheld.push(PathRule::exact(path.into(), access));
        self
    }

    /// Has `rules` judge each [watched](Self::watch) call too, for files that come to be while the
    /// command runs. [Withhold](Self::withhold) those that are known all the same.
    pub fn withhold_by_name(mut self, rules: Arc<dyn NameRules>) -> Self {
        self.by_name = Some(rules);
        self
    }

    /// Sets which calls the host looks at.
    pub fn watch(mut self, watch: Watch) -> Self {
        self.watch = watch;
        self
    }

    /// Puts a file called `name` in the command's private home folder.
    pub fn home_file(mut self, name: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        self.home_files.push((name.into(), contents.into()));
        self
    }

    /// Shares the private `/tmp` and loopback with the other commands of `group`.
    pub fn group(mut self, group: &SandboxGroup) -> Self {
        self.group = Some(group.clone());
        self
    }

    /// Sets the back end and the limits.
    pub fn settings(mut self, settings: SandboxSettings) -> Self {
        self.settings = settings;
        self
    }

    /// Lets the command read what `program` needs in order to start in the folder `cwd`: its file,
    /// the interpreter on its `#!` line, and the installation around each. That covers virtual
    /// environments, conda, nvm, rustup, managers with shims, such as pyenv, and the caches of Cargo
    /// and Maven. Variables by which those find their files are passed on.
    ///
    /// Links and `#!` lines are trusted, so name only a program that the host chose. Those in a
    /// [hidden](Self::hide) or writable folder may have been planted, and lead only to the system's
    /// files or into a `bin` or `shims` folder.
    pub fn program(mut self, program: impl Into<OsString>, cwd: impl Into<PathBuf>) -> Self {
        self.programs.push((program.into(), cwd.into()));
        self
    }

    /// As [`program`](Self::program), for one that every command gets in case it is needed. What is
    /// found for it may be up to a second old.
    pub fn toolchain(mut self, program: impl Into<OsString>, cwd: impl Into<PathBuf>) -> Self {
        self.toolchains.push((program.into(), cwd.into()));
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

    /// Sets what the command has of the toolchains' caches.
    pub fn caches(mut self, caches: Caches) -> Self {
        self.caches = caches;
        self
    }

    /// The real paths that a command would get now, beyond the system's. This reads the file system.
    pub fn paths(&self) -> Vec<PathRule> {
        self.resolve().granted
    }

    /// What was [withheld](Self::withhold) from those.
    pub fn withheld(&self) -> &[PathRule] {
        &self.withheld
    }
}
