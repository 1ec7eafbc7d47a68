//! Where a provider is, and the client that reaches it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tenure_kernel::BoxError;

use crate::Api;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A provider's address: https, or http to loopback, with no credentials in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl(Url);

/// Why a text is no [`BaseUrl`]. It never quotes the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the URL {0}")]
pub struct UrlError(&'static str);

impl FromStr for BaseUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let invalid = UrlError("is not valid; write it as https://HOST/PATH");
        let base = Self(Url::parse(text).map_err(|_| invalid)?);
        let url = &base.0;
        if !(url.scheme() == "https" || url.scheme() == "http" && base.is_loopback()) {
            return Err(UrlError("must be https, or http to a loopback address"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(UrlError("must hold no credentials; give the key separately"));
        }
        if url.fragment().is_some() || url.query_pairs().any(|(name, _)| name != "api-version") {
            return Err(UrlError(
                "must have no fragment, and no query but `api-version`, since those may hold \
                 credentials; give the key separately",
            ));
        }
        Ok(base)
    }
}

impl BaseUrl {
    fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    fn is_loopback(&self) -> bool {
        let address = self.host().trim_matches(['[', ']']).parse::<IpAddr>();
        self.host() == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }

    pub(crate) fn is_openai(&self) -> bool {
        [".openai.com", ".azure.com"].iter().any(|domain| self.host().ends_with(domain))
    }

    pub(crate) fn route(&self, api: Api) -> Url {
        let base = self.0.path().trim_end_matches('/');
        let path = match api {
            Api::OpenAi if base.is_empty() => "/v1/chat/completions".to_owned(),
            Api::OpenAi => format!("{base}/chat/completions"),
            Api::Anthropic => format!("{}/v1/messages", base.strip_suffix("/v1").unwrap_or(base)),
        };
        let mut url = self.0.clone();
        url.set_path(&path);
        url
    }

    /// It blocks, since for https it reads the system's root certificates.
    pub(crate) fn client(&self) -> Result<Client, BoxError> {
        // The provider is given here so that the embedder's process-wide default stays its own.
        #[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let tls = match self.0.scheme() {
            "https" => tls.with_platform_verifier()?,
            _ => tls.with_root_certificates(RootCertStore::empty()),
        };
        let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let builder = Client::builder()
            .tls_backend_preconfigured(tls.with_no_client_auth())
            .redirect(redirect::Policy::none())
            .resolve_to_addrs("localhost", &loopback.map(|address| SocketAddr::new(address, 0)))
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("tenure/", env!("CARGO_PKG_VERSION")));
        Ok(if self.is_loopback() { builder.no_proxy() } else { builder }.build()?)
    }
}
