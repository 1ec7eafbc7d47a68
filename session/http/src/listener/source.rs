//! Where a request came from.

use std::net::IpAddr;

use http::header::{HOST, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};

use super::Refusal;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// Turns away what came from another machine, or from a browser on a page's behalf.
pub(crate) fn check(peer: IpAddr, head: &Parts) -> Result<(), Refusal> {
    let forbidden = |code, message| Err(Refusal::new(StatusCode::FORBIDDEN, code, message));
    if !peer.to_canonical().is_loopback() {
        return forbidden("forbidden_peer", "only programs on this machine are served");
    }
    // A page that has rebound its own name to this address still sends that name.
    let host = only(&head.headers, &HOST).filter(|host| is_loopback(host));
    let target_is_local = head.uri.authority().is_none_or(|it| is_loopback(it.as_str()));
    let (Some(host), true) = (host, target_is_local) else {
        let message = "the Host header must name localhost or a loopback address";
        return forbidden("forbidden_host", message);
    };
    // No page is served here, so none has our own origin; some other clients send it anyway.
    let is_own = |origin: &str| origin.strip_prefix("http://") == Some(host);
    let is_foreign =
        head.headers.contains_key(ORIGIN) && !only(&head.headers, &ORIGIN).is_some_and(is_own);
    if is_foreign || head.headers.contains_key(FETCH_SITE) {
        return forbidden("forbidden_origin", "requests from web pages are not served");
    }
    Ok(())
}

/// Whether `authority` is `localhost` or a loopback address, with or without a port.
fn is_loopback(authority: &str) -> bool {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() && !port.starts_with('+') => host,
        _ => authority,
    };
    let address = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse().map(IpAddr::V6),
        None => host.parse().map(IpAddr::V4),
    };
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|it| it.to_canonical().is_loopback())
}

/// The header's value, if it has exactly one.
pub(crate) fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

/// No socket on loopback can have another machine for its peer, so the check is called directly.
#[cfg(test)]
#[test]
fn g10_only_a_peer_on_loopback_is_served_whatever_its_headers_claim() -> Result<(), http::Error> {
    let request = http::Request::builder().header(HOST, "localhost");
    let (head, ()) = request.header("x-forwarded-for", "127.0.0.1").body(())?.into_parts();
    let code = |peer: &str| peer.parse().map(|it| check(it, &head).err().map(|it| it.code()));
    for peer in ["127.0.0.1", "127.8.9.1", "::1", "::ffff:127.0.0.1"] {
        assert_eq!(code(peer), Ok(None), "{peer}");
    }
    for peer in ["192.0.2.1", "0.0.0.0", "::", "2001:db8::1", "::ffff:192.0.2.1", "::127.0.0.1"] {
        assert_eq!(code(peer), Ok(Some("forbidden_peer")), "{peer}");
    }
    Ok(())
}
