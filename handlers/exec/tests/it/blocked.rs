//! What a failed command is told of the sandbox's refusals.

use serde_json::{Value, json};

use crate::support::*;

fn about_files(result: &Value) -> Value {
    let all = result["blocked"].as_array().unwrap_or_else(|| panic!("{result}"));
    all.iter().filter(|it| it.get("setting").is_none()).cloned().collect()
}

#[test]
fn a_failed_command_is_told_the_rules_that_would_let_it_succeed() {
    on_each_backend(async || {
        let mut rules = vec!["exec.run".to_owned(), "fs.read:src".to_owned()];
        let host = Host::new(&["exec.run", "fs.read:src"]).files("src/a docs/b out/old");
        let script = "cat docs/b >/dev/null 2>&1; a=$?; echo >out/new && echo >>src/a && exit $a";
        for expected in [&["fs.write:out", "fs.read:docs/b"][..], &["fs.write:src/a"]] {
            let blocked = about_files(&host.sh(script).await);
            let told = blocked.as_array().unwrap().iter().map(|it| it["rule"].as_str().unwrap());
            assert_eq!(Vec::from_iter(told), expected);
            rules.extend(expected.iter().map(|rule| rule.to_string()));
            host.set_grant(&Vec::from_iter(rules.iter().map(String::as_str))).await;
        }
        let result = host.sh(script).await;
        assert_eq!((&result["code"], result.get("blocked")), (&json!(0), None));
    });
}

#[test]
fn a_deny_and_the_network_are_named_for_a_started_command_too() {
    on_each_backend(async || {
        let host = Host::new(&["exec.*", "fs.*", "deny fs.*:**/.env"]).files(".env");
        // A resolver's port stands for the network, and this one is the sandbox's own or none.
        let script = "cat .env; : </dev/udp/127.0.0.1/53; exit 1";
        let id = host.scope.call("exec.start", json!({"argv": ["bash", "-c", script]})).await;
        let id = id.unwrap()["id"].take();
        let mut news = host.read(&id).await.unwrap();
        while news["running"] == true {
            assert_eq!(news.get("blocked"), None);
            news = host.read(&id).await.unwrap();
        }
        let advice = "first try `net.connect:HOST`, which is enough for a program that obeys \
                      https_proxy, such as Node from 22.21 or 24";
        let expected = json!([
            {"action": "read .env", "denied_by": "fs.*:**/.env"},
            {"action": "use the network without the proxy", "rule": "exec.network", "reason": advice},
        ]);
        assert_eq!(about_files(&news), expected);
    });
}

#[test]
fn nothing_is_guessed_and_nothing_outside_the_root_is_told_of() {
    on_each_backend(async || {
        let host =
            Host::new(&["exec.run", "fs.read", "deny fs.*:**/.env"]).files(".env ../outside");
        let script = "echo 'cat: .env: Permission denied' >&2; cat missing ../outside";
        assert_eq!(about_files(&host.sh(script).await), json!([]));
    });
}

#[test]
fn what_only_namespaces_allow_says_so() {
    on_each_backend(async || {
        let host = Host::new(&["exec.run", "fs.*", "deny fs.*:**/.env"]).files(".env");
        for (script, action) in
            [("cp /bin/true built; ./built", "use built"), ("echo >/dev/shm/a", "use /dev/shm")]
        {
            let result = host.sh(script).await;
            let told = json!({"action": action, "setting": "--sandbox namespaces"});
            match has_namespaces() {
                true => assert_eq!(result["code"], 0, "{result}"),
                false => assert!(result["blocked"].as_array().unwrap().contains(&told), "{result}"),
            }
        }
    });
}

#[tokio::test]
async fn a_flood_of_refusals_still_fits_the_reply() {
    let names = Vec::from_iter((0..300).map(|n| format!("{n:0100}"))).join(" ");
    let host = Host::new(&["exec.run"]).files(&names);
    let (call, _) = with_progress(&host.scope, sh(&format!("cat {names}")), 16 << 10);
    let result = call.await.unwrap().into_value().unwrap();
    assert!((1..300).contains(&result["blocked"].as_array().unwrap().len()));
}

#[test]
fn no_rule_is_suggested_for_a_file_of_the_hosts() {
    on_each_backend(async || {
        let host = Host::new(&["exec.run", "fs.read", "fs.write:src/**"]).files("log src/a");
        let root = tenure_fs::Root::open(&host.root).unwrap().protect(host.root.join("log"));
        let scope = host.scope.open(tenure_kernel::ScopeSpec::new().data(root.unwrap())).unwrap();
        let result = scope.call("exec.run", json!({"argv": ["sh", "-c", "echo >>log"]})).await;
        // It names the first right that is withheld, and reading comes before writing.
        let expected =
            json!([{"action": "read log", "reason": "it is one of the host's own files"}]);
        assert_eq!(about_files(&result.unwrap()), expected);
    });
}
