//! The faults, and the bringing about of those that strike the whole host.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tenure::{Branch, Owner, ScopeSpec};
use tokio::time::{Instant, sleep};

use crate::host::{Host, PATIENCE};
use crate::{Result, census};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    // These strike one request.
    Cancel,
    Deadline,
    BrokenUpstream,
    // These strike one client.
    Disconnect,
    Revoke,
    WithdrawGrant,
    KillGuest,
    Interrupt,
    RestartIPython,
    // These strike the host.
    RestartKernel,
    KillEngine,
    KillServer,
    KillExtension,
    ReloadExtension,
    KillChild,
}

impl Fault {
    pub(crate) const ALL: [(Self, &str); 15] = [
        (Self::Cancel, "request cancelled in flight"),
        (Self::Deadline, "request past its deadline"),
        (Self::BrokenUpstream, "model's reply broken off"),
        (Self::Disconnect, "client disconnected"),
        (Self::Revoke, "client's scope revoked"),
        (Self::WithdrawGrant, "client's grant withdrawn"),
        (Self::KillGuest, "guest killed"),
        (Self::Interrupt, "cell interrupted"),
        (Self::RestartIPython, "IPython restarted"),
        (Self::RestartKernel, "kernel restarted"),
        (Self::KillEngine, "policy engine killed"),
        (Self::KillServer, "MCP server killed"),
        (Self::KillExtension, "extension killed"),
        (Self::ReloadExtension, "extension reloaded"),
        (Self::KillChild, "command, subagent or worker killed"),
    ];
    pub(crate) const HELPERS: [Self; 3] = [Self::KillEngine, Self::KillServer, Self::KillExtension];
}

pub(crate) type Counts = BTreeMap<Fault, usize>;

/// The host's faults so far. They come one at a time, each lasting until the host has recovered.
#[derive(Default)]
pub(crate) struct Faults {
    /// The replies to mixed requests so far. Faults are timed by it, so that they meet traffic.
    pub(crate) clock: Cell<usize>,
    current: Cell<Option<Fault>>,
    over: RefCell<Vec<Fault>>,
}

impl Faults {
    pub(crate) fn mark(&self) -> usize {
        self.over.borrow().len()
    }

    /// The faults that have lasted for any of the time since `mark`.
    pub(crate) fn since(&self, mark: usize) -> BTreeSet<Fault> {
        self.over.borrow()[mark..].iter().copied().chain(self.current.get()).collect()
    }

    pub(crate) fn take_counts(&self) -> Counts {
        let mut counts = Counts::new();
        self.over.take().into_iter().for_each(|it| *counts.entry(it).or_default() += 1);
        counts
    }
}

/// Brings `fault` about, if it has something to strike, and waits until the host has recovered.
pub(crate) async fn strike(host: &Host, fault: Fault, rng: &mut Rng) -> Result {
    if fault == Fault::RestartKernel {
        host.faults.current.set(Some(fault));
        let restarted = host.session.kernel().restart().await;
        restarted.map_err(|error| format!("the kernel did not restart: {error}"))?;
    } else if fault == Fault::ReloadExtension {
        host.faults.current.set(Some(fault));
        host.extensions.reload("helper").await?;
    } else if rng.choice(targets(host, fault)?).is_some_and(census::kill_descendant) {
        host.faults.current.set(Some(fault));
        revive(host, fault).await?;
    }
    host.faults.over.borrow_mut().extend(host.faults.current.take());
    Ok(())
}

/// The processes that `fault` could kill now.
pub(crate) fn targets(host: &Host, fault: Fault) -> Result<Vec<u32>> {
    let is_wanted = |name: &str| match fault {
        Fault::KillServer => name == "mcp.helper",
        Fault::KillExtension => name == "ext.helper",
        _ => ["exec.", "agent.spawn", "task:"].iter().any(|it| name.starts_with(it)),
    };
    Ok(match fault {
        Fault::KillEngine => host.engine.status().process.into_iter().collect(),
        _ => processes(&host.session.scope()?.inspect(), &is_wanted),
    })
}

/// The processes in and beneath each branch whose principal or method `is_wanted`.
pub(crate) fn processes(branch: &Branch, is_wanted: &dyn Fn(&str) -> bool) -> Vec<u32> {
    let is_found = match &branch.owner {
        Owner::Request { method, .. } => is_wanted(method),
        Owner::Scope { principal, leased_by, .. } => {
            is_wanted(principal) || leased_by.as_deref().is_some_and(is_wanted)
        }
        _ => false,
    };
    let beneath = if is_found { &|_: &str| true } else { is_wanted };
    let labels = branch.labels.iter().filter(|_| is_found);
    let own = labels.filter_map(|label| label.rsplit_once("process ")?.1.parse().ok());
    own.chain(branch.children.iter().flat_map(|child| processes(child, beneath))).collect()
}

/// Waits until the helper that `fault` kills answers a request.
pub(crate) async fn revive(host: &Host, fault: Fault) -> Result {
    let (method, spec) = match fault {
        Fault::KillEngine => ("agent.list", ScopeSpec::new().gate(host.engine.clone())),
        Fault::KillServer => ("mcp.helper.echo", ScopeSpec::new()),
        Fault::KillExtension => ("ext.helper.echo", ScopeSpec::new()),
        _ => return Ok(()),
    };
    let scope = host.session.scope()?.open(spec.timeout(PATIENCE))?;
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = scope.call(method, json!({})).await {
        if Instant::now() > deadline {
            return Err(format!("no recovery from {fault:?}: {error}").into());
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(scope.close().await?)
}
