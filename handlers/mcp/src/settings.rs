//! What the host says about a server.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderName;
use rmcp::model::ProtocolVersion;
use tenure_kernel::Grant;
use tenure_support::restart::RestartPolicy;

use crate::{Local, Secret};

/// Where a server is, and its bounds. Start from [`Settings::new`] and change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How it is reached.
    pub transport: Transport,
    /// The revision of the protocol to ask for. Default: whichever the server speaks.
    pub revision: Option<Revision>,
    /// How long it has to start and list its tools, and to list them again. Default: 30 seconds.
    pub start_timeout: Duration,
    /// How long it has to answer a call. Default: as long as the request may take.
    pub timeout: Option<Duration>,
    /// The size of one message from it, and of all its tools' definitions. Default: 16 MiB.
    pub max_message_bytes: usize,
    /// How many of its tools are offered. Default: 1,024.
    pub max_tools: usize,
    /// When it is started again after a failure.
    pub restart: RestartPolicy,
}

impl Settings {
    /// The defaults, for a [`Local`] or a [`Remote`].
    pub fn new(transport: impl Into<Transport>) -> Self {
        Self {
            transport: transport.into(),
            revision: None,
            start_timeout: Duration::from_secs(30),
            timeout: None,
            max_message_bytes: 16 << 20,
            max_tools: 1024,
            restart: RestartPolicy::default(),
        }
    }

    /// The grant of a confined server.
    pub(crate) fn grant(&self) -> Option<&Grant> {
        match &self.transport {
            Transport::Stdio(program) => program.confinement.as_ref().map(|(grant, _)| grant),
            Transport::Http(_) => None,
        }
    }
}

/// How a server is reached.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Transport {
    /// On the standard streams of a program that the host starts.
    Stdio(Local),
    /// Over streamable HTTP.
    Http(Remote),
}

impl From<Local> for Transport {
    fn from(program: Local) -> Self {
        Self::Stdio(program)
    }
}

impl From<Remote> for Transport {
    fn from(remote: Remote) -> Self {
        Self::Http(remote)
    }
}

/// A server that runs already.
#[derive(Clone)]
#[must_use]
pub struct Remote {
    pub(crate) url: Url,
    pub(crate) token: Option<Secret>,
    pub(crate) headers: Vec<(HeaderName, Secret)>,
}

impl Remote {
    /// The server at `url`, which is `https`, or `http` on loopback, and holds no user or password.
    pub fn new(url: &str) -> Result<Self, SettingsError> {
        let url = Url::parse(url)
            .map_err(|error| SettingsError(format!("the URL is not valid: {error}")))?;
        let problem = if !url.username().is_empty() || url.password().is_some() {
            "the URL must hold no user or password; give a token instead"
        } else if !tenure_support::http::is_secure(&url) {
            "the URL must be https, or http to localhost or a loopback address"
        } else {
            return Ok(Self { url, token: None, headers: Vec::new() });
        };
        Err(SettingsError(problem.to_owned()))
    }

    /// Sends `Authorization: Bearer TOKEN`.
    pub fn bearer(mut self, token: Secret) -> Self {
        self.token = Some(token);
        self
    }

    /// Sends a credential in another header, such as `X-Api-Key`.
    pub fn header(mut self, name: &str, value: Secret) -> Result<Self, SettingsError> {
        let parsed = HeaderName::from_str(name)
            .map_err(|_| SettingsError(format!("{name:?} is not the name of a header")))?;
        self.headers.push((parsed, value));
        Ok(self)
    }
}

/// Leaves out the path and the query, which may hold secrets.
impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Remote").field(&self.url.origin().ascii_serialization()).finish()
    }
}

/// A revision of the protocol. Parse one from its date, such as `2025-11-25`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision(pub(crate) ProtocolVersion);

impl FromStr for Revision {
    type Err = SettingsError;

    fn from_str(date: &str) -> Result<Self, SettingsError> {
        let known = ProtocolVersion::KNOWN_VERSIONS;
        known.iter().find(|version| version.as_str() == date).cloned().map(Self).ok_or_else(|| {
            let dates: Vec<_> = known.iter().map(ProtocolVersion::as_str).collect();
            SettingsError(format!("the revision must be one of {}", dates.join(", ")))
        })
    }
}

/// What is wrong with a server's name or settings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);
