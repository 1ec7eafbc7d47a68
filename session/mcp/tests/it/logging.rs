//! Progress values that are log messages.

use serde_json::{Value, json};
use tenure::{Context, Handler, Session};

use crate::support::*;

/// Calls a tool that logs twice and reports once, and gives all that comes before the reply.
async fn heard(client: &mut Piped, meta: Value) -> Vec<Value> {
    client.send(1, "tools/call", json!({"name": "test_log", "_meta": meta})).await.unwrap();
    let mut heard = Vec::new();
    loop {
        let mut message = client.next().await;
        if message["id"] == 1 {
            return heard;
        }
        heard.push(json!([message["method"].take(), message["params"].take()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_hears_the_levels_that_it_asked_for_and_never_as_progress() {
    let warning = json!({"level": "warning", "logger": "disk", "data": {"free": 1}});
    let values =
        [json!({"level": "info", "data": "fine"}), warning.clone(), json!({"progress": 1})];
    let log = Handler::define("test.log").build(move |cx: Context, _: Object| {
        let values = values.clone();
        async move {
            for value in values {
                cx.progress(value).await?;
            }
            Ok(())
        }
    });
    let session = Session::builder().handler(log).allow("test.*").build().unwrap();
    let warned = [json!(["notifications/message", warning])];
    for revision in [Of2025, Of2026] {
        let mut client = Piped::connect(session.scope().unwrap(), revision).await;
        let reported = json!(["notifications/progress", {"progressToken": 1, "progress": 1.0}]);
        assert_eq!(heard(&mut client, json!({"progressToken": 1})).await, [reported]);

        let mut meta = json!({});
        if revision == Of2025 {
            let reply = client.ask("logging/setLevel", json!({"level": "warning"})).await;
            assert_eq!(reply["result"], json!({}));
        } else {
            meta["io.modelcontextprotocol/logLevel"] = "warning".into();
        }
        assert_eq!(heard(&mut client, meta).await, warned);
        // Only a level that was set for the connection lasts.
        assert_eq!(heard(&mut client, json!({})).await.is_empty(), revision == Of2026);
    }
}
