//! Keeping a long-lived guest running.

mod health;
mod memory;
mod settings;

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tenure::{Door, Guest, GuestError, ScopeSpec};
use tenure_support::restart::{Backoff, RestartPolicy, Standing, now};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::Bridge;
use crate::bridge::Launcher;
use health::Prober;
pub use settings::{Health, Supervision};

/// What happened to a supervised guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// Its process, which has this id, runs.
    Started(u32),
    /// It gave its first sign of life.
    Ready,
    /// It failed. Its token is dead, and its processes are being ended.
    Failed(Fault),
    /// It is gone, and starts again after this long.
    Restarting(Duration),
    /// It is gone, and has had all its restarts.
    GivenUp,
}

/// How a supervised guest failed. `Display` gives a phrase that follows "the guest".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// It ended by itself, and not with success.
    #[error("ended with {0}")]
    Exited(ExitStatus),
    /// It gave no sign of life before the start deadline.
    #[error("gave no sign of life before its start deadline")]
    NeverReady,
    /// It missed too many probes.
    #[error("missed too many health probes")]
    Unresponsive,
    /// It used this many bytes, which is over the cap.
    #[error("used {} MiB, which is over its cap", .0 >> 20)]
    OverMemory(u64),
}

impl Bridge {
    /// As [`run`](Self::run), but a guest that [fails](Fault) is ended, with its job, and `guest`
    /// makes another, which gets a fresh token. `report` hears of each step.
    ///
    /// It returns the last guest's status once one has succeeded, has been revoked, or has been
    /// [given up](Event::GivenUp). One that cannot be started is an error, and is not tried again.
    pub async fn supervise(
        self,
        door: &Door,
        supervision: &Supervision,
        mut guest: impl FnMut() -> Guest,
        mut report: impl FnMut(Event),
    ) -> Result<ExitStatus, GuestError> {
        if supervision.max_memory_bytes.is_some() {
            memory::ensure_measurable()?;
        }
        let (launcher, listening) = self.listen(door).await?;
        let revoked = door.scope().cancellation_token();
        let keep_running = async move {
            let mut restarts = Restarts::new(supervision);
            loop {
                let (status, fault) =
                    watch(&launcher, supervision, guest(), &mut restarts, &mut report).await?;
                if fault.is_none() || revoked.is_cancelled() {
                    return Ok(status);
                }
                let Some(delay) = restarts.next_delay() else {
                    report(Event::GivenUp);
                    return Ok(status);
                };
                report(Event::Restarting(delay));
                if revoked.run_until_cancelled(sleep(delay)).await.is_none() {
                    return Ok(status);
                }
            }
        };
        tokio::join!(keep_running, listening).0
    }
}

/// One life of the guest.
async fn watch(
    launcher: &Launcher,
    supervision: &Supervision,
    guest: Guest,
    restarts: &mut Restarts,
    report: &mut impl FnMut(Event),
) -> Result<(ExitStatus, Option<Fault>), GuestError> {
    let requested = Arc::new(Notify::new());
    let watched = |spec: ScopeSpec| match supervision.health {
        Health::Requests => spec.gate(health::RequestWatcher(requested.clone())),
        _ => spec,
    };
    let running = launcher.start(|access| access.give_to(guest), watched).await?;
    let (scope, open_requests) = (running.job.scope().clone(), running.job.open_requests.clone());
    let mut prober = Prober { supervision, pid: running.pid, job: scope, open_requests, requested };
    report(Event::Started(running.pid));
    let unhealthy = async {
        if !prober.becomes_ready().await {
            return Fault::NeverReady;
        }
        restarts.delays.started(now());
        report(Event::Ready);
        prober.falls_silent().await;
        Fault::Unresponsive
    };
    let mut fault = tokio::select! {
        biased;
        () = running.exit() => None,
        bytes = memory::exceeded(running.pid, supervision.max_memory_bytes) => {
            // No grace, during which it could allocate more.
            running.tree.kill();
            Some(Fault::OverMemory(bytes))
        }
        fault = unhealthy => Some(fault),
    };
    if fault.is_none() && !running.is_revoked() {
        let status = running.tree.leader_exit().await.ok();
        fault = status.filter(|status| !status.success()).map(Fault::Exited);
    }
    let (tree, ending) = (running.tree.clone(), running.end());
    fault.map(Event::Failed).into_iter().for_each(report);
    let status = match ending.await {
        // It is restarted as after any other crash.
        Err(GuestError::Limit(_)) => tree.leader_exit().await.map_err(GuestError::Lost)?,
        ended => ended?,
    };
    Ok((status, fault))
}

struct Restarts {
    delays: Backoff,
    /// Counts restarts as faults. It is a second one because a failure clears the count of faults.
    quota: Backoff,
}

impl Restarts {
    fn new(supervision: &Supervision) -> Self {
        let mut policy = RestartPolicy::default();
        policy.max_restarts = u32::MAX;
        policy.max_faults = supervision.max_restarts.saturating_add(1);
        policy.fault_window = supervision.restart_window;
        Self { delays: Backoff::new(policy.clone()), quota: Backoff::new(policy) }
    }

    /// Counts a failure, and says how long to wait, unless it was one too many.
    fn next_delay(&mut self) -> Option<Duration> {
        let now = now();
        if self.quota.fault(now) {
            return None;
        }
        self.delays.failed(now);
        Some(match self.delays.standing(now) {
            Standing::Ready => Duration::ZERO,
            Standing::BackingOff(delay) | Standing::Unhealthy(delay) => delay,
        })
    }
}
