//! Listing and closing many agents, whose guests are futures that never end.

use std::future::pending;
use std::time::Instant;

use serde_json::json;
use tenure::{Grant, Kernel, Request, Scope, ScopeSpec};
use tenure_agents::{Agents, Assignment, Limits};

use crate::Result;
use crate::report::{Measure, Target};
use crate::rounds::{entry, interleave, millis, one_thread};

const FEW: &str = "1,000 agents";
const LISTINGS: u32 = 5;

pub(super) fn growth() -> Result<Vec<Measure>> {
    let [listing, closing] = interleave(
        5,
        vec![
            entry("10,000 agents", || one_thread()?.block_on(micros_each(10_000))),
            entry(FEW, || one_thread()?.block_on(micros_each(1000))),
        ],
    )?;
    // Linear growth gives 1 and quadratic 10. The margin is for the processor's caches.
    let measure = |name, figures| {
        Measure::new(name, "µs for each agent", figures).target(Target::Within(&[FEW], 1.5))
    };
    Ok(vec![measure("list a parent's children", listing), measure("close their parent", closing)])
}

async fn micros_each(count: usize) -> Result<[f64; 2]> {
    let (state, mut limits) = (tempfile::tempdir()?, Limits::default());
    (limits.max_children, limits.max_running) = (count, count);
    let runtime = |_: Scope, _: Assignment| pending();
    let agents = Agents::builder().state(state.path()).limits(limits).runtime(runtime).build();
    let grant = ScopeSpec::new().grant(Grant::new().allow("agent.*")?);
    let kernel = Kernel::builder().handlers(agents.handlers()).root(grant).build()?;
    let parent = kernel.root()?.open(ScopeSpec::new())?;
    for _ in 0..count {
        parent.call("agent.spawn", json!({"prompt": "wait"})).await?;
    }

    let listing = parent.call("agent.list", json!({})).await?;
    if listing["agents"].as_array().map(Vec::len) != Some(count) {
        return Err("the listing is not complete".into());
    }
    let start = Instant::now();
    for _ in 0..LISTINGS {
        // As text, which is how a door asks.
        parent.dispatch(Request::text("agent.list", "{}")).await?;
    }
    let listed = millis(start) / f64::from(LISTINGS);
    let start = Instant::now();
    parent.close().await?;
    let closed = millis(start);
    kernel.shutdown().await?;
    Ok([listed, closed].map(|millis| millis * 1e3 / count as f64))
}
