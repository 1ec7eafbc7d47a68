//! The `task.*` methods.

mod apply;
mod clean;
mod diff;
mod lookup;
mod start;
mod status;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Assets, Context, Definition, Error, Handler};

use crate::tasks::Shared;

struct Call {
    shared: Arc<Shared>,
    cx: Context,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named {
    /// From `task.start`.
    id: String,
}

pub(crate) fn handlers(shared: &Arc<Shared>) -> Vec<Handler> {
    let define = |name, description| Handler::define(name).describe(description);
    let start = define("task.start", "Start a background worker in a Git worktree of its own");
    let status = define("task.status", "Say where a task stands, and what its worker reported");
    let list = define("task.list", "List the tasks that this scope has started");
    let wait = define("task.wait", "Wait until a task has ended, and give its status");
    let diff = define("task.diff", "Show the patch of a task whose worker has stopped");
    let cancel = define("task.cancel", "Stop a task's worker, and keep its worktree");
    let apply = define("task.apply", "Apply a completed task's patch, if a person confirms it");
    let clean = define("task.clean", "Remove a task and its worktree, if a person confirms it");
    vec![
        build(start, shared, start::start),
        build(status.read_only(), shared, status::status),
        build(list.read_only(), shared, status::list),
        build(wait.read_only(), shared, status::wait),
        build(diff.read_only(), shared, diff::diff),
        build(cancel, shared, status::cancel),
        build(apply.destructive(), shared, apply::apply),
        build(clean.destructive(), shared, clean::clean),
    ]
}

fn build<P, R, Fut>(
    definition: Definition,
    shared: &Arc<Shared>,
    body: fn(Call, P) -> Fut,
) -> Handler
where
    P: DeserializeOwned + JsonSchema + Send + 'static,
    R: Serialize + JsonSchema + 'static,
    Fut: Future<Output = Result<R, Error>> + Send + 'static,
{
    let records = shared.settings.state.as_ref().map(|state| state.join("tasks"));
    let assets = records.map(|folder| Assets::new().directory(folder, "the tasks' records"));
    let (shared, definition) = (shared.clone(), definition.assets(assets.unwrap_or_default()));
    definition.build(move |cx, params| body(Call { shared: shared.clone(), cx }, params))
}
