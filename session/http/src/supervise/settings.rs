use std::net::SocketAddr;
use std::time::Duration;

use http::Uri;
use serde::Deserialize;
use tenure::Error;
use tenure_support::setting;

/// How a guest is watched. Start from [`Supervision::default`] and change what you need.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Supervision {
    /// What counts as a sign of life. Default: [`Health::Process`].
    #[serde(deserialize_with = "setting::parsed")]
    pub health: Health,
    /// How long it has to give the first. Default: 90 seconds.
    #[serde(deserialize_with = "setting::duration")]
    pub start_timeout: Duration,
    /// The time from one probe to the next. Default: 15 seconds.
    #[serde(deserialize_with = "setting::duration")]
    pub probe_interval: Duration,
    /// This many missed probes in a row are a fault. Default: 3.
    #[serde(deserialize_with = "setting::nonzero")]
    pub missed_probes: u32,
    /// The most memory that its processes may use together. It is measured twice a second, and
    /// needs Linux's `/proc`. Default: no cap.
    #[serde(deserialize_with = "setting::nonzero")]
    pub max_memory_bytes: Option<u64>,
    /// How many restarts it gets within `restart_window`. Default: 3.
    pub max_restarts: usize,
    /// How long a restart counts. Default: 10 minutes.
    #[serde(deserialize_with = "setting::duration")]
    pub restart_window: Duration,
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            health: Health::Process,
            start_timeout: Duration::from_secs(90),
            probe_interval: Duration::from_secs(15),
            missed_probes: 3,
            max_memory_bytes: None,
            max_restarts: 3,
            restart_window: Duration::from_secs(10 * 60),
        }
    }
}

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
