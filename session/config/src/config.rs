//! All that describes a host.

use std::env;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use tenure::operator::Approver;
use tenure::{
    Assets, Context, DenialLimit, DoorLimits, Error, Guest, Handler, Limits, Meter, Rule,
    SandboxSettings, Verdict, approval, policy,
};

use crate::ConfigError;
use crate::families::Families;

/// What a config file says, and what the command's flags add. [Read](Self::read) one or start from
/// the default, which allows nothing; change what you need; then [start](Self::start) it.
#[non_exhaustive]
pub struct Config {
    /// The folder that files and commands are confined to. Default: the current folder.
    pub root: PathBuf,
    /// The audit log. Default: none.
    pub audit: Option<PathBuf>,
    /// The folder for the records of agents and tasks. Default: `tenure` in the XDG state folder.
    pub state: Option<PathBuf>,
    /// More files and variables to keep from guests and commands.
    pub assets: Assets,
    /// Whether guests, commands and extensions are confined. Default: true.
    pub is_sandboxed: bool,
    /// The sandbox's back end and limits.
    pub sandbox: SandboxSettings,
    /// The kernel's limits.
    pub limits: Limits,
    /// The limits of each connection.
    pub door_limits: DoorLimits,
    /// The bounds of the queue of approvals.
    pub approvals: approval::Settings,
    /// How many denials close the session.
    pub denial_limit: Option<DenialLimit>,
    /// The handler of `code.run`. Only an MCP door has a use for it, so the default refuses. It is
    /// there so that one file's rules suit every host.
    pub code_run: Handler,
    /// Adjusts each subagent and worker before it starts, as to expose a folder.
    pub adjust_guest: Arc<dyn Fn(Guest) -> Guest + Send + Sync>,
    /// Whether subagents and workers get the root as a command does, and so a guest that is
    /// [given it](Self::workspace_setup). Default: false.
    #[cfg(feature = "exec")]
    pub workspace: bool,
    /// Adjusts each [bridge](Self::new_bridge), as to mount routes of your own.
    #[cfg(feature = "bridge")]
    pub adjust_bridge: Arc<dyn Fn(tenure_http::Bridge) -> tenure_http::Bridge + Send + Sync>,
    /// Gets each line that the user should see. Default: a `tracing` warning.
    pub log: Arc<dyn Fn(&str) + Send + Sync>,
    /// `[exec]`.
    #[cfg(feature = "exec")]
    pub exec: tenure_exec::Settings,
    /// `[net]`.
    #[cfg(feature = "net")]
    pub net: tenure_net::Settings,
    /// `[llm]`.
    #[cfg(feature = "llm")]
    pub llm: tenure_llm::Settings,
    /// `[bridge]`, for a host that serves one.
    #[cfg(feature = "bridge")]
    pub bridge: tenure_http::Settings,
    /// `[bridge.supervision]`.
    #[cfg(feature = "bridge")]
    pub supervision: Option<tenure_http::Supervision>,
    /// Each rule, and where it was given.
    pub(crate) rules: Vec<(Rule, String)>,
    pub(crate) budgets: Vec<(Meter, u64)>,
    pub(crate) policy: Option<policy::Engine>,
    /// `Some` once one, or none, has been chosen.
    pub(crate) approver: Option<Option<Approver>>,
    pub(crate) families: Families,
}

/// What an empty file says.
impl Default for Config {
    fn default() -> Self {
        const ADVICE: &str =
            "only `tenure mcp` runs scripts for its caller; make the calls directly";
        let refuse =
            |_: Context, _: Value| async { Err::<(), _>(Error::failed("unavailable", ADVICE)) };
        let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        let state = xdg.or_else(|| Some(env::home_dir()?.join(".local/state")));
        Self {
            root: ".".into(),
            audit: None,
            state: state.map(|folder| folder.join("tenure")),
            assets: Assets::new(),
            is_sandboxed: true,
            sandbox: SandboxSettings::default(),
            limits: Limits::default(),
            door_limits: DoorLimits::default(),
            approvals: approval::Settings::default(),
            denial_limit: None,
            code_run: Handler::define("code.run").describe(ADVICE).build(refuse),
            adjust_guest: Arc::new(|guest| guest),
            #[cfg(feature = "exec")]
            workspace: false,
            #[cfg(feature = "bridge")]
            adjust_bridge: Arc::new(|bridge| bridge),
            log: Arc::new(|line| tracing::warn!("{line}")),
            #[cfg(feature = "exec")]
            exec: tenure_exec::Settings::default(),
            #[cfg(feature = "net")]
            net: tenure_net::Settings::default(),
            #[cfg(feature = "llm")]
            llm: tenure_llm::Settings::default(),
            #[cfg(feature = "bridge")]
            bridge: tenure_http::Settings::default(),
            #[cfg(feature = "bridge")]
            supervision: None,
            rules: Vec::new(),
            budgets: Vec::new(),
            policy: None,
            approver: None,
            families: Families::default(),
        }
    }
}

impl Config {
    /// Adds a rule. If it is wrong, now or at the start, the message begins with `origin`.
    pub fn add_rule(
        &mut self,
        verdict: Verdict,
        text: &str,
        origin: impl Display,
    ) -> Result<(), ConfigError> {
        let rule = Rule::new(verdict, text)
            .map_err(|it| ConfigError::invalid(format!("{origin}: {it}")))?;
        self.rules.push((rule, origin.to_string()));
        Ok(())
    }

    /// Whether anything here could make a request wait for approval.
    pub fn may_ask(&self) -> bool {
        self.rules.iter().any(|(rule, _)| rule.verdict() == Verdict::Ask)
            || self.policy.is_some()
            || self.families.may_ask
    }

    /// Chooses who answers; with `None`, asking is denying. By default `tenure approve` does.
    pub fn set_approver(&mut self, approver: Option<Approver>) {
        self.approver = Some(approver);
    }

    /// Keeps from guests and commands the variables in which the providers' own clients look for a
    /// key, for a host whose guests are to reach models through the bridge alone.
    pub fn withhold_provider_keys(&mut self) {
        let names =
            ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];
        self.assets = names.into_iter().fold(self.assets.clone(), Assets::secret_variable);
    }

    /// What sets up a guest as this config says: unconfined if so chosen, then adjusted.
    pub fn guest_setup(&self) -> impl Fn(Guest) -> Guest + Clone + Send + Sync + use<> {
        let (is_sandboxed, adjust) = (self.is_sandboxed, self.adjust_guest.clone());
        move |guest| adjust(if is_sandboxed { guest } else { guest.without_sandbox() })
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("root", &self.root).finish_non_exhaustive()
    }
}
