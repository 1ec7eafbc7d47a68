//! `[agents]`.

use tenure::Handler;
use tenure_agents::{Agents, AgentsBuilder, Limits};

use super::child::Child;
use crate::Config;
use crate::section::{self, Section};

#[derive(Default)]
pub(super) struct AgentsSection {
    pub(super) child: Option<Child>,
    limits: Limits,
}

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> section::Result<()> {
    config.families.agents =
        AgentsSection { child: Child::read(&mut section)?, limits: section.rest()? };
    Ok(())
}

pub(super) fn handlers(config: &Config) -> Vec<Handler> {
    let AgentsSection { child, limits } = &config.families.agents;
    let agents = Agents::builder().workspace(&config.root).limits(limits.clone());
    let agents = config.state.iter().fold(agents, AgentsBuilder::state);
    child.iter().fold(agents, |it, child| it.runtime(child.runtime(config))).build().handlers()
}
