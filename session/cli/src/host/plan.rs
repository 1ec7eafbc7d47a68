//! From flags and the config file to a running session.

use std::path::PathBuf;

use tenure::{DenialLimit, Grant, Rule, Session, SessionBuilder, Verdict};

use super::Host;
use crate::approver::Approver;
use crate::config::Config;
use crate::control::Folder;
use crate::flags::HostFlags;
use crate::signals::Signals;
use crate::{Failure, families};

/// What a host would be, before anything is opened or started.
pub(crate) struct Plan<'a> {
    pub(crate) flags: &'a HostFlags,
    pub(crate) config: &'a Config,
    pub(super) control: Folder,
    pub(crate) exec: tenure_exec::Settings,
    /// The limit of the whole session.
    pub(crate) denial_limit: Option<DenialLimit>,
    /// Only `tenure mcp` runs scripts, but every command takes rules for them.
    pub(crate) code_run: tenure::Handler,
    /// Each rule, and where it was given.
    rules: Vec<(Rule, String)>,
    /// Tenure's own files, and the flag that moves each.
    pub(super) own_files: Vec<(PathBuf, &'static str)>,
}

impl<'a> Plan<'a> {
    pub(crate) fn new(flags: &'a HostFlags) -> Result<Self, Failure> {
        let config = flags.config()?;
        let mut exec = config.exec_settings();
        exec.sandbox = !flags.no_sandbox;
        exec.env.retain(|name| !flags.withheld.iter().any(|withheld| withheld == name.as_str()));

        let lists = [
            (Verdict::Allow, &flags.allow),
            (Verdict::Ask, &flags.ask),
            (Verdict::Deny, &flags.deny),
        ];
        let mut rules = config.rules()?;
        for (verdict, list) in lists {
            for rule in list {
                rules.push(parse_rule(verdict, rule, format!("--{verdict}"))?);
            }
        }

        let own_files = [
            (flags.config.clone(), "--config"),
            (flags.audit.clone(), "--audit"),
            (flags.state_folder(), "--state"),
        ];
        let own_files = own_files.into_iter().filter_map(|(path, flag)| Some((path?, flag)));
        let extensions = config.extensions.folders().map(|path| (path, "[extensions] paths"));
        let own_files = own_files.chain(extensions).collect();
        let (control, denial_limit) = (Folder::locate(), config.denial_limit());
        let code_run = crate::commands::mcp::code_run_elsewhere();
        Ok(Self { flags, config, control, exec, denial_limit, code_run, rules, own_files })
    }

    /// Counts `path`, which `flag` names, among Tenure's own files.
    pub(crate) fn own_file(mut self, path: PathBuf, flag: &'static str) -> Self {
        self.own_files.push((path, flag));
        self
    }

    /// A session that keeps no records, to ask what the rules say.
    pub(crate) fn dry_run(&self) -> Result<Session, Failure> {
        self.build(self.builder()?)
    }

    pub(crate) fn start(self) -> Result<Host, Failure> {
        // Checked on a dry run, so that a refused start leaves no file behind.
        self.ensure_safe(&self.dry_run()?)?;
        let builder = self.flags.audit.iter().fold(self.builder()?, SessionBuilder::audit_log);
        let builder = self.config.policy.iter().fold(builder, |builder, it| it.apply(builder));
        let approver = Approver::new(self.flags)?;
        let builder = approver.iter().cloned().fold(builder, SessionBuilder::approver);
        let (signals, session) = (Signals::catch()?, self.build(builder)?);
        Ok(Host { session, signals, approver, control: self.control })
    }

    fn builder(&self) -> Result<SessionBuilder, Failure> {
        let (limits, mut door_limits) = self.config.limits();
        door_limits.drain = self.flags.drain;
        let mut sandbox = self.config.sandbox_settings();
        sandbox.backend = self.flags.sandbox.into();
        let builder = Session::builder()
            .data(sandbox)
            .handlers(tenure_fs::handlers())
            .handlers(tenure_exec::handlers_with(self.exec.clone()))
            .handler(self.code_run.clone())
            .root(&self.flags.root)
            .protect(self.control.path())
            .grant(&self.rules.iter().map(|(rule, _)| rule.clone()).collect::<Grant>())
            .limits(limits)
            .door_limits(door_limits)
            .timeout(self.flags.timeout)
            .grace(self.flags.grace);
        let builder =
            self.own_files.iter().fold(builder, |builder, (path, _)| builder.protect(path));
        let builder = self.denial_limit.into_iter().fold(builder, SessionBuilder::denial_limit);
        let builder =
            self.config.budgets().fold(builder, |it, (meter, limit)| it.budget(meter, limit));
        families::add_all(self, builder)
    }

    fn build(&self, builder: SessionBuilder) -> Result<Session, Failure> {
        builder.build().map_err(|error| {
            let place = match &error {
                tenure::BuildError::Setup(tenure::SetupError::Rule(error)) => {
                    self.rules.iter().find(|(rule, _)| rule.to_string() == error.rule())
                }
                _ => None,
            };
            let place = place.map(|(_, place)| format!("{place}: ")).unwrap_or_default();
            Failure::usage(format!("{place}{error}"))
        })
    }
}

/// The rule that `text` spells, and the `place` where it was given.
pub(crate) fn parse_rule(
    verdict: Verdict,
    text: &str,
    place: String,
) -> Result<(Rule, String), Failure> {
    match Rule::new(verdict, text) {
        Ok(rule) => Ok((rule, place)),
        Err(error) => Err(Failure::usage(format!("{place}: {error}"))),
    }
}
