//! The config file's `[tasks]` section.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use tenure::{Program, SessionBuilder};
use tenure_tasks::{Limits, Tasks};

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

    fn limits(&self) -> Limits {
        let mut it = Limits::default();
        it.max_running = self.max_running.map_or(it.max_running, |most| most.0);
        it.max_tasks = self.max_tasks.map_or(it.max_tasks, |most| most.0);
        let denials = &mut it.denial_limit;
        denials.total = self.max_denials.map(u32::from).or(denials.total);
        denials.repeated = self.max_repeated_denials.map(u32::from).or(denials.repeated);
        it
    }
}

pub(super) fn add(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let section = &plan.config.tasks;
    let mut tasks = Tasks::builder()
        .models(plan.config.llm.aliases())
        .allow_commands(section.allow_commands)
        .limits(section.limits());
    if let Some(Command(argv)) = &section.command {
        let program = Program::new(argv).door_limits(plan.config.limits().1);
        tasks = tasks.runtime(program.guest(plan.flags.confinement()?));
    }
    if let Some(folder) = plan.flags.state_folder() {
        tasks = tasks.state(folder);
    }
    if let Some(folder) = &section.worktrees {
        tasks = tasks.worktrees(match folder.strip_prefix("~") {
            Ok(rest) => std::env::home_dir().unwrap_or_default().join(rest),
            Err(_) => folder.clone(),
        });
    }
    Ok(builder.handlers(tasks.build().handlers()))
}
