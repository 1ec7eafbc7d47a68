use std::io::ErrorKind;
use std::time::Duration;

use serde_json::json;
use tenure_http::{Bridge, Limits, Listener};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use crate::support::{Lab, post, read_all, within};

const PING: &str = "/v1/call/host.ping";

#[tokio::test]
async fn only_a_loopback_address_is_bound() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let refused = Listener::bind(address.parse().unwrap(), Limits::default()).await;
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test]
async fn g10_what_a_page_could_send_is_turned_away_before_routing() {
    let lab = Lab::new().await;
    let (host, origin, media) = ("forbidden_host", "forbidden_origin", "unsupported_media_type");
    for (name, value, status, code) in [
        ("host", Some("page.example"), 403, host),
        ("host", Some("localhost.page.example:80"), 403, host),
        ("host", Some("127.0.0.1.page.example"), 403, host),
        ("host", Some("page.example@localhost"), 403, host),
        ("host", Some("0.0.0.0"), 403, host),
        ("host", Some("localhost:+80"), 403, host),
        ("host", None, 403, host),
        ("origin", Some("https://page.example"), 403, origin),
        ("origin", Some("http://localhost:3000"), 403, origin),
        ("origin", Some("null"), 403, origin),
        ("sec-fetch-site", Some("cross-site"), 403, origin),
        ("content-type", Some("text/plain"), 415, media),
        ("content-type", Some("text/plain; application/json"), 415, media),
        ("content-type", Some("application/x-www-form-urlencoded"), 415, media),
        ("content-type", None, 415, media),
        ("content-encoding", Some("gzip"), 415, media),
        ("x-api-key", Some("page.example"), 401, "invalid_token"),
        ("x-api-key", Some(&lab.token()[1..]), 401, "invalid_token"),
        ("x-api-key", Some(""), 401, "invalid_token"),
        ("x-api-key", None, 401, "invalid_token"),
    ] {
        for path in ["/v1/chat/completions", "/no/such/route"] {
            let mut request = post(lab.token(), path, "{}");
            match value {
                Some(value) => request.headers_mut().insert(name, value.parse().unwrap()),
                None => request.headers_mut().remove(name),
            };
            let reply = lab.send(request).await;
            assert_eq!((reply.status, &reply.json()["error"]["code"]), (status, &json!(code)));
            assert_eq!(reply.headers["cache-control"], "no-store");
            assert!(
                !reply.text.contains("page.example") && !reply.text.contains(&lab.token()[1..])
            );
        }
    }
    let honest = lab.text_of(PING, "{}");
    for request in [
        honest.replace("Host: localhost", "Host: localhost\r\nHost: page.example"),
        honest.replace("POST /", "POST http://page.example/"),
    ] {
        assert!(read_all(lab.write(&request).await).await.starts_with("HTTP/1.1 403"));
    }
}

#[tokio::test]
async fn the_ways_in_which_clients_spell_their_headers_are_served() {
    let lab = Lab::new().await;
    let bearer = format!("bearer  {}", lab.token());
    for headers in [
        &[("host", "LOCALHOST:8080")][..],
        &[("host", "127.0.0.1:1"), ("origin", "http://127.0.0.1:1")],
        &[("host", "[::1]")],
        &[("host", "[::1]:80")],
        &[("content-type", "Application/JSON; charset=utf-8")],
        &[("sec-fetch-mode", "cors")],
        &[("authorization", "Bearer something-else")],
        &[("authorization", &bearer), ("x-api-key", "something-else")],
    ] {
        let mut request = post(lab.token(), PING, "{}");
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let reply = lab.send(request).await;
        assert_eq!(reply.status, 200, "{headers:?}");
        assert_eq!(reply.headers["cache-control"], "no-store");
        assert_eq!(reply.headers["content-length"], "2");
    }
}

#[tokio::test]
async fn g14_a_body_over_the_limit_is_refused_however_it_is_sent() {
    let lab = Lab::with(|it| it.listener.max_body_bytes = 1000).await;
    let body = |size: usize| format!("{{}}{}", " ".repeat(size - 2));
    assert_eq!(lab.post(PING, body(1000)).await.status, 200);
    assert_eq!(lab.post(PING, body(1001)).await.status, 413);

    let head = |field| lab.text_of(PING, "").replace("Content-Length: 0", field);
    let announced = head("Content-Length: 99999999999");
    let endless = head("Transfer-Encoding: chunked") + &"4\r\n    \r\n".repeat(251);
    // This client writes all of its body before it reads.
    let whole = lab.text_of(PING, body(8 << 20));
    for request in [announced, endless, whole] {
        let reply = read_all(lab.write(&request).await).await;
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("1000 bytes"), "{reply}");
    }
    let long_header = head(&format!("X-Long: {}", "x".repeat(70_000)));
    assert!(read_all(lab.write(&long_header).await).await.starts_with("HTTP/1.1 431"));
}

#[tokio::test]
async fn g14_bodies_in_flight_share_a_bound() {
    let mut lab =
        Lab::with(|it| (it.listener.max_body_bytes, it.listener.max_held_bytes) = (1000, 1000))
            .await;
    let large = json!({"park": true, "padding": "x".repeat(600)});
    let holder = lab.write(&lab.text_of("/v1/call/lab.act", &large)).await;
    let cx = lab.parked().await;
    assert_eq!(lab.post(PING, &large).await.status, 429);
    drop(holder);
    within(cx.cancelled()).await;
    assert_eq!(lab.post(PING, &large).await.status, 200);
}

#[tokio::test]
async fn g14_headers_get_ten_seconds() {
    let lab = Lab::new().await;
    let start = Instant::now();
    let mut slow = lab.write("POST /v1/messages HTTP/1.1\r\nHost: loc").await;
    // It was accepted first, so its time runs by now.
    assert_eq!(lab.ping(lab.token()).await, 200);
    tokio::time::pause();
    tokio::time::sleep_until(start + Duration::from_millis(9900)).await;
    assert_eq!(slow.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(slow.read(&mut [0]).await.unwrap(), 0);
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[tokio::test]
async fn g14_a_body_that_stalls_is_given_up() {
    let lab = Lab::with(|it| it.listener.body_timeout = Duration::from_millis(50)).await;
    let request = lab.text_of(PING, "{}");
    let reply = read_all(lab.write(&request[..request.len() - 1]).await).await;
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
}

#[tokio::test]
async fn g14_connections_past_the_limit_wait() {
    let mut lab = Lab::with(|it| it.listener.max_connections = 1).await;
    let first = lab.write(&lab.text_of("/v1/call/lab.act", json!({"park": true}))).await;
    let earlier = lab.parked().await;
    let _second = lab.write(&lab.text_of("/v1/call/lab.act", json!({"park": true}))).await;
    assert!(tokio::time::timeout(Duration::from_millis(100), lab.parked()).await.is_err());
    drop(first);
    lab.parked().await;
    assert!(earlier.revoked().is_some());
}

#[tokio::test]
async fn g11_a_listener_that_stops_sends_its_last_replies_and_waits_for_no_idle_client() {
    let mut lab = Lab::new().await;
    let mut limits = Limits::default();
    limits.header_timeout = Duration::from_secs(3600);
    let listener = Listener::bind("127.0.0.1:0".parse().unwrap(), limits).await.unwrap();
    lab.address = listener.address();
    let stop = lab.job.scope().cancellation_token().cancelled_owned();
    let serving = tokio::spawn(listener.serve(lab.jobs.clone(), Bridge::default(), stop));

    let (_idle, mut slow) = (lab.write("").await, lab.write("POST /").await);
    let busy = lab.write(&lab.text_of("/v1/call/lab.act", json!({"park": true}))).await;
    lab.parked().await;
    slow.write_all(b"v1").await.unwrap();
    lab.session.close().await.unwrap();
    within(serving).await.unwrap();
    assert!(read_all(busy).await.contains(r#""reason":"shutdown""#));
}

#[tokio::test]
async fn limits_at_the_ends_of_their_types_still_serve() {
    let lab = Lab::with(|it| {
        let limits = &mut it.listener;
        (limits.header_timeout, limits.body_timeout) = (Duration::MAX, Duration::MAX);
        (limits.max_body_bytes, limits.max_held_bytes) = (usize::MAX, usize::MAX);
        (limits.max_connections, it.max_model_calls) = (0, usize::MAX);
    })
    .await;
    assert_eq!(lab.post("/v1/messages", "{}").await.status, 200);
}
