//! What rules match.

use proptest::prelude::*;
use tenure_kernel::{Kernel, Rule, Verdict};
use tenure_testkit::Seeded;

use crate::support::Host;

/// Each case is a resource, which is allowed unless it starts with `!`.
async fn check(rules: &[&str], method: &str, cases: &[&str]) {
    let host = Host::new(rules);
    for case in cases {
        let answer = host.scope.dry_run(method, Some(case.trim_start_matches('!'))).await.unwrap();
        assert_eq!(
            answer.decision.verdict == Verdict::Deny,
            case.starts_with('!'),
            "{rules:?} {case}"
        );
    }
}

#[tokio::test]
async fn hosts_are_compared_in_one_form() {
    for (rule, cases) in [
        (
            "pypi.org",
            "pypi.org:443 https://pypi.org/simple !http://pypi.org:81/ PyPI.org.:80 ｐｙｐｉ。org !pypi.org:22 !a.pypi.org !xpypi.org !pypi.org.test",
        ),
        (
            "*.Example.com.:8443",
            "a.example.com:8443 a.b.example.com:8443 !example.com:8443 !a.example.com !aexample.com:8443",
        ),
        ("bücher.test:*", "xn--bcher-kva.test:1 BÜCHER.test !bucher.test"),
        ("*", "a.test 192.0.2.1:80 !a.test:22 !10.0.0.1 !localhost !a.localhost ![::1]"),
        (
            "127.0.0.1:5432",
            "127.1:5432 2130706433:5432 [::ffff:127.0.0.1]:5432 ![::1]:5432 !127.0.0.2:5432",
        ),
        (
            "localhost:5432",
            "localhost:5432 127.0.0.1:5432 [::1]:5432 !127.0.0.2:5432 !localhost:5433",
        ),
        ("[FD00::0:1]", "[fd00::1]:443 ![fd00::1]:22"),
        ("*.localhost", "!a.localhost"),
    ] {
        check(&[&format!("net.connect:{rule}")], "net.connect", &Vec::from_iter(cases.split(' ')))
            .await;
    }
}

#[tokio::test]
async fn g10_a_restriction_binds_more_than_an_allow_would_open() {
    let denied = ["a.test:22", "!bad.test:22", "!BAD.test.:443", "!169.254.0.1:80"];
    check(&["net.connect", "deny net.connect:bad.test"], "net.connect", &denied).await;
    check(&["ask net.connect:a.test"], "net.connect", &["a.test:443", "!a.test:22"]).await;
    check(&["ask net.connect"], "net.connect", &["a.test:22", "!10.0.0.1:80", "!localhost:80"])
        .await;

    let rules = ["net.fetch", "deny net.fetch:https://a.test/admin/", "deny net.connect:bad.test"];
    let cases = "https://a.test/administer !https://a.test/admin !http://a.test:8080/admin/x \
        !https://A.test./x/../%61DMIN;x/y !https://a.test//admin !https://a.test/admin%2fx !https://bad.test:1/";
    check(&rules, "net.fetch", &Vec::from_iter(cases.split_whitespace())).await;
    check(&["net.fetch", "deny net.connect"], "net.fetch", &["https://a.test/"]).await;
}

#[tokio::test]
async fn a_url_rule_covers_what_is_beneath_it() {
    let cases = [
        "https://api.test/v1",
        "DELETE https://API.test:443/v1/a?b#c",
        "!https://api.test/v10",
        "!https://api.test/v1/../v2",
        "!https://api.test/v1/%2e%2e/v2",
        "!https://api.test/V1/",
        "!http://api.test/v1/",
        "!https://api.test:8443/v1/",
        "!https://api.test.evil.test/v1/",
        "https://a.docs.test/x",
        "!POST https://a.docs.test/x",
    ];
    check(
        &["net.fetch:https://api.test/v1/", "net.fetch:get https://*.docs.test"],
        "net.fetch",
        &cases,
    )
    .await;
    check(
        &["net.fetch", "net.connect:localhost"],
        "net.fetch",
        &["!http://localhost/", "!http://10.0.0.1/"],
    )
    .await;
}

#[test]
fn g10_a_rule_that_cannot_match_says_what_to_write() {
    let kernel = Kernel::builder().handlers(tenure_net::handlers()).build().unwrap();
    for (rule, words) in [
        ("net.connect:https://pypi.org", "not a URL"),
        ("net.connect:10.0.0.0/8", "range of addresses"),
        ("net.connect:3000", "net.connect:localhost:3000"),
        ("net.connect:a*.test", "can only stand first"),
        ("net.connect:*.0.0.1", "give an address whole"),
        ("net.connect:::1", "[::1]"),
        ("net.connect:a.test:https", "1 to 65535"),
        ("net.listen:localhost:3000", "1 to 65535"),
        ("net.fetch:api.test", "give a URL"),
        ("net.fetch:https://api.test/*", "drop any `*`"),
        ("net.fetch:https://api.test/?a=b", "query"),
        ("net.fetch:https://me@api.test/", "not a name"),
    ] {
        let error = kernel.validate_rule(&Rule::new(Verdict::Deny, rule).unwrap()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn the_rule_that_a_denial_names_allows_the_request() {
    let hosts =
        "([a-cA-Cü]{1,3}\\.){1,2}test\\.?|localhost|10\\.0\\.0\\.[0-9]|\\[::(ffff:)?[1-9]:1\\]";
    let strategy = (
        hosts,
        prop_oneof![Just(80), Just(443), 1..=u16::MAX],
        "(/[a-z*% ;é]{0,3}){0,3}(\\?[a*/]{0,3})?",
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    Seeded::cases(128).check(strategy, |(host, port, path)| {
        for (method, resource) in [
            ("net.connect", format!("{host}:{port}")),
            ("net.fetch", format!("PUT https://{host}:{port}{path}")),
        ] {
            runtime.block_on(async {
                let denied = Host::new(&[]).scope.dry_run(method, Some(&resource)).await.unwrap();
                check(&[&denied.resources[0].0.suggested_rule()], method, &[&resource]).await;
            });
        }
        Ok(())
    });
}
