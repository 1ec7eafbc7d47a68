//! What only HTTP has: jobs, sessions and streams.

use serde_json::json;
use tenure::{Reason, ScopeSpec, Session};
use tenure_mcp::Settings;

use crate::support::*;

#[tokio::test]
async fn g03_g05_a_broken_stream_revokes_its_request_and_no_other() {
    let (wait, mut arrivals) = wait();
    let session = Session::builder().handler(wait).allow("test.*").build().unwrap();
    let site = Site::start(Settings::default()).await;
    let job = site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();
    for revision in [Of2025, Of2026] {
        let client = site.connect(&job, revision, json!({})).await;
        let _kept = client.send(1, "tools/call", call("test_wait", json!({}))).await;
        let spared = arrivals.recv().await.unwrap();
        let broken = client.send(2, "tools/call", call("test_wait", json!({}))).await;
        let revoked = arrivals.recv().await.unwrap();
        drop(broken);
        assert_eq!((revoked.cancelled().await, spared.revoked()), (Reason::Cancelled, None));
    }
}

#[tokio::test]
async fn g05_g09_a_session_belongs_to_its_job_and_a_delete_ends_all_in_it() {
    let (wait, mut arrivals) = wait();
    let session = Session::builder().handler(wait).allow("test.*").build().unwrap();
    let site = Site::start(Settings::default()).await;
    let [job, other] =
        [(); 2].map(|()| site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap());
    let client = site.connect(&job, Of2025, json!({})).await;
    let mut general = client.exchange("GET /mcp", "").await;
    let mut reply = client.ask(1, "tools/call", call("test_wait", json!({}))).await;
    let waiting = arrivals.recv().await.unwrap();

    let mut stranger = client.clone();
    for (token, status) in [(other.token().expose(), 404), ("wrong", 401)] {
        stranger.token = token.to_owned();
        assert_eq!(stranger.exchange("DELETE /mcp", "").await.status, status);
    }
    session.kernel().register(echo("test.new")).unwrap();
    assert_eq!(general.next().await.unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(waiting.revoked(), None);

    assert_eq!(client.exchange("DELETE /mcp", "").await.status, 202);
    assert_eq!(waiting.revoked(), Some(Reason::Closed));
    assert_eq!(failure(&reply.next().await.unwrap()["result"])["reason"], "closed");
    assert_eq!(general.next().await, None);
    assert_eq!(client.ask(2, "ping", json!({})).await.status, 404);
}

#[tokio::test]
async fn g09_a_ticket_belongs_to_its_job() {
    let deeds = Deeds::default();
    let session = crate::asking::session(&deeds, None);
    let site = Site::start(Settings::default()).await;
    let [job, other] =
        [(); 2].map(|()| site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap());
    let client = site.connect(&job, Of2026, json!({"elicitation": {}})).await;
    let stranger = site.connect(&other, Of2026, json!({"elicitation": {}})).await;
    let asked =
        client.ask(1, "tools/call", call("test_save", json!({}))).await.next().await.unwrap();
    let again = answering(&asked["result"], "test_save", json!({}), "accept");
    for (client, done) in [(stranger, 0), (client, 1)] {
        client.ask(2, "tools/call", again.clone()).await.next().await.unwrap();
        assert_eq!(deeds.all().len(), done);
    }
}

#[tokio::test]
async fn g14_bodies_and_sessions_are_bounded() {
    let (session, mut settings) = (Session::builder().build().unwrap(), Settings::default());
    (settings.limits.max_frame_bytes, settings.limits.max_connections) = (4096, 1);
    let site = Site::start(settings).await;
    let job = site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();
    let mut client = site.connect(&job, Of2025, json!({})).await;
    let marked = format!("\u{feff}{}\r\n", Of2025.request(1, "ping", json!({}), &json!({})));
    for (start, body, status, kind) in [
        ("POST /mcp", marked, 200, None),
        ("POST /mcp", "{".to_owned(), 400, Some("parse_error")),
        ("POST /mcp", "[".repeat(200) + &"]".repeat(200), 400, Some("parse_error")),
        ("POST /mcp", "0".repeat(5000), 413, Some("too_large")),
        ("POST /other", "{}".to_owned(), 404, Some("invalid_request")),
    ] {
        let mut answer = client.exchange(start, &body).await;
        let message = answer.next().await.unwrap();
        assert_eq!((answer.status, message["error"]["data"]["kind"].as_str()), (status, kind));
    }

    let first = client.clone();
    client.session = None;
    let opening = initialize(Of2025.name(), &json!({}));
    let mut answer = client.post(&opening).await;
    let refusal = answer.next().await.unwrap();
    assert_eq!((answer.status, &refusal["id"]), (429, &opening["id"]));
    assert_eq!(refusal["error"]["data"]["kind"], "busy");
    first.exchange("DELETE /mcp", "").await;
    assert_eq!(client.post(&opening).await.status, 200);
}
