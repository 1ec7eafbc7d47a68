//! Secrets that the host adds to requests, and takes out of what comes back.

use std::env;

use http::{HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tenure_support::setting::VariableName;

use super::request::is_reserved;
use super::target::Target;

/// A header that `net.fetch` adds to each request beneath one URL, and to no other. Where its value
/// comes back, the caller reads `***`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Section")]
pub struct Credential {
    pub(super) target: Target,
    pub(super) header: HeaderName,
    prefix: String,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Given(SecretString),
    Variable(String),
}

/// What is wrong with a [`Credential`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CredentialError(String);

impl Credential {
    /// `url` is `https`, or `http` on loopback.
    pub fn new(url: &str, header: &str, value: impl Into<String>) -> Result<Self, CredentialError> {
        Self::with_source(url, header, String::new(), Source::Given(value.into().into()))
    }

    fn with_source(
        url: &str,
        header: &str,
        prefix: String,
        source: Source,
    ) -> Result<Self, CredentialError> {
        let target = Target::parse(url, None).map_err(CredentialError)?;
        let problem = match HeaderName::try_from(header) {
            _ if !tenure_support::http::is_secure(&target.url) => {
                "the URL must be https, or http to localhost or a loopback address".to_owned()
            }
            _ if target.url.query().is_some() || target.url.path().contains('*') => {
                "a credential is for all that is beneath its URL, so drop any `*` or query"
                    .to_owned()
            }
            _ if HeaderValue::try_from(&prefix).is_err() => {
                "the prefix has a character that no header can hold".to_owned()
            }
            Ok(header) if !is_reserved(&header) => {
                return Ok(Self { target, header, prefix, source });
            }
            _ => format!("{header:?} is not a header that can hold a credential"),
        };
        Err(CredentialError(problem))
    }

    pub(super) fn variable(&self) -> Option<&str> {
        match &self.source {
            Source::Variable(name) => Some(name),
            Source::Given(_) => None,
        }
    }

    /// The secret, or what keeps the host from having it.
    pub(super) fn reveal(&self) -> Result<String, String> {
        let secret = match &self.source {
            Source::Given(secret) => Ok(secret.expose_secret().to_owned()),
            Source::Variable(name) => {
                env::var(name).ok().filter(|it| !it.trim().is_empty()).ok_or_else(|| {
                    format!("needs the variable {name}; set it in the host's environment")
                })
            }
        };
        secret.map(|secret| secret.trim().to_owned())
    }

    pub(super) fn header_value(&self) -> Result<HeaderValue, String> {
        let value = HeaderValue::try_from(self.prefix.clone() + &self.reveal()?);
        let mut value = value.map_err(|_| "has a character that no header can hold")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    url: String,
    header: String,
    value_env: VariableName,
    #[serde(default)]
    prefix: String,
}

impl TryFrom<Section> for Credential {
    type Error = CredentialError;

    fn try_from(Section { url, header, value_env, prefix }: Section) -> Result<Self, Self::Error> {
        Self::with_source(&url, &header, prefix, Source::Variable(value_env.0))
    }
}
