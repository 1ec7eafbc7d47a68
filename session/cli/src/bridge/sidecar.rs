//! What serving over HTTP takes: an address, and a token that whoever starts the client chose.

use std::env;
use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};

use tenure_http::{Limits, Listener, Token};

use crate::{Failure, terminal};

/// Parses `127.0.0.1:8080`, `[::1]:8080`, `localhost:8080` or `8080`. No name is looked up.
pub(crate) fn loopback_address(text: &str) -> Result<SocketAddr, String> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    let address = address.ok().filter(|it: &SocketAddr| it.ip().is_loopback());
    address.ok_or_else(|| "give a loopback address and a port, such as 127.0.0.1:8080".to_owned())
}

/// The token in the variable `name`.
pub(crate) fn token(name: &OsStr) -> Result<Token, Failure> {
    // The name is left out, since it may be the token itself, given by mistake.
    let wrong = |problem: String| {
        let remedy = "set it to the output of `openssl rand -hex 32`";
        Failure::usage(format!("the variable that --token-env names {problem}; {remedy}"))
    };
    let value = env::var_os(name).ok_or_else(|| wrong("is not set".to_owned()))?;
    value.to_string_lossy().parse().map_err(|error| wrong(format!("will not do: {error}")))
}

/// Listens, and says where.
pub(crate) async fn listen(address: SocketAddr, limits: Limits) -> Result<Listener, Failure> {
    let listener = Listener::bind(address, limits).await;
    let listener =
        listener.map_err(|error| Failure::own(format!("cannot listen on {address}: {error}")))?;
    terminal::say(format!("listening on http://{}", listener.address()));
    Ok(listener)
}
