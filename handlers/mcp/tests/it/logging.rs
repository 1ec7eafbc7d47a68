//! What reaches an embedder's subscriber.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn g14_no_payload_reaches_a_global_subscriber_that_takes_everything() {
    const PAYLOAD: &str = "a-private-payload";
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(log.reopen().unwrap()).init();

    for is_http in [false, true] {
        let puppet = Puppet::new(json!({"tools": [tool("act"), {"name": "flawed"}]}));
        let host = match is_http {
            true => Host::new(puppet.at(&format!("/mcp?key={PAYLOAD}"))),
            false => Host::new(puppet.program()),
        };
        host.act(json!({"steps": 1, "say": PAYLOAD, "result": text(PAYLOAD)})).await.unwrap();
        host.act(json!({"error": {"code": 1, "message": PAYLOAD}})).await.unwrap_err();
        drop(puppet);
        drop(host.act(json!({})).await);
        host.close().await;
    }

    let log = fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("`mcp.s.flawed` is disabled"), "our own warnings are lost");
    let leak = log.lines().find(|line| line.contains(PAYLOAD) || line.contains("rmcp::"));
    assert_eq!(leak, None);
}
