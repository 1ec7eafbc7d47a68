//! Compaction and refinement, which only the embedding agent can do.

use schemars::JsonSchema;
use serde::Serialize;
use tenure_kernel::Context;

/// Work on an agent's conversation that the embedder does between turns. Neither method may block.
pub trait Upkeep: Send + Sync + 'static {
    /// Schedules the work for the caller. It returns a note for the caller, or the reason why
    /// nothing was scheduled. `instructions` are the guest's own words.
    fn schedule(&self, cx: &Context, instructions: Option<&str>) -> Result<String, String>;

    /// How things stand for the caller.
    fn status(&self, cx: &Context) -> UpkeepStatus;
}

/// How compaction or refinement stands for one agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct UpkeepStatus {
    /// It is scheduled.
    pub pending: bool,
    /// It is under way.
    pub in_flight: bool,
    /// The size of the conversation, if known.
    pub tokens: Option<u64>,
    /// The most that the model takes, if known.
    pub context_window: Option<u64>,
}
