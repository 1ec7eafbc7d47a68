//! Lines as clients and files really have them, and the bounds of a connection.

use serde_json::{Value, json};
use tenure::{Context, Handler, Limits, Reason, Session};
use tenure_mcp::{Door, Settings};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use crate::support::*;

fn ping(id: u64) -> Value {
    Of2026.request(id, "tools/call", call("host_ping", json!({"n": id})), &json!({}))
}

async fn pipe(session: &Session, settings: Settings, input: &[u8]) -> Vec<Value> {
    let mut output = Vec::new();
    Door::new(session.scope().unwrap(), settings).serve(input, &mut output).await.unwrap();
    String::from_utf8(output).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_file_is_answered_with_a_byte_order_mark_cr_lf_blank_lines_and_no_last_newline() {
    let session = Session::builder().build().unwrap();
    let input = format!("\u{feff}{} \r\n\r\n  \n{}", ping(1), ping(2));
    let replies = pipe(&session, Settings::default(), input.as_bytes()).await;
    let echoed = replies.iter().map(|it| it["result"]["structuredContent"]["n"].as_u64().unwrap());
    assert_eq!(echoed.sum::<u64>(), 3);
}

#[tokio::test(start_paused = true)]
async fn older_clients_get_their_own_revision() {
    let session = Session::builder().build().unwrap();
    for version in ["2024-11-05", "2025-03-26", "2025-06-18"] {
        let call = Of2025.request(1, "tools/call", call("host_ping", json!({})), &json!({}));
        let input = format!("{}\n{call}\n", initialize(version, &json!({})));
        let replies = pipe(&session, Settings::default(), input.as_bytes()).await;
        assert_eq!(replies[0]["result"]["protocolVersion"], version);
        assert_eq!(text(&replies[1]["result"]), "{}");
    }
}

#[tokio::test(start_paused = true)]
async fn g14_a_bad_line_gets_an_error_with_its_id_and_the_connection_goes_on() {
    let session = Session::builder().build().unwrap();
    let mut settings = Settings::default();
    settings.limits.max_frame_bytes = 4096;
    let (long, deep) = ("x".repeat(200_000), "[".repeat(200) + &"]".repeat(200));
    let bad = [
        ("not json".to_owned(), Some((json!(null), "parse_error"))),
        ("[]".to_owned(), Some((json!(null), "invalid_request"))),
        (r#"{"id":7,"method":"ping"}"#.to_owned(), Some((json!(7), "invalid_request"))),
        (
            r#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#.to_owned(),
            Some((json!(null), "invalid_request")),
        ),
        (format!(r#"{{"id":7,"params":{deep}}}"#), Some((json!(7), "parse_error"))),
        (
            format!(r#"{{"id":"a","params":{{"id":8,"a":"{long}"}}}}"#),
            Some((json!("a"), "too_large")),
        ),
        (
            format!(r#"{{"params":{{"id":8,"a":"{long}","id":8}},"id":7}}"#),
            Some((json!(7), "too_large")),
        ),
        (r#"{"jsonrpc":"2.0","id":0,"result":{}}"#.to_owned(), None),
        (notice("cancelled", json!({"requestId": []})).to_string(), None),
    ];
    let bad = bad.map(|(line, error)| (line.into_bytes(), error));
    for (line, error) in
        bad.into_iter().chain([(b"\xff\0".to_vec(), Some((json!(null), "parse_error")))])
    {
        let input = [&line[..], format!("\n{}\n", ping(1)).as_bytes()].concat();
        let mut replies = pipe(&session, settings.clone(), &input).await;
        assert_eq!(replies.pop().unwrap()["result"]["isError"], false);
        let errors = replies
            .iter()
            .map(|it| (it["id"].clone(), it["error"]["data"]["kind"].as_str().unwrap()));
        assert_eq!(Vec::from_iter(errors), Vec::from_iter(error));
    }
}

#[tokio::test(start_paused = true)]
async fn g14_no_reply_is_over_the_frame_limit() {
    let quotes = Handler::define("test.quotes")
        .build(|_: Context, count: usize| async move { Ok(json!({"text": "\"".repeat(count)})) });
    let session = Session::builder().handler(quotes).allow("test.*").build().unwrap();
    let mut settings = Settings::default();
    settings.limits.max_frame_bytes = 4096;
    let mut client =
        Piped::with(&Door::new(session.scope().unwrap(), settings), Of2026, json!({})).await;
    for (count, fits) in [(500, true), (520, false)] {
        let reply = client.ask("tools/call", call("test_quotes", json!({"value": count}))).await;
        assert!(reply.to_string().len() <= 4096);
        assert!(fits == (reply["result"]["isError"] == false), "{reply}");
    }
}

#[tokio::test(start_paused = true)]
async fn g14_at_the_limit_a_burst_is_served_a_request_is_busy_and_a_cancel_gets_through() {
    let ((wait, mut arrivals), mut limits) = (wait(), Limits::default());
    limits.max_in_flight = 2;
    let session = Session::builder().handler(wait).allow("test.*").limits(limits).build().unwrap();
    let burst = String::from_iter((0..500).map(|id| format!("{}\n", ping(id))));
    let replies = pipe(&session, Settings::default(), burst.as_bytes()).await;
    assert_eq!(replies.iter().filter(|it| it["result"]["isError"] == false).count(), 500);

    let mut client = Piped::connect(session.scope().unwrap(), Of2025).await;
    for id in 1..=3 {
        client.send(id, "tools/call", call("test_wait", json!({}))).await.unwrap();
    }
    let refusal = client.next().await;
    assert_eq!((&refusal["id"], &refusal["error"]["data"]["kind"]), (&json!(3), &json!("busy")));
    client.write(&notice("cancelled", json!({"requestId": 1}))).await.unwrap();
    assert_eq!(arrivals.recv().await.unwrap().cancelled().await, Reason::Cancelled);
}

#[tokio::test(start_paused = true)]
async fn g14_past_the_held_bytes_a_request_is_busy() {
    let ((wait, _arrivals), mut settings) = (wait(), Settings::default());
    settings.limits.max_held_bytes = 1000;
    let session = Session::builder().handler(wait).allow("test.*").build().unwrap();
    let mut client =
        Piped::with(&Door::new(session.scope().unwrap(), settings), Of2025, json!({})).await;
    client.send(1, "tools/call", call("test_wait", json!({"a": "x".repeat(1000)}))).await.unwrap();
    assert_eq!(client.ask("ping", json!({})).await["error"]["data"]["kind"], "busy");
}

#[tokio::test(start_paused = true)]
async fn g05_at_the_end_of_input_a_request_gets_the_drain_and_is_then_revoked() {
    let (wait, _arrivals) = wait();
    let session = Session::builder().handler(wait).allow("test.*").build().unwrap();
    let mut client = Piped::connect(session.scope().unwrap(), Of2025).await;
    client.send(1, "tools/call", call("test_wait", json!({}))).await.unwrap();
    client.requests.shutdown().await.unwrap();
    let since = Instant::now();
    assert_eq!(failure(&client.next().await["result"])["reason"], "closed");
    assert_eq!((client.read().await, since.elapsed().as_secs()), (None, 2));
}

#[tokio::test(start_paused = true)]
async fn g03_after_a_cancel_not_even_queued_progress_is_sent() {
    let flood = Handler::define("test.flood").build(|cx: Context, _: Object| async move {
        while cx.progress(json!("x".repeat(100_000))).await.is_ok() {}
        Ok(())
    });
    let session = Session::builder().handler(flood).allow("test.*").build().unwrap();
    let mut client = Piped::connect(session.scope().unwrap(), Of2026).await;
    let asking = json!({"name": "test_flood", "_meta": {"progressToken": 1}});
    client.send(1, "tools/call", asking).await.unwrap();
    // Time passes only once every queue is full.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    client.write(&notice("cancelled", json!({"requestId": 1}))).await.unwrap();
    // The line that was half written must be finished.
    assert_eq!(client.next().await["params"]["progress"], 1.0);
    client.call("host_ping", json!({})).await;
}
