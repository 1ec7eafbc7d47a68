use proptest::prelude::*;
use serde_json::json;
use tenure_exec::{command_resource, parse_command};
use tenure_kernel::{ErrorKind, Rule, Verdict};
use tenure_testkit::Seeded;

use crate::support::*;

#[tokio::test]
async fn a_rule_matches_whole_leading_words() {
    let rules = ["exec.run:git  log", r#"exec.run:echo "a b""#, "deny exec.run:git log -p"];
    let authority = Host::new(&rules).scope.authority();
    let allows =
        |argv: &[&str]| authority.check_resource(&command_resource(argv)).verdict == Verdict::Allow;
    for argv in [&["git", "log"][..], &["git", "log", "-3"], &["echo", "a b", "c"]] {
        assert!(allows(argv), "{argv:?}");
    }
    for argv in [
        &["git"][..],
        &["git", "logs"],
        &["git", "log -3"],
        &["git log"],
        &["./git", "log"],
        &["git", "", "log"],
        &["git", "log", "-p"],
        &["echo", "a", "b"],
        &["echo", "a b' 'c"],
    ] {
        assert!(!allows(argv), "{argv:?}");
    }
}

#[tokio::test]
async fn g08_a_suggested_rule_allows_exactly_the_commands_that_begin_so() {
    let host = Host::new(&["exec.run"]);
    let argv = || prop::collection::vec("[a '\"\\\\#*\n\u{a0}]{0,2}", 1..3);
    Seeded::cases(500).check((argv(), argv(), any::<bool>()), |(named, rest, extend)| {
        let resource = command_resource(&named);
        prop_assert_eq!(&parse_command(resource.as_str()).unwrap(), &named);
        drop(host.scope.set_grant(grant(&[&resource.suggested_rule()])));
        let run = if extend { [named.clone(), rest].concat() } else { rest };
        let verdict = host.scope.authority().check_resource(&command_resource(&run)).verdict;
        prop_assert_eq!(verdict == Verdict::Allow, run.starts_with(&named));
        Ok(())
    });
}

#[tokio::test]
async fn a_rule_that_would_mislead_is_refused_with_the_remedy() {
    let host = Host::new(&[]);
    for (rule, words) in [
        ("exec.run:git *", "drop the `*`"),
        ("exec.run:git 'log", "not closed"),
        ("exec.run:git #1", "quote it"),
    ] {
        let error =
            host.kernel.validate_rule(&Rule::new(Verdict::Allow, rule).unwrap()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    for rule in ["exec.env:CI", "exec.network", "exec.network:cargo fetch", "exec.start:npm"] {
        host.kernel.validate_rule(&Rule::new(Verdict::Allow, rule).unwrap()).unwrap();
    }
}

#[tokio::test]
async fn a_denied_command_does_not_run_and_is_told_its_rule() {
    let host = Host::new(&["exec.run:echo", "fs.*"]);
    for method in ["exec.run", "exec.start"] {
        let error =
            host.scope.call(method, json!({"argv": ["touch", "a marker"]})).await.unwrap_err();
        assert_eq!(error.detail("rule").unwrap(), "exec.run:touch 'a marker'");
    }
    assert!(!host.root.join("a marker").exists());
    assert!(Host::new(&["fs.*"]).scope.capabilities().is_empty());
}

#[tokio::test]
async fn each_variable_needs_a_rule_that_no_wildcard_gives() {
    let set = |name: &str| json!({"argv": ["printenv", name], "env": {name: "set"}});
    let host = Host::new(&["exec.*", "exec.env:GREETING"]);
    assert_eq!(host.run(set("GREETING")).await.unwrap()["stdout"], "set\n");
    let error = host.run(set("LD_PRELOAD")).await.unwrap_err();
    assert_eq!(error.detail("rule").unwrap(), "exec.env:LD_PRELOAD");
    let error = Host::new(&["exec.env"]).run(set("GREETING")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
}

#[tokio::test]
async fn a_guest_cannot_put_its_own_program_under_an_allowed_name() {
    let host = Host::new(&["exec.run:echo", "exec.run:./tool", "exec.env:PATH", "fs.read"]);
    host.set_up(
        "mkdir sub; printf '#!/bin/sh\necho real' >tool; printf '#!/bin/sh\necho fake' >echo
        cp echo sub/tool; chmod +x tool echo sub/tool",
    );
    let echo = host.run(json!({"argv": ["echo", "real"], "env": {"PATH": host.root}})).await;
    assert_eq!(echo.unwrap()["stdout"], "real\n");
    assert_eq!(host.output(&["./tool"]).await, "real\n");
    let error = host.run(json!({"argv": ["./tool"], "cwd": "sub"})).await.unwrap_err();
    assert_eq!(error.detail("rule").unwrap(), "exec.run:./sub/tool");
}
