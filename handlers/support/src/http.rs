//! The HTTP client that carries a credential to one host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url, redirect};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tenure_kernel::BoxError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether a credential may be sent to `url`: it is https, or http to loopback.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A client for `url` that follows no redirect, and uses no proxy for loopback. For https this
/// blocks, to read the system's root certificates.
pub fn client_for(
    url: &Url,
    adjust: fn(ClientBuilder) -> ClientBuilder,
) -> Result<Client, BoxError> {
    // The provider is given here, so that the process-wide default stays the embedder's to choose.
    #[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = match url.scheme() {
        "https" => tls.with_platform_verifier()?,
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let builder = Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .redirect(redirect::Policy::none())
        // Credentials go to `localhost` in the clear, so no resolver is asked where it is.
        .resolve_to_addrs("localhost", &loopback.map(|address| SocketAddr::new(address, 0)))
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("tenure/", env!("CARGO_PKG_VERSION")));
    Ok(adjust(if is_loopback(url) { builder.no_proxy() } else { builder }).build()?)
}
