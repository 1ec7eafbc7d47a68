//! The config file's `[tasks]` section.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use tenure::runtime::AnyRuntime;
use tenure::{Program, SessionBuilder};
use tenure_tasks::{Settings, Tasks};

use super::agents::Command;
use crate::Failure;
use crate::config::Within;
use crate::host::Plan;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    command: Option<Command>,
    allow_commands: bool,
    worktrees: Option<PathBuf>,
    max_running: Option<Within<1, 64>>,
    max_tasks: Option<Within<1, 256>>,
    max_denials: Option<NonZeroU32>,
    max_repeated_denials: Option<NonZeroU32>,
}

impl Section {
    /// Applying and cleaning ask whatever the rules say.
    pub(crate) fn may_ask(&self) -> bool {
        self.command.is_some()
    }
}

pub(super) fn add(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let (section, mut it) = (&plan.config.tasks, Settings::default());
    if let Some(Command(argv)) = &section.command {
        let program = Program::new(argv).door_limits(plan.config.limits().1);
        it.runtime = Some(AnyRuntime::new(program.guest(plan.flags.confinement()?)));
    }
    it.state = plan.flags.state_folder();
    it.worktrees = section.worktrees.as_ref().map(|path| match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().unwrap_or_default().join(rest),
        Err(_) => path.clone(),
    });
    it.models = plan.config.llm.aliases().map(str::to_owned).collect();
    it.allow_commands = section.allow_commands;
    it.max_running = section.max_running.map_or(it.max_running, |most| most.0);
    it.max_tasks = section.max_tasks.map_or(it.max_tasks, |most| most.0);
    let denials = &mut it.denial_limit;
    denials.total = section.max_denials.map(u32::from).or(denials.total);
    denials.repeated = section.max_repeated_denials.map(u32::from).or(denials.repeated);
    Ok(builder.handlers(Tasks::new(it).handlers()))
}
