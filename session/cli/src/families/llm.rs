//! The config file's `[llm]` section.

use serde::Deserialize;
use tenure::SessionBuilder;

use crate::Failure;
use crate::host::Plan;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {}

pub(super) fn add(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let Section {} = &plan.config.llm;
    Ok(builder)
}
