//! The task that starts the engine when a check needs it, and again when the ladder says so.

use std::sync::Arc;

use tokio::time::{Instant, sleep, timeout_at};

use super::desk::Failure;
use super::run::{Run, slow_handshake};
use super::{Shared, Standing, program};

/// However the task ends, even with its runtime, nobody is left waiting for it.
struct Supervisor(Arc<Shared>);

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.0.close();
        self.0.ended.cancel();
    }
}

pub(super) fn spawn(shared: Arc<Shared>) {
    let supervisor = Supervisor(shared);
    tokio::spawn(async move {
        let shared = &*supervisor.0;
        while shared.closing.run_until_cancelled(until_needed(shared)).await.is_some()
            && !shared.closing.is_cancelled()
        {
            run_once(shared).await;
        }
        drop(supervisor);
    });
}

async fn until_needed(shared: &Shared) {
    loop {
        let (queued, standing) = {
            let mut desk = shared.desk();
            (desk.queued(), desk.standing())
        };
        match standing {
            _ if queued == 0 => shared.news.notified().await,
            Standing::BackingOff(wait) | Standing::Unhealthy(wait) => sleep(wait).await,
            Standing::Ready => return,
        }
    }
}

/// Returns once the process is gone, so there are never two.
async fn run_once(shared: &Shared) {
    let deadline = Instant::now() + shared.settings.start_timeout;
    let started = timeout_at(deadline, program::start(&shared.settings)).await;
    let child = started.unwrap_or_else(|_| Err(slow_handshake(&shared.settings)));
    let mut run = match child.and_then(|child| Run::new(shared, child)) {
        Ok(run) => run,
        Err(failure) => return report(shared, failure),
    };
    match shared.closing.run_until_cancelled(run.serve(deadline)).await {
        Some(failure) => {
            report(shared, failure);
            run.kill().await;
            let stderr = shared.desk().status().stderr;
            if !stderr.is_empty() {
                tracing::warn!("the policy engine's last output: {stderr:?}");
            }
        }
        None => run.finish().await,
    }
}

fn report(shared: &Shared, failure: Failure) {
    tracing::warn!("the policy engine {}", failure.cause);
    shared.desk().fail(failure);
}
