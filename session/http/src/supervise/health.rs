//! Signs of life.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http::Uri;
use tenure::Error;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Supervision;

/// How often a guest that is starting is asked whether it is up.
const STARTING_POLL: Duration = Duration::from_millis(100);

/// What shows that a supervised guest is alive.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It has made a request to the bridge since the last probe, or has one open. An idle guest
    /// calls `GET /v1/health`.
    Requests,
    /// Its own server answers a `GET` with a status of 2xx. A sandboxed guest cannot listen, so
    /// this is for one that is not. Make it with [`Health::url`].
    #[non_exhaustive]
    Url {
        /// A loopback address.
        address: SocketAddr,
        /// The path and the query.
        path: String,
    },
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

pub(super) struct Prober<'a> {
    supervision: &'a Supervision,
    open_requests: watch::Receiver<usize>,
}

impl<'a> Prober<'a> {
    pub(super) fn new(supervision: &'a Supervision, open_requests: watch::Receiver<usize>) -> Self {
        Self { supervision, open_requests }
    }

    /// Whether the first sign comes before the deadline.
    pub(super) async fn becomes_ready(&mut self) -> bool {
        let Supervision { health, start_deadline, probe_interval, .. } = self.supervision;
        let first_sign = async {
            if *health == Health::Requests {
                return self.open_requests.changed().await.is_ok();
            }
            while timeout(*probe_interval, self.probe()).await != Ok(true) {
                sleep(STARTING_POLL).await;
            }
            true
        };
        timeout(*start_deadline, first_sign).await == Ok(true)
    }

    /// Returns once too many probes in a row have been missed. Each has until the next is due.
    pub(super) async fn falls_silent(&mut self) {
        let Supervision { probe_interval, missed_probes, .. } = *self.supervision;
        let mut missed = 0;
        while missed < missed_probes.max(1) {
            let probe = timeout(probe_interval, self.probe());
            let (answer, ()) = tokio::join!(probe, sleep(probe_interval));
            missed = if answer == Ok(true) { 0 } else { missed + 1 };
        }
    }

    async fn probe(&mut self) -> bool {
        match &self.supervision.health {
            Health::Requests => {
                let is_open = *self.open_requests.borrow_and_update() > 0;
                is_open || self.open_requests.changed().await.is_ok()
            }
            Health::Url { address, path } => get(*address, path).await.unwrap_or(false),
        }
    }
}

/// Whether the status is 2xx.
async fn get(address: SocketAddr, path: &str) -> io::Result<bool> {
    let mut server = TcpStream::connect(address).await?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
    server.write_all(request.as_bytes()).await?;
    let mut start = [0; b"HTTP/1.1 2".len()];
    server.read_exact(&mut start).await?;
    // Or the server would see a reset, and log it. One that keeps the connection has answered too.
    let mut rest = server.take(1 << 16);
    drop(timeout(STARTING_POLL, tokio::io::copy(&mut rest, &mut tokio::io::sink())).await);
    Ok(start.starts_with(b"HTTP/1.") && start.ends_with(b" 2"))
}
