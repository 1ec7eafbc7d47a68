//! What reaches an embedder's `tracing` subscriber.

use serde_json::json;
use tenure::{Context, Error, Handler, ScopeSpec, Session};
use tenure_mcp::Settings;

use crate::support::*;

#[tokio::test]
async fn g14_no_payload_reaches_a_global_subscriber_that_takes_everything() {
    const PAYLOAD: &str = "a-private-payload";
    let (file, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(file).init();
    let echo = Handler::define("test.echo").build(|_: Context, params: Object| async {
        tracing::info!("the handler's own line");
        Ok::<_, Error>(params)
    });
    let session = Session::builder().handler(echo).allow("test.*").build().unwrap();
    let site = Site::start(Settings::default()).await;
    let job = site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();
    for revision in [Of2025, Of2026] {
        let mut piped = Piped::connect(session.scope().unwrap(), revision).await;
        let remote = site.connect(&job, revision, json!({})).await;
        // The second is an error, which rmcp logs as a warning.
        for params in [call("test_echo", json!({"a": PAYLOAD})), call(PAYLOAD, json!({}))] {
            let over_http = remote.ask(1, "tools/call", params.clone()).await.next().await.unwrap();
            for reply in [over_http, piped.ask("tools/call", params).await] {
                assert!(reply.to_string().contains(PAYLOAD), "{reply}");
            }
        }
    }
    session.close().await.unwrap();

    let log = std::fs::read_to_string(path).unwrap();
    assert_eq!(log.matches("the handler's own line").count(), 4);
    let is_loud =
        |line: &str| line.contains(" rmcp::") && (line.contains("WARN") || line.contains("ERROR"));
    assert_eq!(log.lines().find(|line| line.contains(PAYLOAD) || is_loud(line)), None);
}
