//! `[tasks]`.

use std::path::PathBuf;

use tenure::Handler;
use tenure_support::setting;
use tenure_tasks::{Limits, Tasks, TasksBuilder};

use super::command::Command;
use crate::Config;
use crate::section::{self, Section};

#[derive(Default)]
pub(super) struct TasksSection {
    command: Option<Command>,
    allow_commands: bool,
    worktrees: Option<PathBuf>,
    limits: Limits,
}

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> section::Result<()> {
    let total = section.take_with("max_denials", setting::nonzero)?;
    let repeated = section.take_with("max_repeated_denials", setting::nonzero)?;
    let mut tasks = TasksSection {
        command: section.take("command")?,
        allow_commands: section.take("allow_commands")?.unwrap_or_default(),
        worktrees: section.take("worktrees")?.map(super::expand_home),
        limits: section.rest()?,
    };
    let limit = &mut tasks.limits.denial_limit;
    (limit.total, limit.repeated) = (total.or(limit.total), repeated.or(limit.repeated));
    // Applying and cleaning always ask.
    config.families.may_ask |= tasks.command.is_some();
    config.families.tasks = tasks;
    Ok(())
}

pub(super) fn handlers(config: &Config) -> Vec<Handler> {
    let TasksSection { command, allow_commands, worktrees, limits } = &config.families.tasks;
    let tasks = Tasks::builder().allow_commands(*allow_commands).limits(*limits);
    #[cfg(feature = "llm")]
    let tasks = tasks.models(config.llm.aliases());
    let tasks = config.state.iter().fold(tasks, TasksBuilder::state);
    let tasks = worktrees.iter().fold(tasks, TasksBuilder::worktrees);
    command.iter().fold(tasks, |it, command| it.runtime(command.runtime(config))).build().handlers()
}
