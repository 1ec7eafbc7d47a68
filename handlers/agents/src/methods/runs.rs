//! `agent.wait`, `agent.cancel` and `agent.retry`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Error, Reason};

use super::observe::View;
use super::{Call, Short};
use crate::Id;
use crate::catalog::{Agent, Relationship, Status};
use crate::run::started;
use crate::store::{RecordState, StatusUpdate};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    /// A child's id or name.
    target: Short,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitParams {
    /// A child's id or name.
    target: Short,
    /// Answer `running` after this long.
    timeout_ms: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Ending {
    status: Status,
    /// The child's standard output.
    output: String,
    /// The output was cut short.
    truncated: bool,
    /// Its exit status.
    code: Option<i32>,
    /// The end of its standard error, or why the host ended it.
    errors: String,
    /// What it started that did not end within the grace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unfinished: Vec<String>,
}

impl Ending {
    fn of(agent: &Agent) -> Self {
        let run = agent.child().map(|child| &child.run);
        let ended = run.and_then(|run| run.ended.clone());
        let code = ended.as_ref().map(|it| it.code).filter(|_| agent.status != Status::Cancelled);
        let (ended, unfinished) = (ended.unwrap_or_default(), run.map(|it| it.unfinished.clone()));
        Self {
            status: agent.status,
            output: ended.output,
            truncated: ended.truncated,
            code,
            errors: ended.errors,
            unfinished: unfinished.unwrap_or_default(),
        }
    }
}

impl Call {
    async fn child(&self, target: &Short) -> Result<Id, Error> {
        self.shared.open(&self.cx).await?;
        let catalog = self.shared.catalog();
        Ok(catalog.select(&self.me.id, &target.0, Some(Relationship::Child))?.1.id.clone())
    }

    async fn ending(&self, id: &Id) -> Result<Ending, Error> {
        self.shared.until(id, |it| (it.status != Status::Running).then(|| Ending::of(it))).await
    }
}

pub(super) async fn wait(call: Call, params: WaitParams) -> Result<Ending, Error> {
    let id = call.child(&params.target).await?;
    let Some(millis) = params.timeout_ms else { return call.ending(&id).await };
    let ending = tokio::time::timeout(Duration::from_millis(millis.into()), call.ending(&id)).await;
    ending.unwrap_or_else(|_| Ok(Ending::of(call.shared.catalog().live(&id)?)))
}

/// Replies once the run is gone. One that had ended keeps its status.
pub(super) async fn cancel(call: Call, Target { target }: Target) -> Result<Ending, Error> {
    let id = call.child(&target).await?;
    let attempt = |agent: &Agent| agent.child().map(|child| child.run.attempt);
    let stopped = call.change(|catalog| {
        let agent = catalog.live(&id)?;
        let scope = agent.child().and_then(|child| child.run.scope.as_ref());
        scope.iter().for_each(|scope| scope.revoke(Reason::Cancelled));
        Ok(attempt(agent))
    });
    let stopped = stopped.await?;
    // A retry may follow so closely that this request never sees the status between the two.
    let check = |agent: &Agent| match agent.status {
        _ if attempt(agent) != stopped => {
            Some(Ending { status: Status::Cancelled, ..Ending::of(agent) })
        }
        Status::Running => None,
        _ => Some(Ending::of(agent)),
    };
    call.shared.until(&id, check).await
}

pub(super) async fn retry(call: Call, Target { target }: Target) -> Result<View, Error> {
    let (shared, id) = (&call.shared, call.child(&target).await?);
    check_retry(shared.catalog().live(&id)?)?;
    let permit = shared.take_permit()?;
    let launch = call.cx.effect(async {
        let launched = {
            let mut catalog = shared.catalog();
            let agent = catalog.live(&id)?;
            check_retry(agent)?;
            let start = shared.launch(agent, permit)?;
            shared
                .store
                .note(&id, StatusUpdate { status: Status::Running, state: RecordState::Open });
            agent.wake_waiters();
            (start, View::of(shared, Some(Relationship::Child), agent))
        };
        if let Err(error) = shared.store.flush(&id).await {
            tracing::warn!(agent = &*id, %error, "the start of a run is not recorded yet");
        }
        Ok::<_, Error>(launched)
    });
    let (start, view) = launch.await??;
    started(start).await.map(|()| view)
}

fn check_retry(agent: &Agent) -> Result<(), Error> {
    let id = &agent.id;
    let (code, message) = match agent.child() {
        None => (
            "input_gone",
            format!("the input of {id} is gone, with the host that ran it; spawn a new agent"),
        ),
        Some(_) if agent.status == Status::Running => {
            ("running", format!("{id} is still running; wait for it or cancel it first"))
        }
        Some(child) if child.budget_scope.revoked() == Some(Reason::Budget) => {
            ("overspent", format!("{id} has overspent its budget; spawn a new agent"))
        }
        Some(_) => return Ok(()),
    };
    Err(Error::failed(code, message))
}
