//! A client for each door.

mod guests;
mod http;
mod lines;
mod messages;

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::timeout;

use crate::Result;
use crate::fault::Fault;
use crate::plan::{ID, Step};
use crate::visit::Visit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Door {
    JsonRpc,
    JavaScript,
    IPython,
    Bridge,
    McpStdio,
    McpHttpSession,
    McpHttpStateless,
}

impl Door {
    pub(crate) const ALL: [Self; 7] = [
        Self::JsonRpc,
        Self::JavaScript,
        Self::IPython,
        Self::Bridge,
        Self::McpStdio,
        Self::McpHttpSession,
        Self::McpHttpStateless,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSON-RPC",
            Self::JavaScript => "JavaScript",
            Self::IPython => "IPython",
            Self::Bridge => "bridge",
            Self::McpStdio => "MCP, stdio",
            Self::McpHttpSession => "MCP, HTTP session",
            Self::McpHttpStateless => "MCP, stateless HTTP",
        }
    }

    /// The faults that can strike one of its visits.
    pub(crate) fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::JavaScript => &[KillGuest, Revoke, WithdrawGrant, Deadline],
            Self::IPython => {
                &[KillGuest, Interrupt, RestartIPython, Revoke, WithdrawGrant, Deadline]
            }
            _ => &[Disconnect, Revoke, WithdrawGrant, Deadline],
        }
    }

    /// Whether its client hears the outcome of a request that it has cancelled.
    pub(crate) fn answers_cancels(self) -> bool {
        matches!(self, Self::JsonRpc | Self::JavaScript)
    }

    /// How long a visit is, in a round that wants `replies`. IPython is slow to start.
    pub(crate) fn plan_length(self, replies: usize) -> usize {
        if self == Self::IPython { replies.clamp(40, 400) } else { replies.clamp(20, 80) }
    }

    /// Works through the visit's plan. An error means that the client could not go on.
    pub(crate) async fn visit(self, visit: &Visit<'_>) -> Result {
        match self {
            Self::JsonRpc | Self::McpStdio => lines::visit(self, visit).await,
            Self::JavaScript => guests::script(visit).await,
            Self::IPython => guests::cell(visit).await,
            _ => http::visit(self, visit).await,
        }
    }
}

/// A client in this process.
trait Client {
    /// Sends a step, tells the visit of its reply, and gives the reply's text if it is a success.
    async fn call(&self, step: usize, params: &str) -> Result<Option<String>>;

    /// Follows the dropping of a call.
    async fn cancel(&self, step: usize) -> Result;
}

/// Runs the visit's errands, several at a time.
async fn work(visit: &Visit<'_>, client: &impl Client) -> Result {
    let steps: Vec<_> = visit.plan.iter().enumerate().collect();
    let errands = stream::iter(steps.chunk_by(|_, (_, next)| next.follows));
    errands.map(Ok).try_for_each_concurrent(visit.window(), |steps| errand(client, steps)).await
}

async fn errand(client: &impl Client, steps: &[(usize, &Step)]) -> Result {
    let mut id: Option<String> = None;
    for &(index, step) in steps {
        let filled = id.as_ref().map(|id| step.params.replace(ID, id));
        let call = client.call(index, filled.as_ref().unwrap_or(&step.params));
        let result = match step.cancel_ms.map(Duration::from_millis) {
            None => call.await?,
            Some(wait) => match timeout(wait, call).await {
                Ok(result) => result?,
                Err(_) => return client.cancel(index).await,
            },
        };
        let Some(result) = result else { break };
        if steps.len() > 1 && id.is_none() {
            let result: Value = serde_json::from_str(&result)?;
            let found = result.get("structuredContent").unwrap_or(&result)["id"].as_str();
            id = Some(found.ok_or_else(|| format!("{result} has no id"))?.to_owned());
        }
    }
    Ok(())
}
