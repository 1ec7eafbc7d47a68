//! Fuzz checks of the listener's tests of `Host`, `Origin` and the token.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use http::request::Parts;
use http::{HeaderValue, Request};
use tenure::{Kernel, ScopeSpec};
use tenure_support::fuzz::Regex;

use crate::listener::{admit, source};
use crate::{Job, Jobs, Token};

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

/// The first line is the request's target, and the others are its headers.
pub fn check(input: &str) {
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
}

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
    static HOST: LazyLock<(Jobs, Job, Kernel)> = LazyLock::new(|| {
        let (jobs, kernel) = (Jobs::new(), Kernel::builder().build().unwrap());
        let job =
            jobs.start_with(TOKEN.parse().unwrap(), &kernel.root().unwrap(), ScopeSpec::new());
        (jobs, job.unwrap(), kernel)
    });
    let is_bearer = |value: &str| {
        let scheme = value.strip_suffix(TOKEN).filter(|scheme| scheme.get(6..7) == Some(" "));
        scheme.is_some_and(|scheme| scheme.trim_end().eq_ignore_ascii_case("bearer"))
            && value.is_ascii()
    };
    let has_token = matches!(&values(&head, "authorization")[..], [value] if is_bearer(value))
        || values(&head, "x-api-key") == [TOKEN];
    assert_eq!(admit::authenticate(&HOST.0, &mut head.headers).is_ok(), has_token);
    assert!(values(&head, "authorization").is_empty() && values(&head, "x-api-key").is_empty());
}
