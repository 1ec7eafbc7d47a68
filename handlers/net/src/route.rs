//! From a host that the rules allow to the addresses that may be connected to.
//!
//! The name is resolved only once it is allowed, since a query can carry data too. It is resolved
//! once, and what is judged here is what is connected to, so a second answer changes nothing.

use std::net::SocketAddr;
use std::time::Duration;

use http::Uri;
use http::uri::Scheme;
use hyper_util::client::proxy::matcher::Intercept;
use tenure_kernel::{Authority, Context, Error, Resource, Verdict};
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::address::is_private;
use crate::destination::{Destination, Host};
use crate::network::{Network, unreachable};
use crate::rules::{LOOPBACK, connection, restrictions_on};

/// Behind a proxy, the host's own resolver may never answer for a name outside.
const LOOKUP_TIMEOUT_BEHIND_PROXY: Duration = Duration::from_secs(2);

pub(crate) enum Route {
    Direct(Vec<SocketAddr>),
    /// Through the host's own proxy.
    Proxy(Box<Intercept>),
}

/// `by_exact_host` is the request's own resource, as one that only a rule for its exact host opens.
/// `scheme` picks the proxy variable.
pub(crate) async fn choose(
    network: &Network,
    cx: &Context,
    to: &Destination,
    scheme: Scheme,
    by_exact_host: Resource,
) -> Result<Route, Error> {
    let uri = Uri::builder().scheme(scheme).authority(to.to_string()).path_and_query("/").build();
    let proxy = uri.ok().and_then(|uri| network.proxies.intercept(&uri));
    let patience =
        proxy.as_ref().map_or(network.settings.connect_timeout, |_| LOOKUP_TIMEOUT_BEHIND_PROXY);
    let addresses = match (resolve(to, patience).await, proxy.as_ref()) {
        (Err(_), Some(proxy)) => return Ok(Route::Proxy(proxy.clone().into())),
        (addresses, _) => addresses?,
    };
    let proxy = proxy.filter(|_| !addresses.iter().all(|it| it.ip().to_canonical().is_loopback()));

    let (guard, authority) = (Guard { by_name: connection(to), by_exact_host }, cx.authority());
    let (open, closed): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| guard.opens(&authority, *address));
    // A proxy picks among the addresses by itself, so each of them must be allowed.
    if let Some(proxy) = proxy.as_ref().filter(|_| !closed.is_empty()) {
        for address in closed {
            guard.authorize(cx, to, address).await?;
        }
        return Ok(Route::Proxy(proxy.clone().into()));
    }
    // With none open, one is put to the rules: if possible, one that they could allow.
    let is_denied =
        |it: &SocketAddr| authority.check_resource(&resource_of(*it)).verdict == Verdict::Deny;
    if open.is_empty()
        && let Some(address) = closed.into_iter().min_by_key(is_denied)
    {
        guard.authorize(cx, to, address).await?;
        return Ok(Route::Direct(vec![address]));
    }
    let held = open.clone();
    cx.rely_on(move |authority| held.iter().all(|it| guard.opens(authority, *it)))?;
    Ok(proxy.map_or(Route::Direct(open), |proxy| Route::Proxy(proxy.into())))
}

/// Gives at least one address.
pub(crate) async fn resolve(to: &Destination, limit: Duration) -> Result<Vec<SocketAddr>, Error> {
    let name = match &to.host {
        Host::Address(ip) => return Ok(vec![(*ip, to.port).into()]),
        host if host.is_localhost() => return Ok(LOOPBACK.map(|ip| (ip, to.port).into()).into()),
        Host::Name(name) => name.as_str(),
    };
    let found =
        timeout(limit, lookup_host((name, to.port))).await.unwrap_or_else(|it| Err(it.into()));
    let addresses: Vec<_> = found.map_err(|error| unreachable(name, &error))?.collect();
    match addresses.is_empty() {
        true => Err(Error::failed("unreachable", format!("{name} has no address"))),
        false => Ok(addresses),
    }
}

fn resource_of(address: SocketAddr) -> Resource {
    connection(&address.into())
}

struct Guard {
    by_name: Resource,
    by_exact_host: Resource,
}

impl Guard {
    /// Whether the rule that allowed the host is enough for `address`.
    fn opens(&self, authority: &Authority, address: SocketAddr) -> bool {
        let is_named = || authority.check_resource(&self.by_exact_host).verdict != Verdict::Deny;
        !self.is_restricted(authority, address) && (!is_private(address.ip()) || is_named())
    }

    /// A rule that covers the name as well has had its say already.
    fn is_restricted(&self, authority: &Authority, address: SocketAddr) -> bool {
        restrictions_on(authority, &resource_of(address)).any(|rule| !rule.covers(&self.by_name))
    }

    /// Takes `address` through the grants and gates as a resource of its own.
    async fn authorize(
        &self,
        cx: &Context,
        to: &Destination,
        address: SocketAddr,
    ) -> Result<(), Error> {
        let (authority, resource) = (cx.authority(), resource_of(address));
        if self.is_restricted(&authority, address)
            || authority.check_resource(&resource).verdict != Verdict::Deny
        {
            return cx.authorize(resource).await;
        }
        // The caller is told of the rule for the name, and so learns no address of the network.
        let rule = self.by_exact_host.suggested_rule();
        cx.authorize(self.by_exact_host.clone()).await.map_err(|_| {
            let message = format!(
                "{} is denied: it has a loopback, private or link-local address, which no wildcard \
                 opens; the rule `{rule}` would",
                to.host
            );
            Error::denied(message).with("rule", rule).with("private", true)
        })
    }
}
