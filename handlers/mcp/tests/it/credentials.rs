//! What a server gets of the host's, and what callers do not.

use crate::support::*;

const KEY: &str = "sk-\"0123456789\"";

#[tokio::test]
async fn g14_a_program_gets_only_plain_variables_and_its_own_and_cannot_repeat_a_secret() {
    let puppet =
        Puppet::new(json!({"tools": [{"name": "t", "description": KEY, "inputSchema": {}}]}));
    let program = puppet.program().env("MODE", "quite loud").secret("KEY", Secret::new(KEY));
    let program = program.secret("HOSTS", Secret::from_env("CARGO_MANIFEST_DIR"));
    assert!(!format!("{:?}", Settings::new(program.clone())).contains("0123456789"));
    let host = Host::new(program);

    let result = host.act(json!({"environment": true})).await.unwrap();
    let seen = result["structuredContent"].as_object().unwrap();
    let own = ["MODE", "KEY", "HOSTS", "cwd"].map(|name| &seen[name]);
    assert_eq!(own, ["quite loud", "[hidden]", "[hidden]", "/"]);
    assert!(seen.contains_key("PATH") && !seen.keys().any(|name| name.starts_with("CARGO")));
    assert_eq!(host.root().capabilities()[1].description(), "[hidden]");

    let (call, mut progress) = host.start("act", json!({"steps": 1, "say": KEY}));
    assert_eq!(progress.recv().await.unwrap().value["message"], "[hidden]");
    call.await.unwrap();
    let as_json = json!({"key": KEY}).to_string();
    assert_eq!(
        host.act(json!({"result": text(&as_json)})).await,
        Ok(text(r#"{"key":"[hidden]"}"#))
    );
    let refused = host.act(json!({"error": {"code": 1, "message": KEY}})).await;
    assert_failed(refused, "server_error", ": [hidden]");

    // The first lies across the start of what is kept.
    let stderr = format!("{{KEY}}{}{{KEY}}", ".".repeat(2048 - KEY.len() - 8));
    let crashed = host.act(json!({"stderr": stderr, "exit": 1})).await;
    let error = assert_failed(crashed, "server_failed", "...[hidden]");
    assert!(!error.message().contains("789"), "{error}");
}

#[tokio::test]
async fn g10_a_variable_that_is_not_set_is_named_and_nothing_starts() {
    let puppet = Puppet::new(json!({}));
    let host = Host::new(puppet.program().secret("KEY", Secret::from_env("TENURE_TEST_UNSET")));
    assert_failed(host.act(json!({})).await, "server_failed", "variable TENURE_TEST_UNSET");
    assert!(puppet.log().is_empty());
}

#[tokio::test]
async fn g14_tokens_go_to_the_server_and_to_no_caller() {
    let puppet = Puppet::new(json!({"token": "right-token"}));
    let with = |token| puppet.at("/mcp?key=in-the-query").bearer(Secret::new(token));
    let host = Host::new(with("right-token\n").header("X-Api-Key", Secret::new(KEY)).unwrap());
    assert_eq!(host.act(json!({"result": text("right-token")})).await, Ok(text("[hidden]")));
    assert!(puppet.noted("key").iter().all(|key| key == KEY));
    assert!(!format!("{:?}", with("right-token")).contains("query"));

    let wrong = Host::new(with("wrong-token")).act(json!({})).await;
    let error = assert_failed(wrong, "server_failed", "401");
    assert!(!format!("{error:?}").contains("wrong-token"), "{error}");
    let broken = Host::new(with("two\nlines")).act(json!({})).await;
    assert_failed(broken, "server_failed", "line break");
}

#[test]
fn a_url_is_https_or_loopback_and_holds_no_credentials() {
    let good =
        ["https://example.com/mcp?a=b", "http://localhost:1", "http://[::1]", "http://127.0.0.2"];
    for url in good {
        assert!(Remote::new(url).is_ok(), "{url}");
    }
    for (url, complaint) in [
        ("http://example.com", "must be https"),
        ("http://localhost.example.com", "must be https"),
        ("http://127.0.0.1.example.com", "must be https"),
        ("ws://localhost", "must be https"),
        ("https://me:hunter2@example.com", "no user or password"),
        ("http://localhost@example.com", "no user or password"),
        ("example.com/hunter2", "not valid"),
    ] {
        let error = Remote::new(url).unwrap_err().to_string();
        assert!(error.contains(complaint) && !error.contains("hunter2"), "{url}: {error}");
    }
}
