//! Running a coding agent as it is, with defaults that suit one.

mod profile;
mod secrets;
mod summary;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tenure::{Guest, GuestError, Notice, Record, Rule, Scope, Session, SessionBuilder, Verdict};
use tenure_fs::Screen;
use tenure_http::Bridge;

use crate::{Config, ConfigError};
use profile::{Agent, Profile};
use summary::Summary;

const ORIGIN: &str = "a default for coding agents";

#[derive(Default)]
pub(crate) struct WrapSection {
    /// `[wrap.NAME]`.
    pub(crate) profiles: BTreeMap<String, Profile>,
    summary: Option<Arc<Summary>>,
    screen: Option<Arc<dyn Screen>>,
}

impl WrapSection {
    pub(crate) fn install(&self, builder: SessionBuilder) -> SessionBuilder {
        let builder = self.screen.iter().cloned().fold(builder, SessionBuilder::data);
        let Some(summary) = self.summary.clone() else { return builder };
        builder.data(summary.changes.clone()).auditor(move |record: &Record<'_>| {
            summary.record(record);
            Ok(())
        })
    }
}

/// A coding agent that is ready to run in the host of the [`Config`] that [made](Config::wrap) it.
///
/// ```no_run
/// use tenure_config::Config;
///
/// # async fn example() -> Result<(), tenure::BoxError> {
/// let mut config = Config::default();
/// config.workspace = true;
/// let agent = config.wrap(["codex", "exec", "fix the tests"], None)?;
/// let host = config.start().await?;
/// agent.run(&host).await?;
/// host.close().await?;
/// # Ok(()) }
/// ```
pub struct Wrap {
    name: String,
    agent: Agent,
    root: PathBuf,
    home: PathBuf,
    has_workspace: bool,
    /// What is said of them at the start.
    models: String,
    bridge: Bridge,
    setup: Box<dyn Fn(Guest) -> Guest + Send + Sync>,
    summary: Arc<Summary>,
    log: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Config {
    /// Adds the defaults for a coding agent: the root without its secret files, the providers in this
    /// process's variables, and a question for each host that no rule names. Without the
    /// [workspace](Self::workspace) it may run commands by request instead.
    ///
    /// With no `home`, it gets one in the state folder, for this agent and this root. This blocks.
    pub fn wrap(
        &mut self,
        argv: impl IntoIterator<Item: Into<OsString>>,
        home: Option<PathBuf>,
    ) -> Result<Wrap, ConfigError> {
        let argv: Vec<OsString> = argv.into_iter().map(Into::into).collect();
        let program = argv.first().cloned().unwrap_or_default();
        let name =
            Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into_owned();
        let unusable = |error| {
            ConfigError::invalid(format!("the root {:?} cannot be used: {error}", self.root))
        };
        let root = self.root.canonicalize().map_err(unusable)?;
        if std::env::home_dir()
            .and_then(|it| it.canonicalize().ok())
            .is_some_and(|it| it.starts_with(&root))
        {
            return Err(ConfigError::invalid(
                "the root holds your whole home folder; start in a project, or name one with --root",
            ));
        }
        let home =
            home.or_else(|| Some(self.state.as_ref()?.join("homes").join(home_name(&name, &root))));
        let home = home
            .ok_or_else(|| ConfigError::invalid("there is no state folder for the agent's home"))?;

        self.deny_secret_files()?;
        let commands = (!self.workspace).then_some("exec.*");
        for rule in ["fs.*", "llm.*"].into_iter().chain(commands) {
            self.add_rule(Verdict::Allow, rule, ORIGIN)?;
        }
        let question = Rule::new(Verdict::Ask, "net.connect").map_err(ConfigError::invalid)?;
        self.rules.push((question.as_fallback(), ORIGIN.to_owned()));
        self.use_providers_from_env();
        self.withhold_provider_keys();

        let summary =
            self.families.wrap.summary.insert(Arc::new(Summary::new(root.clone()))).clone();
        let agent = self.agent(argv, self.workspace);
        let models = match agent.missing_keys(&self.llm) {
            Some(keys) => format!("it has no model, since {keys} is not set"),
            None => {
                let aliases = Vec::from_iter(self.llm.aliases());
                format!("it reaches {} without holding a key", aliases.join(" and "))
            }
        };
        Ok(Wrap {
            name,
            agent,
            root,
            home,
            has_workspace: self.workspace,
            models,
            bridge: self.new_bridge(),
            setup: Box::new(self.workspace_setup()),
            summary,
            log: self.log.clone(),
        })
    }
}

/// People can tell it from others, and no other root has it.
fn home_name(agent: &str, root: &Path) -> String {
    let digest = Sha256::digest(root.as_os_str().as_encoded_bytes());
    let digest = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
    let folder = root.file_name().unwrap_or_default().to_string_lossy();
    format!("{agent}-{}-{digest}", &folder[..folder.floor_char_boundary(24)])
}

impl Wrap {
    /// Runs the agent until it and all that it started are gone. The config's [log](Config::log) is
    /// told first what it may do, and last what it did.
    pub async fn run(self, session: &Session) -> Result<ExitStatus, GuestError> {
        self.run_with(session, |guest| guest).await
    }

    /// As [`run`](Self::run). `finish` gets the guest just before it starts, to set its streams, say.
    pub async fn run_with(
        self,
        session: &Session,
        finish: impl FnOnce(Guest) -> Guest,
    ) -> Result<ExitStatus, GuestError> {
        let (door, tell) = (session.door()?, |line: String| (self.log)(&line));
        self.introduction(door.scope()).await.into_iter().for_each(tell);
        self.agent.warnings().for_each(tell);
        let had_home = self.home.exists();
        let (summary, log) = (self.summary.clone(), self.log.clone());
        let on_notice = move |notice| match notice {
            Notice::ClosedHistory(words) => log(&format!("it cannot {words}")),
            notice => summary.notice(notice),
        };
        let guest = |access: &_| {
            let guest = (self.setup)(Guest::new(self.agent.argv(access)));
            let guest = self.agent.adjust(guest, access).home(&self.home).on_notice(on_notice);
            // One that starts elsewhere would find nothing there.
            let is_inside = std::env::current_dir().is_ok_and(|it| it.starts_with(&self.root));
            finish(if is_inside { guest } else { guest.current_dir(&self.root) })
        };
        let status = self.bridge.clone().run_with(&door, guest).await;
        if status.is_err() && !had_home {
            // A mistyped name leaves nothing behind. A home with anything in it stays.
            drop(std::fs::remove_dir(&self.home));
        }
        self.summary.lines(door.scope().tokens_spent()).into_iter().for_each(tell);
        status
    }

    async fn introduction(&self, scope: &Scope) -> [String; 3] {
        let (name, root, models) = (&self.name, self.root.display(), &self.models);
        let writing_git = scope.dry_run("fs.write", Some(".git")).await;
        let may_commit = writing_git.is_ok_and(|it| it.decision.verdict == Verdict::Allow);
        let git = match self.root.ancestors().find(|it| it.join(".git").exists()) {
            None => String::new(),
            Some(top) if top != self.root => {
                format!("; it can commit only with --root {}", top.display())
            }
            Some(_) if may_commit => "; it may commit".to_owned(),
            Some(_) => "; --allow fs.write:.git lets it commit".to_owned(),
        };
        let files = match self.has_workspace {
            true => format!("{name} may change {root}, but not read its secret files{git}"),
            false => {
                format!("{name} has Tenure's tools alone, for {root} without its secret files")
            }
        };
        let hosts = "other hosts need a yes, or --allow net.connect:HOST";
        [files, format!("{models}; {hosts}"), format!("its home is {}", self.home.display())]
    }
}

impl fmt::Debug for Wrap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wrap").field("name", &self.name).finish_non_exhaustive()
    }
}
