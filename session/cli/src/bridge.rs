//! The flags by which `run`, `serve` and `mcp` serve over HTTP.

use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tenure::ScopeSpec;
use tenure_config::Config;
use tenure_http::{Jobs, Listener, Routes, Token};
use tenure_mcp::Endpoint;

use crate::{Failure, host, terminal};

/// Parses `127.0.0.1:8080`, `[::1]:8080`, `localhost:8080` or `8080`. No name is looked up.
pub(crate) fn loopback_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    let address = address.ok().filter(|it: &SocketAddr| it.ip().is_loopback());
    address.ok_or_else(|| "give a loopback address and a port, such as 127.0.0.1:8080".to_owned())
}

/// Has each bridge serve the granted capabilities at `/mcp` too.
pub(crate) fn offer_mcp(config: &mut Config) {
    let mut settings = tenure_mcp::Settings::default();
    // The client is the guest, which must not answer its own approvals.
    (settings.elicit, settings.limits) = (false, config.door_limits.clone());
    config.adjust_bridge =
        Arc::new(move |bridge| bridge.mount(Endpoint::PATH, Endpoint::new(settings.clone())));
}

/// The token in the variable `name`.
fn token(name: &str) -> Result<Token, Failure> {
    // The name is left out, since it may be the token itself, given by mistake.
    let wrong = |problem: String| {
        let remedy = "set it to the output of `openssl rand -hex 32`";
        Failure::usage(format!("the variable that --token-env names {problem}; {remedy}"))
    };
    let value = env::var_os(name).ok_or_else(|| wrong("is not set".to_owned()))?;
    value.to_string_lossy().parse().map_err(|error| wrong(format!("will not do: {error}")))
}

/// Serves `routes` to whoever has the token in `token_env`. That is one job, which lasts until it
/// is revoked.
pub(crate) async fn serve(
    mut config: Config,
    (address, token_env): (SocketAddr, String),
    routes: impl Routes,
) -> Result<u8, Failure> {
    let (token, limits) = (token(&token_env)?, config.bridge.listener.clone());
    config.assets = config.assets.secret_variable(token_env);
    config.withhold_provider_keys();
    host::run(config, async |session| {
        let jobs = Jobs::new();
        let job = jobs.start_with(token, &session.scope()?, ScopeSpec::new())?;
        let ended = job.scope().cancellation_token().cancelled_owned();
        let unusable = |error| Failure::own(format!("cannot listen on {address}: {error}"));
        let listener = Listener::bind(address, limits).await.map_err(unusable)?;
        terminal::say(format!("listening on http://{}", listener.address()));
        listener.serve(jobs, routes, ended).await;
        Ok(0)
    })
    .await
}
