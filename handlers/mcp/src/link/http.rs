//! Streamable HTTP.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::{Client, redirect, retry};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig as Config, StreamableHttpError,
    StreamableHttpResponseLimits,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tenure_kernel::BoxError;

use super::leash::Leashed;
use super::{MAX_CALLS, Trouble};
use crate::Remote;
use crate::secret::Mask;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// What it takes to open a transport. Dropping it ends every request of those it has opened.
pub(super) struct Dialer {
    client: Leashed,
    config: Config,
}

impl Dialer {
    pub(super) async fn new(
        remote: &Remote,
        max_message_bytes: usize,
        mask: &mut Mask,
    ) -> Result<Self, String> {
        let mut config = Config::with_uri(remote.url.as_str());
        let mut resume = ExponentialBackoff::default();
        resume.max_times = Some(3);
        config.retry_config = Arc::new(resume);
        // It would send calls again.
        config.reinit_on_expired_session = false;
        // With room for the listing and the subscription.
        config.max_concurrent_requests = MAX_CALLS + 2;
        let mut limits = StreamableHttpResponseLimits::default();
        limits.max_sse_event_size = max_message_bytes;
        limits.max_json_response_size = max_message_bytes;

        remote.url.query().into_iter().for_each(|query| mask.add(query));
        let mut header = |secret, prefix: &str| {
            let value = format!("{prefix}{}", mask.reveal(secret)?.trim());
            let mut value = HeaderValue::from_str(&value)
                .map_err(|_| "has a credential that no header can hold; look for a line break")?;
            value.set_sensitive(true);
            Ok::<_, String>(value)
        };
        if let Some(token) = &remote.token {
            config.custom_headers.insert(reqwest::header::AUTHORIZATION, header(token, "Bearer ")?);
        }
        for (name, secret) in &remote.headers {
            config.custom_headers.insert(name.clone(), header(secret, "")?);
        }

        // Loading the system's roots reads files.
        let remote = remote.clone();
        match tokio::task::spawn_blocking(move || client_for(&remote)).await {
            Ok(Ok(client)) => {
                Ok(Self { client: Leashed { client, limits, leash: Default::default() }, config })
            }
            Ok(Err(error)) => Err(format!("cannot be reached: {}", causes(&*error))),
            Err(error) => Err(format!("cannot be reached: {error}")),
        }
    }

    pub(super) fn transport(&self) -> StreamableHttpClientTransport<Leashed> {
        StreamableHttpClientTransport::with_client(self.client.clone(), self.config.clone())
    }
}

impl Drop for Dialer {
    fn drop(&mut self) {
        self.client.leash.cancel();
    }
}

fn client_for(remote: &Remote) -> Result<Client, BoxError> {
    // Given here, so that the process-wide default stays the embedder's to choose.
    #[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = match remote.url.scheme() {
        "https" => tls.with_platform_verifier()?,
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let builder = Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        // Credentials go there in the clear, so no resolver is asked where it is.
        .resolve_to_addrs("localhost", &loopback.map(|address| SocketAddr::new(address, 0)))
        .connect_timeout(CONNECT_TIMEOUT)
        // A call on a connection that the server is just closing would be lost.
        .pool_idle_timeout(Duration::from_secs(1))
        .user_agent(concat!("tenure/", env!("CARGO_PKG_VERSION")));
    Ok(if remote.is_loopback() { builder.no_proxy() } else { builder }.build()?)
}

/// What a failed send means, and whether the connection is of no more use.
pub(super) fn judge(error: DynamicTransportError, mask: &Mask) -> (Trouble, bool) {
    use StreamableHttpError as Http;
    let error = match error.error.downcast::<Http<reqwest::Error>>() {
        Ok(error) => *error,
        Err(other) => return (Trouble::Lost(format!("takes no input: {other}")), true),
    };
    let (words, is_final) = match error {
        Http::ResponseBodyTooLarge { max_size } => return (Trouble::TooLarge(max_size), false),
        Http::Client(error) => {
            let is_down = error.is_connect();
            (format!("cannot be reached: {}", causes(&error.without_url())), is_down)
        }
        Http::AuthRequired(_) => ("wants a valid token (HTTP 401)".to_owned(), false),
        Http::InsufficientScope(_) => ("wants a token with more rights (HTTP 403)".into(), false),
        Http::SessionExpired => ("has forgotten the session (HTTP 404)".to_owned(), true),
        Http::HttpStatus(status) => (format!("answered {status}"), false),
        Http::UnexpectedServerResponse(what) if what.starts_with("HTTP 3") => {
            ("redirects, which is not followed; give its final URL".to_owned(), true)
        }
        Http::UnexpectedServerResponse(what) => (format!("answered {what}"), true),
        other => (format!("does not speak streamable HTTP: {}", causes(&other)), true),
    };
    (Trouble::Lost(mask.quote(words)), is_final)
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
