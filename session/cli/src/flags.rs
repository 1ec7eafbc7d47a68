//! The flags that several commands share.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tenure::{Backend, Guest, Notice, Stdio, Verdict};
use tenure_config::Config;
use tenure_support::setting::{VariableName, parse_duration, parse_positive_duration};

use crate::approver::Choice;
use crate::{Failure, bridge, terminal};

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
    /// How long each request may take [default: 10m, and a model's stream as long as it flows]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    pub(crate) timeout: Option<Duration>,
    /// How long to wait for clean-up
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_positive_duration)]
    pub(crate) grace: Duration,
    /// How long running requests may go on after a connection's input has ended
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub(crate) drain: Duration,
    /// Give guests the root as a command gets it, and their connections as net requests
    #[arg(long, help_heading = "Sandbox", conflicts_with = "no_sandbox")]
    pub(crate) workspace: bool,
    /// Let the guest read this file or folder directly
    #[arg(long, value_name = "PATH", help_heading = "Sandbox")]
    pub(crate) expose: Vec<PathBuf>,
    /// Pass this variable on to the guest
    #[arg(long, value_name = "NAME", help_heading = "Sandbox", value_parser = variable_name)]
    pub(crate) env: Vec<String>,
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
    /// The command may ask for confirmation, whatever the rules say.
    #[arg(skip)]
    pub(crate) confirms: bool,
}

/// Subagents and workers never share it, since one of them could plant what its parent would run.
#[derive(clap::Args)]
pub(crate) struct HomeFlag {
    /// Give the guest this folder as a home that lasts
    #[arg(long, value_name = "DIR", help_heading = "Sandbox")]
    pub(crate) home: Option<PathBuf>,
}

impl HomeFlag {
    /// What sets up the guest that the command line names.
    pub(crate) fn guest_setup(
        self,
        config: &Config,
    ) -> impl Fn(Guest) -> Guest + Send + Sync + use<> {
        let setup = config.workspace_setup();
        let tell = |notice| match notice {
            Notice::ClosedHistory(words) => terminal::say(format!("the guest cannot {words}")),
            Notice::Refused(words) | Notice::RefusedConnection(words) => {
                terminal::say(format!("refused to {}", words.replace('\n', "\\n")));
            }
            _ => {}
        };
        move |guest| self.home.iter().fold(setup(guest), Guest::home).on_notice(tell)
    }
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
    /// The config file, with the flags that say what is allowed and where.
    pub(crate) fn read_config(&self) -> Result<Config, Failure> {
        let mut config = self.config.as_ref().map(Config::read).transpose()?.unwrap_or_default();
        for (verdict, rules) in
            [(Verdict::Allow, &self.allow), (Verdict::Ask, &self.ask), (Verdict::Deny, &self.deny)]
        {
            rules
                .iter()
                .try_for_each(|rule| config.add_rule(verdict, rule, format!("--{verdict}")))?;
        }
        (config.root, config.audit) = (self.root.clone(), self.audit.clone());
        config.state = self.state.clone().or(config.state);
        if let Some(timeout) = self.timeout {
            (config.limits.timeout, config.limits.is_timeout_final) = (timeout, true);
        }
        config.limits.grace = self.grace;
        config.door_limits.drain = self.drain;
        config.sandbox.backend = self.sandbox.into();
        (config.is_sandboxed, config.exec.sandbox) = (!self.no_sandbox, !self.no_sandbox);
        config.workspace = self.workspace;
        bridge::offer_mcp(&mut config);
        config.log = Arc::new(|line| terminal::say(line));
        Ok(config)
    }

    /// The same, with the approver and the guests' flags too. This may take the terminal over.
    pub(crate) fn host_config(&self) -> Result<Config, Failure> {
        let mut config = self.read_config()?;
        let exposed = self.exposed()?;
        let variables = self.env.clone();
        let may_ask = self.confirms || config.may_ask();
        let choice = if may_ask { self.approver.resolve()? } else { Choice::None };
        config.set_approver(choice.approver(config.approvals.clone()));
        config.adjust_guest = Arc::new(move |mut guest| {
            if choice == Choice::Terminal {
                // A copy, since a guest that inherits its input would share the prompts' terminal.
                let input = std::io::stdin().as_fd().try_clone_to_owned();
                guest = guest.stdin(input.map_or(Stdio::Null, Stdio::Fd));
            }
            exposed.iter().fold(guest, Guest::expose).inherit_env(&variables)
        });
        Ok(config)
    }

    /// The paths of `--expose`, which must exist, as absolute ones.
    pub(crate) fn exposed(&self) -> Result<Vec<PathBuf>, Failure> {
        let resolve = |path: &PathBuf| {
            let unreadable = |error| Failure::usage(format!("cannot expose {path:?}: {error}"));
            path.metadata().and_then(|_| std::path::absolute(path)).map_err(unreadable)
        };
        self.expose.iter().map(resolve).collect()
    }
}

pub(crate) fn variable_name(name: &str) -> Result<String, &'static str> {
    VariableName::try_from(name.to_owned()).map(|VariableName(name)| name)
}
