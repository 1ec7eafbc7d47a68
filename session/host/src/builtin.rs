//! The `host.*` methods, which need no rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tenure_kernel::{Context, Handler};

#[derive(Deserialize, JsonSchema)]
struct Listing {
    /// List only the methods that begin with this, such as `mcp.git.`.
    #[serde(default)]
    prefix: String,
}

/// Any object.
// Kept as text: a tree would round its large numbers, and take many times the memory.
#[derive(Deserialize, Serialize, JsonSchema)]
struct AnyObject(#[schemars(with = "Map<String, Value>")] Box<RawValue>);

#[derive(Serialize, JsonSchema)]
struct Capabilities {
    capabilities: Vec<Capability>,
}

#[derive(Serialize, JsonSchema)]
struct Capability {
    /// The method to call.
    name: String,
    description: String,
    /// The JSON Schema of its params.
    params: Value,
    /// The JSON Schema of its result.
    result: Value,
}

pub(crate) fn handlers() -> [Handler; 2] {
    let ping = Handler::define("host.ping")
        .describe("Answer with the object that was sent")
        .needs_no_rule()
        .read_only()
        .build(|_: Context, params: AnyObject| async move { Ok(params) });
    let capabilities = Handler::define("host.capabilities")
        .describe("List the methods that the caller could be allowed to call, with their schemas")
        .needs_no_rule()
        .read_only()
        .build(|cx: Context, Listing { prefix }| async move {
            cx.discover_starting_with(&prefix).await?;
            let mut handlers = cx.capabilities();
            handlers.retain(|it| it.name().starts_with(&prefix));
            Ok(Capabilities { capabilities: handlers.iter().map(describe).collect() })
        });
    [ping, capabilities]
}

fn describe(handler: &Handler) -> Capability {
    Capability {
        name: handler.name().to_owned(),
        description: handler.description().to_owned(),
        params: handler.params_schema().clone(),
        result: handler.result_schema().clone(),
    }
}
