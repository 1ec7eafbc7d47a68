//! `[agents]`.

use tenure::SessionBuilder;
use tenure_agents::{Agents, AgentsBuilder, Limits};

use super::command::Command;
use crate::config::Family;
use crate::section::{self, Section};
use crate::{Config, ConfigError};

struct AgentsSection {
    command: Option<Command>,
    limits: Limits,
}

pub(super) fn read(mut section: Section<'_>) -> section::Result<impl Family + use<>> {
    Ok(AgentsSection { command: section.take("command")?, limits: section.rest()? })
}

impl Family for AgentsSection {
    fn install(
        &self,
        config: &Config,
        builder: SessionBuilder,
    ) -> Result<SessionBuilder, ConfigError> {
        let agents = Agents::builder().workspace(&config.root).limits(self.limits.clone());
        let agents = config.state.iter().fold(agents, AgentsBuilder::state);
        let agents =
            self.command.iter().fold(agents, |it, command| it.runtime(command.runtime(config)));
        Ok(builder.handlers(agents.build().handlers()))
    }
}
