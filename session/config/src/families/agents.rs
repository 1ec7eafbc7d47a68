//! `[agents]`.

use tenure::Handler;
use tenure_agents::{Agents, AgentsBuilder, Limits};

use super::command::Command;
use crate::Config;
use crate::section::{self, Section};

#[derive(Default)]
pub(super) struct AgentsSection {
    command: Option<Command>,
    limits: Limits,
}

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> section::Result<()> {
    config.families.agents =
        AgentsSection { command: section.take("command")?, limits: section.rest()? };
    Ok(())
}

pub(super) fn handlers(config: &Config) -> Vec<Handler> {
    let AgentsSection { command, limits } = &config.families.agents;
    let agents = Agents::builder().workspace(&config.root).limits(limits.clone());
    let agents = config.state.iter().fold(agents, AgentsBuilder::state);
    command
        .iter()
        .fold(agents, |it, command| it.runtime(command.runtime(config)))
        .build()
        .handlers()
}
