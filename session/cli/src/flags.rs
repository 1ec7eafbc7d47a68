//! The flags that several commands share.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use tenure::{Backend, Guest, Stdio};

use crate::Failure;
use crate::approver::{self, Choice};
use crate::config::Config;

#[derive(clap::Args)]
#[command(next_help_heading = "Host")]
pub(crate) struct HostFlags {
    /// The folder that files and commands are confined to
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) root: PathBuf,
    /// Allow METHOD[:RESOURCE], such as 'fs.read:src/**' or 'exec.run:git log'
    #[arg(long, value_name = "RULE")]
    pub(crate) allow: Vec<String>,
    /// Ask for approval of what matches; beats --allow
    #[arg(long, value_name = "RULE")]
    pub(crate) ask: Vec<String>,
    /// Deny what matches; beats --ask and --allow
    #[arg(long, value_name = "RULE")]
    pub(crate) deny: Vec<String>,
    /// Who answers when a request needs approval
    #[arg(long, value_name = "WHO", default_value = "auto")]
    pub(crate) approver: Choice,
    /// Read rules and settings from this TOML file; flags add to it
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Append a record of every request to this file, as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub(crate) audit: Option<PathBuf>,
    /// The folder for Tenure's own records [default: tenure in the XDG state folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) state: Option<PathBuf>,
    /// How long each request may take
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = positive_duration)]
    pub(crate) timeout: Duration,
    /// How long to wait for clean-up
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    pub(crate) grace: Duration,
    /// How long running requests may go on after a connection's input has ended
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub(crate) drain: Duration,
    /// Let the guest read this file or folder directly
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub(crate) expose: Vec<PathBuf>,
    /// Pass this variable on to the guest
    #[arg(long, value_name = "NAME", help_heading = "Sandbox", value_parser = variable_name)]
    pub(crate) env: Vec<OsString>,
    /// How to confine guests and commands; `tenure doctor` says what `auto` picks
    #[arg(
        long,
        value_name = "BACKEND",
        default_value = "auto",
        help_heading = "Sandbox",
        conflicts_with = "no_sandbox"
    )]
    pub(crate) sandbox: BackendChoice,
    /// Run guests and commands with your own rights, so that rules bind only what they ask for
    #[arg(long, help_heading = "Sandbox")]
    pub(crate) no_sandbox: bool,
    /// The variables that no guest or command gets, whatever else is said.
    #[arg(skip)]
    pub(crate) withheld: Vec<OsString>,
    /// The command may ask for confirmation, whatever the rules say.
    #[arg(skip)]
    pub(crate) confirms: bool,
    #[arg(skip)]
    settings: OnceLock<Box<Config>>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum BackendChoice {
    Auto,
    Namespaces,
    Landlock,
}

impl From<BackendChoice> for Option<Backend> {
    fn from(choice: BackendChoice) -> Self {
        match choice {
            BackendChoice::Auto => None,
            BackendChoice::Namespaces => Some(Backend::Namespaces),
            BackendChoice::Landlock => Some(Backend::Landlock),
        }
    }
}

impl HostFlags {
    /// What the config file says. It is read once, since it may be a pipe.
    pub(crate) fn config(&self) -> Result<&Config, Failure> {
        if let Some(config) = self.settings.get() {
            return Ok(config);
        }
        let config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        Ok(self.settings.get_or_init(|| Box::new(config)))
    }

    pub(crate) fn state_folder(&self) -> Option<PathBuf> {
        let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
        let default = || {
            Some(xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("tenure"))
        };
        self.state.clone().or_else(default)
    }

    /// Applies the sandbox flags to `guest`, and keeps it off a terminal that prompts will use.
    pub(crate) fn confine(&self, guest: Guest) -> Result<Guest, Failure> {
        Ok(self.confinement()?(guest))
    }

    /// The sandbox flags, checked once, to apply to any number of guests.
    pub(crate) fn confinement(
        &self,
    ) -> Result<impl Fn(Guest) -> Guest + Send + Sync + use<>, Failure> {
        let resolve = |path: &PathBuf| {
            let unreadable = |error| Failure::usage(format!("cannot expose {path:?}: {error}"));
            path.canonicalize().map_err(unreadable)
        };
        let exposed = self.expose.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        let (variables, no_sandbox) = (self.env.clone(), self.no_sandbox);
        let withheld = self.withheld.clone();
        let prompts_here = approver::settle(self)? == Choice::Terminal;
        Ok(move |mut guest: Guest| {
            if prompts_here {
                // The same stream, but only a guest that inherits it joins our session.
                let input = std::io::stdin().as_fd().try_clone_to_owned();
                guest = guest.stdin(input.map_or(Stdio::Null, Stdio::Fd));
            }
            let guest = exposed.iter().fold(guest, Guest::expose);
            let guest = guest.inherit_env(&variables);
            let guest = withheld.iter().fold(guest, Guest::without_env);
            if no_sandbox { guest.without_sandbox() } else { guest }
        })
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write it like 500ms, 30s or 10m"))
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|it| !it.is_zero())
        .ok_or_else(|| "it must be more than zero".to_owned())
}

pub(crate) fn variable_name(name: &str) -> Result<OsString, String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(
            "give a variable's name alone, and set its value in Tenure's environment".into()
        );
    }
    Ok(name.into())
}
