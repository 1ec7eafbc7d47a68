//! The HTTP listener's checks of `Host`, `Origin` and the token.

#![no_main]
#![allow(dead_code, reason = "the included files have more than is fuzzed")]

#[path = "../../../../session/http/src/listener/admit.rs"]
mod admit;
#[path = "../../../../session/http/src/listener/refusal.rs"]
mod refusal;
#[path = "../../../../session/http/src/listener/source.rs"]
mod source;
#[path = "../../../../session/http/src/token.rs"]
mod token;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use http::request::Parts;
use http::{HeaderValue, Request};
use regex::Regex;
use tenure::{Kernel, Scope};

use refusal::Refusal;
use token::Token;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

struct Limits {
    max_body_bytes: usize,
    body_timeout: std::time::Duration,
}

/// Stands in for a table with one job.
struct Jobs(Token, Scope);

impl Jobs {
    fn find(&self, offered: &[u8]) -> Option<Scope> {
        self.0.is(offered).then(|| self.1.clone())
    }
}

// The first line is the request's target, and the others are its headers.
libfuzzer_sys::fuzz_target!(|input: &str| {
    if let Ok(token) = input.parse::<Token>() {
        assert!(HeaderValue::from_str(token.expose()).is_ok() && token.expose().len() >= 32);
    }
    let mut lines = input.split('\n');
    let request = Request::builder().uri(lines.next().unwrap_or_default());
    let headers = lines.filter_map(|line| line.split_once(": "));
    let request = headers.fold(request, |request, (name, value)| request.header(name, value));
    let Ok((head, ())) = request.body(()).map(Request::into_parts) else { return };
    check_source(&head);
    check_token(head);
});

fn values(head: &Parts, name: &str) -> Vec<String> {
    let values = head.headers.get_all(name).into_iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect()
}

fn is_local(authority: &str) -> bool {
    static LOCAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)^(?:localhost|127(?:\.\d{1,3}){3}|\[([\da-f:.]+)\])(?::\d+)?$").unwrap()
    });
    let is_loopback = |it: Ipv6Addr| it.to_canonical().is_loopback();
    LOCAL.captures(authority).is_some_and(|found| {
        found.get(1).is_none_or(|address| address.as_str().parse().is_ok_and(is_loopback))
    })
}

fn check_source(head: &Parts) {
    assert!(source::check(Ipv4Addr::UNSPECIFIED.into(), head).is_err());
    if source::check(Ipv4Addr::LOCALHOST.into(), head).is_ok() {
        let [host] = &values(head, "host")[..] else { panic!("it has no one host") };
        assert!(is_local(host), "{host:?}");
        assert!(head.uri.authority().is_none_or(|target| is_local(target.as_str())));
        assert!(values(head, "origin").iter().all(|origin| *origin == format!("http://{host}")));
        assert!(values(head, "sec-fetch-site").is_empty());
    }
}

fn check_token(mut head: Parts) {
    static JOBS: LazyLock<Jobs> = LazyLock::new(|| {
        Jobs(TOKEN.parse().unwrap(), Kernel::builder().build().unwrap().root().unwrap())
    });
    let is_bearer = |value: &str| {
        let scheme = value.strip_suffix(TOKEN).filter(|scheme| scheme.get(6..7) == Some(" "));
        scheme.is_some_and(|scheme| scheme.trim_end().eq_ignore_ascii_case("bearer"))
            && value.is_ascii()
    };
    let has_token = matches!(&values(&head, "authorization")[..], [value] if is_bearer(value))
        || values(&head, "x-api-key") == [TOKEN];
    assert_eq!(admit::authenticate(&JOBS, &mut head.headers).is_ok(), has_token);
    assert!(values(&head, "authorization").is_empty() && values(&head, "x-api-key").is_empty());
}
