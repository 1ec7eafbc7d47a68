//! `[tasks]`.

use std::path::PathBuf;

use tenure::Handler;
use tenure_support::setting;
use tenure_tasks::{Limits, Tasks, TasksBuilder};

use super::child::Child;
use crate::Config;
use crate::section::{self, Section};

#[derive(Default)]
pub(super) struct TasksSection {
    pub(super) child: Option<Child>,
    allow_commands: bool,
    worktrees: Option<PathBuf>,
    limits: Limits,
}

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> section::Result<()> {
    let total = section.take_with("max_denials", setting::nonzero)?;
    let repeated = section.take_with("max_repeated_denials", setting::nonzero)?;
    let mut tasks = TasksSection {
        child: Child::read(&mut section)?,
        allow_commands: section.take("allow_commands")?.unwrap_or_default(),
        worktrees: section.take("worktrees")?.map(super::expand_home),
        limits: section.rest()?,
    };
    let limit = &mut tasks.limits.denial_limit;
    (limit.total, limit.repeated) = (total.or(limit.total), repeated.or(limit.repeated));
    // Applying and cleaning always ask.
    config.families.may_ask |= tasks.child.is_some();
    config.families.tasks = tasks;
    Ok(())
}

pub(super) fn handlers(config: &Config) -> Vec<Handler> {
    let TasksSection { child, allow_commands, worktrees, limits } = &config.families.tasks;
    let tasks = Tasks::builder().allow_commands(*allow_commands).limits(*limits);
    #[cfg(feature = "llm")]
    let tasks = tasks.models(config.llm.aliases());
    let tasks = config.state.iter().fold(tasks, TasksBuilder::state);
    let tasks = worktrees.iter().fold(tasks, TasksBuilder::worktrees);
    #[cfg(feature = "wrap")]
    let tasks = tasks.allow_any_model(child.as_ref().is_some_and(|it| it.has_bridge(config)));
    child.iter().fold(tasks, |it, child| it.runtime(child.runtime(config))).build().handlers()
}
