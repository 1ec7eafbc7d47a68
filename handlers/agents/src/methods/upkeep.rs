//! Compaction and refinement, which only the embedding agent can do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error};

use super::{Call, NoParams};

/// Work on an agent's conversation that the embedder does between turns. Neither method may block.
pub trait Upkeep: Send + Sync + 'static {
    /// Takes note of the caller's wish. It returns a note for the caller, or the reason why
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    #[schemars(length(max = 16384))]
    instructions: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Scheduled {
    scheduled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    /// Why nothing was scheduled.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Both {
    compaction: UpkeepStatus,
    refinement: UpkeepStatus,
}

pub(super) async fn compact(call: Call, params: Params) -> Result<Scheduled, Error> {
    ask(&call.cx, call.family.settings.compaction.as_deref(), "compaction", params).await
}

pub(super) async fn refine(call: Call, params: Params) -> Result<Scheduled, Error> {
    ask(&call.cx, call.family.settings.refinement.as_deref(), "refinement", params).await
}

async fn ask(
    cx: &Context,
    hook: Option<&dyn Upkeep>,
    what: &str,
    params: Params,
) -> Result<Scheduled, Error> {
    let answer = match hook {
        Some(hook) => {
            cx.effect(async { hook.schedule(cx, params.instructions.as_deref()) }).await?
        }
        None => Err(format!("this host keeps no conversation, and has no hook for {what}")),
    };
    Ok(Scheduled { scheduled: answer.is_ok(), note: answer.clone().ok(), reason: answer.err() })
}

pub(super) async fn status(Call { family, cx, .. }: Call, _: NoParams) -> Result<Both, Error> {
    let [compaction, refinement] = [&family.settings.compaction, &family.settings.refinement]
        .map(|hook| hook.as_ref().map(|hook| hook.status(&cx)).unwrap_or_default());
    Ok(Both { compaction, refinement })
}
