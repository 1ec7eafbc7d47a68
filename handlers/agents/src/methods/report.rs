//! `agent.report`. A bad report is no error, so that a guest's stream of them goes on.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenure_kernel::Error;

use super::Call;
use crate::caller::Identity;
use crate::catalog::Catalog;
use crate::{Counts, EventKind, Report};

#[derive(Serialize, JsonSchema)]
pub(super) struct Reported {
    accepted: bool,
    /// Why it was dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
}

/// Any value, since a bad one must be counted. The schema only tells the caller what to send.
#[derive(Deserialize)]
pub(super) struct Params(Value);

impl JsonSchema for Params {
    fn schema_name() -> Cow<'static, str> {
        "Report".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"properties": {
            "seq": {"description": "Required: a whole number, greater than in your last report."},
            "state": {"description": "running, waiting, blocked or done"},
            "phase": {
                "description": "planning, reading, working, editing, testing, reviewing or finishing"
            },
            "counts": {"description": "{done, failed, total}, each from 0 to 1000000"},
            "outcome": {"description": "success, partial or failure"},
        }})
    }
}

pub(super) async fn report(call: Call, Params(params): Params) -> Result<Reported, Error> {
    // Reading it into `Report` is what drops every other member.
    let report = Report::deserialize(&params).ok().filter(|_| params.is_object());
    let report = report.filter(|report| report.counts.is_none_or(Counts::are_in_range));
    let reason = call.change(|catalog| Ok(record(&call, catalog, report).err())).await?;
    if let Some(reason) = reason {
        let dropped = call.shared.dropped_reports.fetch_add(1, Ordering::Relaxed) + 1;
        // At ever longer gaps, so that a guest cannot fill the log.
        if dropped.is_power_of_two() {
            tracing::warn!(agent = &*call.me.id, reason, dropped, "a report was dropped");
        } else {
            tracing::debug!(agent = &*call.me.id, reason, dropped, "a report was dropped");
        }
    }
    Ok(Reported { accepted: reason.is_none(), reason })
}

fn record(call: &Call, catalog: &mut Catalog, report: Option<Report>) -> Result<(), &'static str> {
    const NO_RUN: &str = "the caller has no run; only a running subagent can report";
    let attempt = Identity::of(&call.cx).ok_or(NO_RUN)?.attempt;
    let agent = catalog.live(&call.me.id).or(Err(NO_RUN))?;
    let run = agent.child_mut().map(|child| &mut child.run);
    let run = run.filter(|run| run.attempt == attempt && run.scope.is_some()).ok_or(NO_RUN)?;
    let report = report.ok_or(
        "`seq` must be a whole number; `state` one of running, waiting, blocked, done; `phase` one \
         of planning, reading, working, editing, testing, reviewing, finishing; `counts` \
         {done, failed, total}, each to 1000000; `outcome` one of success, partial, failure",
    )?;
    if run.last_seq >= Some(report.seq) {
        return Err("`seq` must be greater than that of the previous report");
    }
    run.last_seq = Some(report.seq);
    call.shared.record(agent, EventKind::Progress(report));
    Ok(())
}
