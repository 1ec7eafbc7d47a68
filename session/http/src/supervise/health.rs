//! Signs of life.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tenure::{Action, Branch, Gate, Owner, Ruling, Scope};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::settings::{Health, Supervision};

/// How often a guest that is starting is asked whether it is up.
const STARTING_POLL: Duration = Duration::from_millis(100);

/// Tells of each request beneath a job, by any door.
pub(super) struct RequestWatcher(pub(super) Arc<Notify>);

impl Gate for RequestWatcher {
    async fn check(&self, _: Action) -> Ruling {
        self.0.notify_one();
        Ruling::Allow
    }

    fn can_refuse(&self) -> bool {
        false
    }
}

pub(super) struct Prober<'a> {
    pub(super) supervision: &'a Supervision,
    pub(super) pid: u32,
    pub(super) job: Scope,
    /// Those at the bridge, of which some are never dispatched.
    pub(super) open_requests: watch::Receiver<usize>,
    pub(super) requested: Arc<Notify>,
}

impl Prober<'_> {
    /// Whether the first sign comes before the deadline.
    pub(super) async fn becomes_ready(&mut self) -> bool {
        let start_timeout = self.supervision.start_timeout;
        let first_sign = async {
            if self.supervision.health == Health::Requests {
                return self.next_request().await;
            }
            while !self.probe().await {
                sleep(STARTING_POLL).await;
            }
        };
        timeout(start_timeout, first_sign).await.is_ok()
    }

    /// Returns once too many probes in a row have been missed. Each has until the next is due.
    pub(super) async fn falls_silent(&mut self) {
        let Supervision { probe_interval, missed_probes, .. } = *self.supervision;
        let mut missed = 0;
        while missed < missed_probes.max(1) {
            let (has_passed, ()) = tokio::join!(self.probe(), sleep(probe_interval));
            missed = if has_passed { 0 } else { missed + 1 };
        }
    }

    async fn next_request(&mut self) {
        tokio::select! {
            Ok(()) = self.open_requests.changed() => {}
            () = self.requested.notified() => {}
        }
    }

    async fn probe(&mut self) -> bool {
        let patience = self.supervision.probe_interval;
        match &self.supervision.health {
            // No time limit: a delay here is the host's, and not the guest's.
            Health::Process => {
                let pid = self.pid;
                spawn_blocking(move || !tenure_process::usage::is_stopped(pid))
                    .await
                    .unwrap_or(true)
            }
            Health::Requests => {
                // What came before counted for the last probe.
                self.requested.notified().now_or_never();
                let is_open = *self.open_requests.borrow_and_update() > 0;
                is_open
                    || has_request(&self.job.inspect())
                    || timeout(patience, self.next_request()).await.is_ok()
            }
            Health::Url { address, path } => {
                matches!(timeout(patience, get(*address, path)).await, Ok(Ok(true)))
            }
        }
    }
}

fn has_request(branch: &Branch) -> bool {
    matches!(branch.owner, Owner::Request { .. }) || branch.children.iter().any(has_request)
}

/// Whether the status is 2xx.
async fn get(address: SocketAddr, path: &str) -> io::Result<bool> {
    let mut server = TcpStream::connect(address).await?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    server.write_all(request.as_bytes()).await?;
    let mut start = [0; b"HTTP/1.1 2".len()];
    server.read_exact(&mut start).await?;
    // Read the rest, or the server would log a reset. A server may also keep the connection open.
    let mut rest = server.take(1 << 16);
    drop(timeout(STARTING_POLL, tokio::io::copy(&mut rest, &mut tokio::io::sink())).await);
    Ok(start.starts_with(b"HTTP/1.") && start.ends_with(b" 2"))
}
