use std::time::Duration;

use serde_json::{Value, json};
use tenure::{Limits, Session};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::support::{Peer, Starts, builder, cancel, door_limits, failure, request, settle};

const HELD: usize = 1 << 20;
const BIG: usize = 100_000;

fn tight_session() -> (Session, Starts) {
    let (builder, starts) = builder();
    (
        builder.door_limits(door_limits(|limits| limits.max_held_bytes = HELD)).build().unwrap(),
        starts,
    )
}

#[tokio::test(start_paused = true)]
async fn g14_a_peer_that_never_reads_is_paused_and_holds_up_nobody_else() {
    let (session, starts) = tight_session();
    let Peer { mut requests, mut replies, .. } = Peer::connect(&session);
    let flood = (0..300).map(|id| format!("{}\n", request(id, "test.big", json!({"bytes": BIG}))));
    let flood =
        tokio::spawn(async move { requests.write_all(flood.collect::<String>().as_bytes()).await });
    settle().await;
    assert_eq!(starts.count(), HELD / BIG + 1);
    assert!(!flood.is_finished());

    let mut other = Peer::connect(&session);
    assert_eq!(other.ask(request(1, "host.ping", json!({}))).await["result"], json!({}));

    for id in 0..300 {
        let reply: Value =
            serde_json::from_str(&replies.next_line().await.unwrap().unwrap()).unwrap();
        assert_eq!((&reply["id"], reply["result"].as_str().map(str::len)), (&json!(id), Some(BIG)));
    }
}

/// How many of 100 large results arrive, when all are admitted before the peer reads any.
async fn results_of_a_burst(reserve: bool) -> usize {
    let (session, _) = tight_session();
    let mut peer = Peer::connect(&session);
    for id in 0..100 {
        peer.send(request(id, "test.big", json!({"bytes": BIG, "wait": true, "reserve": reserve})))
            .await;
    }
    settle().await;
    let mut results = 0;
    for _ in 0..100 {
        let reply = peer.receive().await;
        if reply["result"].is_string() {
            results += 1;
        } else {
            assert_eq!(failure(&reply).1, "busy");
        }
    }
    results
}

#[tokio::test(start_paused = true)]
async fn g14_results_that_pile_up_unread_are_refused_unless_their_handlers_wait_for_room() {
    assert_eq!(results_of_a_burst(false).await, 2 * HELD / BIG + 1);
    assert_eq!(results_of_a_burst(true).await, 100);
}

#[tokio::test(start_paused = true)]
async fn g14_a_cancel_gets_through_at_the_in_flight_limit() {
    let mut limits = Limits::default();
    limits.max_in_flight = 3;
    let session = builder().0.limits(limits).build().unwrap();
    let mut peer = Peer::connect(&session);
    for id in 0..3 {
        peer.send(request(id, "test.hang", json!({}))).await;
    }
    assert_eq!(failure(&peer.ask(request(3, "host.ping", json!({}))).await), (json!(3), "busy"));
    assert_eq!(failure(&peer.ask(cancel(1)).await), (json!(1), "revoked"));
    assert_eq!(peer.ask(request(4, "host.ping", json!({}))).await["result"], json!({}));
}

#[tokio::test(start_paused = true)]
async fn g14_the_bytes_of_requests_in_flight_are_limited_and_a_cancel_frees_them() {
    let (session, _) = tight_session();
    let mut peer = Peer::connect(&session);
    let heavy =
        |id, method| request(id, method, json!({"ms": 0, "load": "x".repeat(HELD * 2 / 3)}));
    peer.send(heavy(1, "test.hang")).await;
    assert_eq!(failure(&peer.ask(heavy(2, "test.nap")).await), (json!(2), "busy"));
    assert_eq!(failure(&peer.ask(cancel(1)).await), (json!(1), "revoked"));
    assert_eq!(peer.ask(heavy(3, "test.nap")).await["result"], "rested");
}

#[tokio::test(start_paused = true)]
async fn endless_progress_waits_for_the_peer_and_can_be_cancelled() {
    let (session, _) = tight_session();
    let mut peer = Peer::connect(&session);
    peer.send(request(1, "test.count", json!({"to": u64::MAX}))).await;
    settle().await;
    peer.send(cancel(1)).await;
    let mut bytes = 0;
    while let message = peer.receive().await
        && message["id"] != 1
    {
        bytes += message.to_string().len();
    }
    assert!(bytes < HELD, "{bytes} bytes of progress were queued");
    peer.finish().await;
}

#[tokio::test(start_paused = true)]
async fn g05_a_hang_up_is_noticed_while_reading_is_paused() {
    let (session, _) = tight_session();
    let mut peer = Peer::connect(&session);
    peer.send(request(0, "test.hang", json!({}))).await;
    peer.send(request(1, "test.big", json!({"bytes": 2 * HELD}))).await;
    settle().await;
    drop(peer.replies);
    timeout(Duration::from_millis(1), peer.served).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn g14_a_slow_reader_is_waited_for_after_its_drain_but_not_through_a_shutdown() {
    let (session, _) = tight_session();
    let mut peer = Peer::connect(&session);
    peer.send(request(1, "test.big", json!({"bytes": BIG}))).await;
    drop(peer.requests);
    assert!(timeout(Duration::from_secs(60), &mut peer.served).await.is_err());
    session.close().await.unwrap();
    let served = timeout(Duration::from_secs(11), peer.served).await.unwrap().unwrap();
    assert_eq!(served.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
}
