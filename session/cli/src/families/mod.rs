//! The families of methods that the config file sets up, one module for each section.

pub(crate) mod agents;
pub(crate) mod extensions;
pub(crate) mod llm;
pub(crate) mod mcp;
pub(crate) mod tasks;

use tenure::SessionBuilder;

use crate::Failure;
use crate::host::Plan;

/// Adds every family. It opens and starts nothing, since a dry run comes this way too.
pub(crate) fn add_all(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let families = [agents::add, extensions::add, llm::add, mcp::add, tasks::add];
    families.into_iter().try_fold(builder, |builder, add| add(plan, builder))
}
