//! Signs of life.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http::Uri;
use tenure::{Action, Branch, Error, Owner, Ruling, Scope, ScopeSpec};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::Supervision;

/// How often a guest that is starting is asked whether it is up.
const STARTING_POLL: Duration = Duration::from_millis(100);

/// What shows that a supervised guest is alive.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// Its first process runs, and no signal has stopped it. This asks nothing of the guest, so one
    /// that sits idle is left alone, but so is one that hangs.
    Process,
    /// It, or a subagent of it, makes a request before the next probe or has one open, at the
    /// bridge or on its own connection. An idle guest calls `GET /v1/health` or `host.ping`.
    Requests,
    /// Its own server answers a `GET` with a status of 2xx. A sandboxed guest cannot be reached, so
    /// this is for one that is not. Make it with [`Health::url`].
    #[non_exhaustive]
    Url {
        /// A loopback address.
        address: SocketAddr,
        /// The path and the query.
        path: String,
    },
}

/// Parses `process`, `requests` or a [URL](Health::url).
impl std::str::FromStr for Health {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "process" => Ok(Self::Process),
            "requests" => Ok(Self::Requests),
            url => {
                Self::url(url).map_err(|it| format!(r#"write "process" or "requests", or {it}"#))
            }
        }
    }
}

impl Health {
    /// Probes `url`, such as `http://127.0.0.1:8080/health`, which must be on loopback.
    pub fn url(url: &str) -> Result<Self, Error> {
        let parse = || {
            let url = url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("http"))?;
            let address = url.authority()?.as_str().replace("localhost", "127.0.0.1");
            let address = address.parse().ok().filter(|it: &SocketAddr| it.ip().is_loopback())?;
            let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
            Some(Self::Url { address, path: format!("{}{query}", url.path()) })
        };
        let message = "give a loopback URL with a port, such as http://127.0.0.1:8080/health";
        parse().ok_or_else(|| Error::failed("invalid_url", message))
    }
}

/// Notifies `requested` of each request beneath the job that `spec` describes, by any door.
pub(super) fn noting_requests(spec: ScopeSpec, requested: Arc<Notify>) -> ScopeSpec {
    spec.gate(move |_: Action| {
        requested.notify_one();
        std::future::ready(Ruling::Allow)
    })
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
