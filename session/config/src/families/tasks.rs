//! `[tasks]`.

use std::path::PathBuf;

use tenure::SessionBuilder;
use tenure_support::setting;
use tenure_tasks::{Limits, Tasks, TasksBuilder};

use super::command::Command;
use crate::config::Family;
use crate::section::{self, Section};
use crate::{Config, ConfigError};

struct TasksSection {
    command: Option<Command>,
    allow_commands: bool,
    worktrees: Option<PathBuf>,
    limits: Limits,
}

pub(super) fn read(mut section: Section<'_>) -> section::Result<impl Family + use<>> {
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
    Ok(tasks)
}

impl Family for TasksSection {
    fn install(
        &self,
        config: &Config,
        builder: SessionBuilder,
    ) -> Result<SessionBuilder, ConfigError> {
        let tasks = Tasks::builder().allow_commands(self.allow_commands).limits(self.limits);
        #[cfg(feature = "llm")]
        let tasks = tasks.models(config.llm.aliases());
        let tasks = config.state.iter().fold(tasks, TasksBuilder::state);
        let tasks = self.worktrees.iter().fold(tasks, TasksBuilder::worktrees);
        let tasks =
            self.command.iter().fold(tasks, |it, command| it.runtime(command.runtime(config)));
        Ok(builder.handlers(tasks.build().handlers()))
    }

    /// Applying and cleaning always ask.
    fn may_ask(&self) -> bool {
        self.command.is_some()
    }
}
