//! The HTTP client that carries a credential to one host.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Url, redirect};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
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
    let tls = if url.scheme() == "https" { tls_with_roots()? } else { tls_without_roots()? };
    Ok(adjust(if is_loopback(url) { builder(tls).no_proxy() } else { builder(tls) }).build()?)
}

/// The start of a client that follows no redirect.
pub fn builder(tls: ClientConfig) -> ClientBuilder {
    let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(redirect::Policy::none())
        // Credentials go to `localhost` in the clear, so no resolver is asked where it is.
        .resolve_to_addrs("localhost", &loopback.map(|address| SocketAddr::new(address, 0)))
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("tenure/", env!("CARGO_PKG_VERSION")))
}

/// TLS that trusts the system's root certificates. This blocks, to read them.
pub fn tls_with_roots() -> Result<ClientConfig, BoxError> {
    Ok(tls()?.with_platform_verifier()?.with_no_client_auth())
}

/// For a client that speaks only plain HTTP, which needs no certificates to be installed.
pub fn tls_without_roots() -> Result<ClientConfig, BoxError> {
    Ok(tls()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth())
}

fn tls() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    // The provider is given here, so that the process-wide default stays the embedder's to choose.
    #[allow(deprecated, reason = "only for its lack of post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()
}
