//! From a caller's params to a request, and from one request to the next in a chain of redirects.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use tenure_kernel::{Authority, Error, ErrorKind, Resource};
use tenure_support::secrets::is_secret_name;

use super::target::Target;
use crate::rules::{connection, restrictions_on};

const MAX_HEADERS: usize = 100;
const MAX_HEADER_BYTES: usize = 64 << 10;

/// With these a request could reach another host, path or method than the one that was judged.
const RESERVED_HEADERS: &str = "connection content-length host keep-alive te trailer \
    transfer-encoding upgrade x-forwarded-host x-http-method x-http-method-override \
    x-method-override x-original-url x-rewrite-url";

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    /// An http or https URL.
    pub(super) url: String,
    /// Default: GET, or POST if there is a body.
    pub(super) method: Option<String>,
    /// Headers to send.
    pub(super) headers: Option<BTreeMap<String, String>>,
    /// The body, as text.
    pub(super) text: Option<String>,
    /// The body, as Base64.
    pub(super) base64: Option<String>,
}

pub(super) struct Request {
    pub(super) method: Method,
    pub(super) target: Target,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Bytes>,
}

impl Request {
    pub(super) fn new(params: Params, max_body_bytes: usize) -> Result<Self, Error> {
        let target =
            Target::parse(&params.url, None).map_err(|it| Error::invalid_params("url", it))?;
        let body = match (params.text, params.base64) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid_params("base64", "give it or `text`, not both"));
            }
            (None, Some(encoded)) => Some(
                BASE64_STANDARD
                    .decode(encoded)
                    .map_err(|it| Error::invalid_params("base64", it))?,
            ),
            (text, None) => text.map(String::into_bytes),
        };
        if body.as_ref().is_some_and(|body| body.len() > max_body_bytes) {
            let message = format!("the body is over [net] max_body_bytes, {max_body_bytes}");
            return Err(Error::new(ErrorKind::TooLarge, message).with("limit", max_body_bytes));
        }
        let method = match params.method {
            Some(name) => parse_method(&name)?,
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        let headers = parse_headers(params.headers.unwrap_or_default())?;
        Ok(Self { method, target, headers, body: body.map(Bytes::from) })
    }

    /// A rule that keeps connections from a host keeps requests from it too.
    pub(super) fn resources(&self, authority: &Authority) -> Vec<Resource> {
        let host = Some(connection(&self.target.to));
        let host = host.filter(|host| restrictions_on(authority, host).next().is_some());
        [self.target.resource(&self.method)].into_iter().chain(host).collect()
    }

    /// Turns it into the request that a browser would make next.
    pub(super) fn redirect(&mut self, status: StatusCode, target: Target) {
        let becomes_get = match status {
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            _ => false,
        };
        if becomes_get {
            (self.method, self.body) = (Method::GET, None);
        }
        let leaves_origin = target.url.origin() != self.target.url.origin();
        let is_dropped = |name: &&HeaderName| {
            let is_secret = [header::AUTHORIZATION, header::COOKIE].contains(name)
                || is_secret_name(name.as_str());
            leaves_origin && is_secret || becomes_get && name.as_str().starts_with("content-")
        };
        let dropped: Vec<_> = self.headers.keys().filter(is_dropped).cloned().collect();
        dropped.iter().for_each(|name| drop(self.headers.remove(name)));
        self.target = target;
    }
}

/// Some servers read `_` in a header's name as `-`.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    let name = name.as_str().replace('_', "-");
    name.starts_with("proxy-")
        || RESERVED_HEADERS.split_whitespace().any(|reserved| reserved == name)
}

/// `CONNECT` would open a tunnel, and the other two would echo a credential.
fn parse_method(name: &str) -> Result<Method, Error> {
    let method = Some(name.to_ascii_uppercase())
        .filter(|it| it.len() <= 32 && !matches!(it.as_str(), "CONNECT" | "TRACE" | "TRACK"));
    let problem = "it must be a method such as GET or POST, and not CONNECT or TRACE";
    method.and_then(|it| it.parse().ok()).ok_or_else(|| Error::invalid_params("method", problem))
}

fn parse_headers(headers: BTreeMap<String, String>) -> Result<HeaderMap, Error> {
    let bytes: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
    if headers.len() > MAX_HEADERS || bytes > MAX_HEADER_BYTES {
        return Err(Error::invalid_params("headers", "there may be at most 100, of 64 KiB in all"));
    }
    let parse = |(name, value): (String, String)| {
        let invalid = |problem| Error::invalid_params(&format!("headers.{name}"), problem);
        match (HeaderName::try_from(&name), HeaderValue::try_from(value)) {
            (Ok(name), _) if is_reserved(&name) => Err(invalid("only the host sets this header")),
            (Ok(name), Ok(value)) => Ok((name, value)),
            (Err(_), _) => Err(invalid("this is not the name of a header")),
            (_, Err(_)) => {
                Err(invalid("a header cannot hold a line break or another control character"))
            }
        }
    };
    headers.into_iter().map(parse).collect()
}
