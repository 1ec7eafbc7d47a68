//! Hosts and ports, in the one form in which rules see them.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use crate::address::is_private;

const MAX_NAME_BYTES: usize = 253;

/// A name is lower-case ASCII with no final dot. An IPv4 address is never spelled as an IPv6 one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub(crate) fn localhost() -> Self {
        Self::Name("localhost".to_owned())
    }

    /// Such a name means this machine, whatever a resolver would say.
    pub(crate) fn is_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name.rsplit('.').next() == Some("localhost"))
    }

    /// Whether it is known to be private without asking a resolver.
    pub(crate) fn is_private(&self) -> bool {
        self.is_localhost() || matches!(self, Self::Address(ip) if is_private(*ip))
    }
}

impl FromStr for Host {
    type Err = &'static str;

    /// Reads it as a browser would, so `0x7f.1` is 127.0.0.1 and `BÜCHER.example.` has its Punycode.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const INVALID: &str = "the host is not a name or an address, such as example.com or [::1]";
        // Mapping a name takes more than linear time.
        if text.len() > 4 * MAX_NAME_BYTES {
            return Err(INVALID);
        }
        let name = match url::Host::parse(text).map_err(|_| INVALID)? {
            url::Host::Ipv4(ip) => return Ok(Self::Address(ip.into())),
            url::Host::Ipv6(ip) => return Ok(Self::Address(ip.to_canonical())),
            url::Host::Domain(name) => name,
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let is_valid = name.len() <= MAX_NAME_BYTES && name.split('.').all(is_label);
        is_valid.then(|| Self::Name(name.to_owned())).ok_or(INVALID)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(ip)) => write!(f, "{ip}"),
            Self::Address(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

/// Where a connection goes. It displays as `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

impl Destination {
    /// Reads `HOST:PORT`, or `HOST` if there is a default port.
    pub(crate) fn parse(text: &str, default_port: Option<u16>) -> Result<Self, &'static str> {
        let (host, port) = split_port(text);
        let port = port.map(parse_port).transpose()?.or(default_port);
        Ok(Self { host: host.parse()?, port: port.ok_or("the port is missing")? })
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The text before and after the colon that comes last, unless that is inside brackets.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(crate) fn parse_port(text: &str) -> Result<u16, &'static str> {
    let port = text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+'));
    port.ok_or("a port is a number from 1 to 65535")
}
