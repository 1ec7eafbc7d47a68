//! `agent.compact`, `agent.refine` and `agent.upkeep`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error};

use super::{Call, NoParams};
use crate::{Upkeep, UpkeepStatus};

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
    ask(&call.cx, call.shared.settings.compaction.as_deref(), "compaction", params).await
}

pub(super) async fn refine(call: Call, params: Params) -> Result<Scheduled, Error> {
    ask(&call.cx, call.shared.settings.refinement.as_deref(), "refinement", params).await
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

pub(super) async fn status(Call { shared, cx, .. }: Call, _: NoParams) -> Result<Both, Error> {
    let [compaction, refinement] = [&shared.settings.compaction, &shared.settings.refinement]
        .map(|hook| hook.as_ref().map(|hook| hook.status(&cx)).unwrap_or_default());
    Ok(Both { compaction, refinement })
}
