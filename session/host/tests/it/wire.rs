use std::future::pending;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenure::{Context, Error, Handler};
use tokio::time::Instant;

use crate::support::{
    Peer, builder, cancel, door_limits, failure, replies_to, request, session, settle,
};

fn ping(id: impl Into<Value>) -> Value {
    request(id, "host.ping", json!({}))
}

fn pong(id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": {}})
}

#[tokio::test(start_paused = true)]
async fn g06_g07_a_second_request_with_an_id_in_flight_is_refused_and_the_cancel_reaches_the_first()
{
    let (builder, starts) = builder();
    let session = builder.build().unwrap();
    let mut peer = Peer::connect(&session);
    peer.send(request(5, "test.hang", json!({}))).await;
    let refusal = peer.ask(request(5, "test.nap", json!({"ms": 1}))).await;
    assert_eq!(failure(&refusal), (json!(5), "invalid_request"));
    assert_eq!(peer.ask(ping("5")).await, pong("5"));

    let revoked = peer.ask(cancel(5)).await;
    assert_eq!(revoked["id"], 5);
    assert_eq!(revoked["error"]["code"], -32800);
    let data = json!({"kind": "revoked", "reason": "cancelled", "effect_started": false});
    assert_eq!(revoked["error"]["data"], data);
    assert_eq!(starts.count(), 1);

    peer.send(cancel(5)).await;
    assert_eq!(peer.ask(request(5, "test.nap", json!({"ms": 1}))).await["result"], "rested");
    peer.finish().await;
}

#[tokio::test]
async fn a_byte_order_mark_prose_blank_lines_cr_lf_and_no_last_newline_are_survived() {
    let input = format!("\u{feff}{}\nhello there\n\n  \r\n{}\r\n{}", ping(1), ping(2), ping(3));
    let replies = replies_to(&session(), input).await;
    assert_eq!(failure(&replies[1]), (json!(null), "parse_error"));
    assert_eq!([&replies[..1], &replies[2..]].concat(), [pong(1), pong(2), pong(3)]);
}

#[tokio::test]
async fn other_encodings_are_named() {
    let replies = replies_to(&session(), b"\xFF\xFE{\0}\0\n\"caf\xE9\"\n").await;
    assert!(replies[0]["error"]["message"].as_str().unwrap().contains("UTF-16"));
    assert!(replies[1]["error"]["message"].as_str().unwrap().contains("not UTF-8"));
}

#[tokio::test]
async fn g14_an_oversize_line_gets_one_error_and_the_connection_goes_on() {
    let limits = door_limits(|limits| limits.max_frame_bytes = 64 << 10);
    let session = builder().0.door_limits(limits).build().unwrap();
    let flood = "x".repeat(1 << 20);
    let named =
        format!(r#"{{"jsonrpc":"2.0","id":7,"method":"host.ping","params":{{"a":"{flood}"}}}}"#);
    let replies =
        replies_to(&session, format!("{}\n{flood}\n{named}\n{}\n", ping(1), ping(2))).await;
    assert_eq!(replies.len(), 4);
    assert_eq!((&replies[0], &replies[3]), (&pong(1), &pong(2)));
    assert_eq!(failure(&replies[1]), (json!(null), "too_large"));
    assert_eq!(failure(&replies[2]), (json!(7), "too_large"));
}

#[tokio::test]
async fn g14_no_reply_is_longer_than_a_frame() {
    let limits = door_limits(|limits| limits.max_frame_bytes = 1000);
    let wordy = Handler::define("test.wordy").build(|_: Context, _: Value| async {
        Err::<(), _>(Error::failed("wordy", "y".repeat(5000)))
    });
    let session = builder().0.handler(wordy).door_limits(limits).build().unwrap();
    let big = |id, bytes| request(id, "test.big", json!({"bytes": bytes}));
    let fits = 1000 - json!({"jsonrpc": "2.0", "id": 1, "result": ""}).to_string().len();
    let batch = json!([big(5, 500), big(6, 500)]);
    let input =
        [big(1, fits), big(2, fits + 1), ping(3), request(4, "test.wordy", json!({})), batch];
    let replies = replies_to(&session, input.map(|line| format!("{line}\n")).concat()).await;

    assert_eq!(replies[0].to_string().len(), 1000);
    assert_eq!(failure(&replies[1]), (json!(2), "too_large"));
    assert!(replies[1]["error"]["message"].as_str().unwrap().contains("limit is 1000"));
    assert_eq!(replies[2], pong(3));
    assert_eq!(replies[3]["error"]["data"]["code"], "wordy");
    assert!(replies[4][0]["result"].is_string());
    assert_eq!(failure(&replies[4][1]), (json!(6), "too_large"));
    assert!(replies.iter().all(|reply| reply.to_string().len() <= 1000));
}

#[tokio::test]
async fn g14_nesting_and_batches_are_limited() {
    let nested = |depth: usize| {
        let value = format!("{}{}", "[".repeat(depth - 2), "]".repeat(depth - 2));
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"test.nap","params":{{"ms":0,"a":{value}}}}}"#)
    };
    let session = session();
    assert_eq!(replies_to(&session, nested(128)).await[0]["result"], "rested");
    for depth in [129, 100_000] {
        let reply = &replies_to(&session, nested(depth)).await[0];
        assert_eq!(failure(reply), (json!(null), "parse_error"));
        assert_eq!(reply["error"]["data"]["id"], 1);
    }
    let in_a_string = request(1, "host.ping", json!({"a": "\\\"[".repeat(500)}));
    assert_eq!(
        replies_to(&session, in_a_string.to_string()).await[0]["result"],
        in_a_string["params"]
    );

    let batch = json!(vec![1; 10_001]).to_string();
    assert_eq!(failure(&replies_to(&session, batch).await[0]), (json!(null), "too_large"));
}

#[tokio::test]
async fn g14_nesting_cannot_be_hidden_in_a_string_under_a_name_that_serde_json_reserves() {
    let hide = |inner: Value| json!({"$serde_json::private::RawValue": json!([inner]).to_string()});
    let line = request(1, "host.ping", json!({"a": hide(hide(json!(0)))})).to_string();
    assert_eq!(failure(&replies_to(&session(), line).await[0]), (json!(1), "invalid_params"));
}

#[tokio::test]
async fn ids_come_back_as_they_were_written() {
    let session = session();
    for id in ["123456789012345678901234567890", "-0", "1.50", r#""\u00e9""#, "null"] {
        let line = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"host.ping"}}"#);
        let mut output = Vec::new();
        session.door().unwrap().serve(line.as_bytes(), &mut output).await.unwrap();
        assert_eq!(
            output,
            format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{{}}}}\n").as_bytes()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancel_finds_an_id_however_it_is_escaped() {
    let line = r#"{"jsonrpc":"2.0","id":"\u00e9","method":"test.hang"}"#;
    let replies = replies_to(&session(), format!("{line}\n{}", cancel("é"))).await;
    assert_eq!(replies[0]["error"]["data"]["reason"], "cancelled");
}

#[tokio::test]
async fn what_is_no_request_is_refused_under_its_id_if_it_has_one() {
    let session = session();
    for (line, id) in [
        (r#"{"id":1,"method":"host.ping"}"#, json!(1)),
        (r#"{"jsonrpc":"1.0","id":1,"method":"host.ping"}"#, json!(1)),
        (r#"{"jsonrpc":"2.0","id":1,"method":"host.ping","params":3}"#, json!(1)),
        (r#"{"jsonrpc":"2.0","id":1,"result":3}"#, json!(1)),
        (r#"{"jsonrpc":"2.0","id":{},"method":"host.ping"}"#, json!(null)),
        (r#"{"jsonrpc":"2.0","id":1,"method":"host.ping","method":"test.hang"}"#, json!(1)),
        (&ping("9".repeat(2000)).to_string(), json!(null)),
        ("42", json!(null)),
    ] {
        assert_eq!(
            failure(&replies_to(&session, line).await[0]),
            (id, "invalid_request"),
            "{line}"
        );
    }
}

#[tokio::test]
async fn g09_nothing_in_a_request_sets_the_principal() {
    let whoami = Handler::define("test.whoami")
        .build(|cx: Context, _: Value| async move { Ok(cx.principal().to_owned()) });
    let session = builder().0.handler(whoami).principal("worker").build().unwrap();
    let mut claim = request(1, "test.whoami", json!({"principal": "root"}));
    claim["principal"] = json!("root");
    assert_eq!(replies_to(&session, claim.to_string()).await[0]["result"], "worker");
}

#[tokio::test]
async fn raw_json_on_several_lines_stays_one_frame() {
    let raw = Handler::define("test.raw").build(|_: Context, _: Value| async {
        Ok(RawValue::from_string("{\r\n\"a\": \"b\\n\"\n}".to_owned()).unwrap())
    });
    let session = builder().0.handler(raw).build().unwrap();
    let replies = replies_to(&session, request(1, "test.raw", json!({})).to_string()).await;
    assert_eq!(replies, [json!({"jsonrpc": "2.0", "id": 1, "result": {"a": "b\n"}})]);
}

#[tokio::test(start_paused = true)]
async fn g05_when_input_ends_short_calls_finish_and_a_stuck_one_cannot_stretch_the_drain() {
    let nap = |id| request(id, "test.nap", json!({"ms": 100 * id}));
    let input = [request(9, "test.hang", json!({})), nap(3), nap(1), nap(2)];
    let start = Instant::now();
    let replies = replies_to(&session(), input.map(|line| format!("{line}\n")).concat()).await;
    assert_eq!(start.elapsed(), Duration::from_secs(2));
    assert_eq!(replies.iter().map(|reply| &reply["id"]).collect::<Vec<_>>(), [1, 2, 3, 9]);
    assert!(replies[..3].iter().all(|reply| reply["result"] == "rested"));
    assert_eq!(replies[3]["error"]["data"]["reason"], "closed");
}

#[tokio::test(start_paused = true)]
async fn progress_comes_whole_in_order_and_before_its_reply() {
    let session = session();
    for steps in [3, 50_000] {
        let mut peer = Peer::connect(&session);
        peer.send(request("a", "test.count", json!({"to": steps}))).await;
        settle().await;
        for step in 0..steps {
            let progress = json!({"jsonrpc": "2.0", "method": "$/progress", "params": {"id": "a", "value": step}});
            assert_eq!(peer.receive().await, progress);
        }
        assert_eq!(peer.receive().await["result"], "counted");
        peer.finish().await;
    }
}

#[tokio::test(start_paused = true)]
async fn g05_what_outlasts_the_grace_is_named_on_the_wire() {
    let sloppy = Handler::define("test.sloppy")
        .build(|cx: Context, _: Value| async move { cx.defer("sweep", pending()) });
    let session = builder().0.handler(sloppy).build().unwrap();
    let mut peer = Peer::connect(&session);
    peer.send(request(1, "test.effect", json!({"ms": 60_000}))).await;
    let data = &peer.ask(cancel(1)).await["error"]["data"];
    assert_eq!(data["effect_started"], true);
    assert!(
        data["unfinished"][0]
            .as_str()
            .unwrap()
            .ends_with("test.effect: an effect is still running")
    );

    let notice = peer.ask(request(2, "test.sloppy", json!({}))).await;
    assert_eq!((&notice["method"], &notice["params"]["id"]), (&json!("$/unfinished"), &json!(2)));
    assert!(notice["params"]["value"][0].as_str().unwrap().contains("sweep"));
    assert_eq!(peer.receive().await, json!({"jsonrpc": "2.0", "id": 2, "result": null}));
}

#[tokio::test]
async fn capabilities_lists_what_the_grant_could_allow() {
    let session = tenure::Session::builder()
        .handlers(tenure_fs::handlers())
        .allow("fs.read:src/**")
        .deny("fs.grep")
        .build()
        .unwrap();
    let listed = session.call("host.capabilities", json!({})).await.unwrap();
    let listed = listed["capabilities"].as_array().unwrap();
    let names: Vec<_> = listed.iter().map(|capability| &capability["name"]).collect();
    assert_eq!(
        names,
        ["fs.glob", "fs.list", "fs.read", "fs.stat", "host.capabilities", "host.ping"]
    );
    assert_eq!(listed[2]["params"]["required"], json!(["path"]));
    assert!(listed.iter().all(|it| it["result"].is_object() && it["description"] != ""));
}

#[tokio::test]
async fn a_ping_comes_back_as_it_was_written_and_must_be_an_object() {
    let (session, object) = (session(), r#"{"z":123456789012345678901234567890,"a":1.10}"#);
    let line = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"host.ping","params":{object}}}"#);
    let mut output = Vec::new();
    session.door().unwrap().serve(line.as_bytes(), &mut output).await.unwrap();
    assert!(output.ends_with(format!("{object}}}\n").as_bytes()));
    let replies = replies_to(&session, request(1, "host.ping", json!([])).to_string()).await;
    assert_eq!(failure(&replies[0]), (json!(1), "invalid_params"));
}
