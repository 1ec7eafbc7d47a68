use std::collections::HashSet;

use serde_json::json;
use tenure::{Grant, Reason, ScopeSpec};
use tenure_http::{Token, TokenError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Lab, Reply, post, read_all, send, within};

const CHOSEN: &str = "0123456789abcdef0123456789ABCDEF";

#[tokio::test]
async fn g13_a_token_has_256_fresh_bits_and_is_never_printed() {
    let lab = Lab::new().await;
    let jobs: Vec<_> = (0..64).map(|_| lab.start_job(ScopeSpec::new())).collect();
    for place in 0..64 {
        let digits = jobs.iter().map(|job| job.token().expose().as_bytes()[place]);
        assert!(digits.collect::<HashSet<_>>().len() > 8, "digit {place} hardly varies");
    }
    assert!(!format!("{:?} {:?}", lab.jobs, lab.job).contains(lab.token()));
}

#[test]
fn a_chosen_token_must_be_long_and_fit_in_a_header() {
    let parse = |text: &str| text.parse::<Token>().map(|token| token.expose().to_owned());
    assert_eq!(parse(&format!("\u{feff}{CHOSEN} \r\n")).unwrap(), CHOSEN);
    assert_eq!(parse(&CHOSEN[1..]), Err(TokenError::Length(31)));
    assert_eq!(parse(&"a".repeat(1025)), Err(TokenError::Length(1025)));
    assert_eq!(parse(&format!("{CHOSEN} {CHOSEN}")), Err(TokenError::Characters));
    assert_eq!(parse(&"é".repeat(32)), Err(TokenError::Characters));
}

#[tokio::test]
async fn g09_each_token_stands_for_its_own_scope() {
    let lab = Lab::new().await;
    let narrow = lab.start_job(ScopeSpec::new().grant(Grant::new()));
    let mut request = post(narrow.token().expose(), "/v1/call/lab.act", json!({"job": 1}));
    request.headers_mut().insert("x-principal", "host".parse().unwrap());
    assert_eq!(lab.send(request).await.status, 403);
    assert_eq!(lab.post("/v1/call/lab.act", "{}").await.status, 200);
}

#[tokio::test]
async fn g03_g05_ending_a_job_revokes_its_requests_and_its_token() {
    let mut lab = Lab::new().await;
    let other = lab.start_job(ScopeSpec::new());
    let request = post(lab.token(), "/v1/call/lab.act", json!({"park": true}));
    let waiting = tokio::spawn(send(lab.address, request));
    let cx = lab.parked().await;

    let ending = lab.job.close();
    assert_eq!(cx.revoked(), Some(Reason::Closed));
    ending.await.unwrap();
    let reply = Reply::of(waiting.await.unwrap().unwrap()).await;
    assert_eq!((reply.status, &reply.json()["error"]["data"]["kind"]), (401, &json!("revoked")));
    assert_eq!(lab.ping(lab.token()).await, 401);
    assert_eq!(lab.ping(other.token().expose()).await, 200);

    let (token, scope) = (other.token().clone(), other.scope().clone());
    drop(other);
    assert_eq!((lab.ping(token.expose()).await, scope.revoked()), (401, Some(Reason::Closed)));
}

#[tokio::test]
async fn g03_a_kept_connection_is_authenticated_anew_for_each_request() {
    let lab = Lab::new().await;
    let request = lab.text_of("/v1/call/host.ping", "{}");
    let mut stream = lab.write(&request).await;
    let mut first = Vec::new();
    while !first.ends_with(b"{}") {
        first.push(within(stream.read_u8()).await.unwrap());
    }
    lab.job.close().await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    assert!(read_all(stream).await.starts_with("HTTP/1.1 401"));
}

#[tokio::test]
async fn g07_a_replaced_job_is_revoked_and_its_handle_spares_its_successor() {
    let mut lab = Lab::new().await;
    let (jobs, scope) = (lab.jobs.clone(), lab.session.scope().unwrap());
    let start = || jobs.start_with(CHOSEN.parse().unwrap(), &scope, ScopeSpec::new()).unwrap();
    let old = start();
    tokio::spawn(send(lab.address, post(CHOSEN, "/v1/call/lab.act", json!({"park": true}))));
    let cx = lab.parked().await;

    let _new = start();
    assert_eq!(cx.revoked(), Some(Reason::Closed));
    assert_eq!(lab.ping(CHOSEN).await, 200);
    old.close().await.unwrap();
    drop(old);
    assert_eq!(lab.ping(CHOSEN).await, 200);
}

#[tokio::test]
async fn g05_a_disconnect_revokes_before_the_response_within_it_and_behind_stray_bytes() {
    let mut lab = Lab::new().await;
    for (events, stray) in
        [(json!([]), ""), (json!([{"status": 200, "text": ""}]), ""), (json!([]), "\r\nGET /")]
    {
        let request = lab.text_of("/v1/messages", json!({"events": events, "park": true}));
        let mut stream = lab.write(&(request + stray)).await;
        let cx = lab.parked().await;
        if events != json!([]) {
            within(stream.read_u8()).await.unwrap();
        }
        assert_eq!(cx.revoked(), None);
        drop(stream);
        assert_eq!(within(cx.cancelled()).await, Reason::Cancelled);
    }
}

#[tokio::test]
async fn g14_a_client_that_does_not_read_loses_its_connection_with_its_job() {
    let mut lab = Lab::with(|it| it.listener.max_connections = 1).await;
    let flood = lab.text_of("/v1/messages", json!({"park": true, "flood": true}));
    let _unread = lab.write(&flood).await;
    lab.parked().await;
    tokio::time::pause();
    // The clock moves only once nothing else can: every buffer on the way is full.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    tokio::time::resume();

    lab.job.close().await.unwrap();
    assert_eq!(lab.ping(lab.start_job(ScopeSpec::new()).token().expose()).await, 200);
}

#[tokio::test]
async fn g14_a_whole_reply_that_is_not_read_does_not_outlast_its_job() {
    let lab =
        Lab::with(|it| (it.listener.max_connections, it.max_reply_bytes) = (1, 64 << 20)).await;
    let request = lab.text_of("/v1/call/lab.act", json!({"result_bytes": 48 << 20}));
    let mut unread = lab.write(&request).await;
    within(unread.read_u8()).await.unwrap();

    lab.job.close().await.unwrap();
    assert_eq!(lab.ping(lab.start_job(ScopeSpec::new()).token().expose()).await, 200);
}
