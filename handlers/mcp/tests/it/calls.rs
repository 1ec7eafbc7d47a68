//! One call: its checks, its result, its progress and its cancellation.

use std::time::Duration;

use tenure_kernel::Provider;

use crate::support::*;

fn typed_tool() -> Value {
    let schema = |name: &str| {
        json!({
            "type": "object",
            "properties": {name: {"$ref": "#/$defs/Point"}},
            "required": [name],
            "$defs": {"Point": {"type": "object", "properties": {"x": {"type": "integer"}}}},
        })
    };
    json!({"name": "typed", "inputSchema": schema("from"), "outputSchema": schema("to")})
}

#[tokio::test]
async fn g02_the_first_call_is_held_to_schemas_behind_local_refs_just_as_later_ones_are() {
    let with = |to| json!({"from": {"x": 1}, "result": {"content": [], "structuredContent": to}});
    let cases = [
        (with(json!({"to": {"x": 2}})), None),
        (json!({"from": {"x": "one"}}), Some((ErrorKind::InvalidParams, "`from.x`"))),
        (json!({}), Some((ErrorKind::InvalidParams, "`from`"))),
        (json!([1]), Some((ErrorKind::InvalidParams, "must be an object"))),
        (with(json!({"to": {"x": "two"}})), Some((ErrorKind::Internal, "structuredContent.to.x"))),
        (json!({"from": {}}), Some((ErrorKind::Internal, "structuredContent"))),
    ];
    for (params, complaint) in cases {
        let (puppet, host) = on_stdio(json!({"tools": [typed_tool()]}));
        let first = host.call("typed", params.clone()).await;
        assert_eq!(host.tools(), ["act", "typed"]);
        assert_eq!(host.call("typed", params.clone()).await, first);
        let sent = puppet.received("tools/call").len();
        match (first, complaint) {
            (Ok(result), None) => assert_eq!(result, params["result"]),
            (Err(error), Some((kind, words))) => {
                assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
                assert_eq!(sent, if kind == ErrorKind::InvalidParams { 0 } else { 2 });
            }
            other => panic!("{params}: {other:?}"),
        }
        host.close().await;
    }
}

#[tokio::test]
async fn servers_of_every_revision_work_without_being_told_apart() {
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", OLD, NEW] {
        let puppet = Puppet::new(json!({"revision": revision}));
        for host in [false, true].map(|is_http| Host::new(puppet.transport(is_http))) {
            assert_eq!(host.act(json!({})).await, Ok(text("act")), "{revision}");
            assert_eq!(
                host.call("no", json!({})).await.unwrap_err().kind(),
                ErrorKind::UnknownMethod
            );
            host.close().await;
        }
        assert_eq!(puppet.noted("start").len(), 2, "one for each transport");
    }
}

#[tokio::test]
async fn errors_of_the_tool_and_of_the_server_are_told_apart() {
    let (puppet, host) = on_stdio(json!({"tools": [typed_tool()]}));
    let content = json!([{"type": "text", "text": "no such"}, {"type": "text", "text": "branch"}]);
    let failing = json!({"from": {}, "result": {"content": content, "isError": true}});
    let error = assert_failed(host.call("typed", failing).await, "tool_error", "no such\nbranch");
    assert_eq!((error.detail("content"), error.effect_started()), (Some(&content), Some(true)));

    let refused = host.act(json!({"error": {"code": -32602, "message": "bad\u{1b}[2J"}})).await;
    let error = assert_failed(refused, "server_error", "bad\\u{1b}[2J");
    assert_eq!(error.detail("server_code"), Some(&json!(-32602)));

    let asking = json!({"result": {"resultType": "input_required", "requestState": "1"}});
    assert_failed(host.act(asking).await, "input_required", "offers none");
    let odd = host.act(json!({"result": {"content": "prose"}})).await.unwrap_err();
    assert_eq!(odd.kind(), ErrorKind::Internal);
    assert_eq!(host.act(json!({"result": {}})).await, Ok(json!({"content": []})));
    assert_eq!((puppet.received("tools/call").len(), puppet.cancelled_ids()), (5, vec![]));
}

#[tokio::test(flavor = "multi_thread")]
async fn progress_arrives_in_order_and_before_the_result() {
    let (_puppet, host) = on_stdio(json!({}));
    let (call, mut progress) = host.start("act", json!({"steps": 500}));
    for step in 0..500 {
        let expected = json!({"progress": step, "total": 500, "message": "step"});
        assert_eq!(progress.recv().await.unwrap().value, expected);
    }
    call.await.unwrap();
}

#[tokio::test]
async fn g14_a_caller_who_reads_no_progress_holds_up_nobody_else() {
    let (_puppet, host) = on_stdio(json!({}));
    let (_call, mut progress) = host.start("act", json!({"steps": 5000}));
    progress.recv().await.unwrap();
    assert_eq!(host.act(json!({})).await, Ok(text("act")));
}

#[tokio::test]
async fn g05_a_cancelled_call_sends_one_notice_with_the_id_that_was_sent() {
    for (revision, is_http) in [(OLD, false), (NEW, false), (OLD, true)] {
        let puppet = Puppet::new(json!({"revision": revision}));
        let host = Host::new(puppet.transport(is_http));
        let call = host.hold("act").await;
        call.cancel();
        let error = call.await.unwrap_err();
        assert_eq!((error.reason(), error.effect_started()), (Some(Reason::Cancelled), Some(true)));

        // An answer that comes after all goes to nobody.
        let order = if is_http { json!({}) } else { json!({"release": true}) };
        assert_eq!(host.act(order).await, Ok(text("act")));
        assert_eq!(puppet.cancelled_ids(), [puppet.received("tools/call")[0]["id"].clone()]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_notice_never_overtakes_its_call() {
    let (puppet, host) = on_stdio(json!({}));
    host.list().await;
    for _ in 0..200 {
        let (call, _) = host.start("act", json!({"hold": true}));
        call.cancel();
        call.await.unwrap_err();
    }
    host.act(json!({})).await.unwrap();
    let (mut open, mut notices) = (Vec::new(), 0);
    for event in puppet.log() {
        if event["method"] == "tools/call" {
            open.push(event["id"].clone());
        } else if event["method"] == "notifications/cancelled" {
            assert_eq!(open.pop().as_ref(), Some(&event["params"]["requestId"]));
            notices += 1;
        }
    }
    assert!(open.len() == 1 && notices > 0, "{open:?} after {notices} notices");
}

#[tokio::test]
async fn a_call_past_the_servers_timeout_fails_and_is_cancelled() {
    let puppet = Puppet::new(json!({}));
    let host = Host::with(puppet.program(), |it| it.timeout = Some(Duration::from_millis(50)));
    assert_failed(host.act(json!({"hold": true})).await, "timeout", "50ms");
    host.close().await;
    assert_eq!(puppet.cancelled_ids(), [puppet.received("tools/call")[0]["id"].clone()]);
}

#[tokio::test]
async fn g14_stray_lines_and_an_oversize_answer_cost_no_more_than_one_call() {
    let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "?"}});
    let noise = &format!("Listening on stdio\n\n{{\"level\": \"info\"}}\n[1, 2\n{error}");
    let puppet = Puppet::new(json!({"noise": noise}));
    let host = Host::with(puppet.program(), |it| it.max_message_bytes = 64 << 10);
    for noise in [noise.to_owned(), "x".repeat(1 << 20)] {
        assert_eq!(host.act(json!({"noise": noise})).await, Ok(text("act")));
    }
    let error = host.act(json!({"bytes": 1 << 20})).await.unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.message().contains("65536"), "{error}");
    assert_eq!(host.act(json!({"stderr": "x".repeat(1 << 20)})).await, Ok(text("act")));
    assert_eq!(puppet.noted("start").len(), 1);
}

#[tokio::test]
async fn g14_an_answer_that_cannot_be_read_fails_its_call_at_once_and_no_other() {
    let puppet = Puppet::new(json!({}));
    let host = Host::with(puppet.program(), |it| it.max_message_bytes = 64 << 10);
    let bystander = host.hold("act").await;
    let held = puppet.received("tools/call")[0]["id"].clone();
    let answer = |it: &str| {
        let decoys = format!(r#""id": {held}, "text": "}}\"]\\""#);
        json!({"raw": format!(r#"{{"result": {{{decoys}, "x": {it}}}, "jsonrpc": "2.0", "id": ID}}"#)})
    };
    for (order, why) in [
        (answer("NaN"), "expected value"),
        (answer("\"caf\u{e9}\""), "utf-8"),
        (answer(&["[".repeat(200), "]".repeat(200)].concat()), "recursion"),
        (json!({"raw": r#"{"jsonrpc": "2.0", "id": ID, "error": "no"}"#}), "can be read"),
    ] {
        assert_failed(host.act(order).await, "server_failed", why);
    }
    let long = host.act(answer(&format!("\"{}\"", "x".repeat(1 << 17)))).await;
    assert_eq!(long.unwrap_err().kind(), ErrorKind::TooLarge);
    let marked = "\u{ef}\u{bb}\u{bf}{\"jsonrpc\": \"2.0\", \"id\": ID, \"result\": {}}\r";
    assert_eq!(host.act(json!({"raw": marked})).await, Ok(json!({"content": []})));

    let record = json!({"id": held, "error": "only a log record"}).to_string();
    host.act(json!({"noise": record, "release": true})).await.unwrap();
    assert_eq!(bystander.await.unwrap().into_value(), Ok(text("released")));
}

#[tokio::test]
async fn g10_a_server_that_asks_for_anything_but_a_ping_is_refused() {
    let (puppet, host) = on_stdio(json!({}));
    let form = json!({"message": "?", "requestedSchema": {"type": "object", "properties": {}}});
    for (method, params) in [
        ("sampling/createMessage", json!({"messages": [], "maxTokens": 1})),
        ("roots/list", json!({})),
        ("elicitation/create", form),
        ("made/up", json!({})),
    ] {
        let answer = host.act(json!({"ask": {"method": method, "params": params}})).await.unwrap();
        assert_eq!(answer["structuredContent"]["error"]["code"], -32601, "{answer}");
    }
    let answer = host.act(json!({"ask": {"method": "ping"}})).await.unwrap();
    assert_eq!(answer["structuredContent"]["result"], json!({}));
    assert_eq!(puppet.received("initialize")[0]["params"]["capabilities"], json!({}));
}

#[test]
fn a_server_has_a_plain_name_and_one_kernel() {
    let new = |name: &str| Server::new(name, Settings::new(Local::new("true")));
    for name in ["", "a.b", "a b", "é", &"a".repeat(65)] {
        assert!(new(name).unwrap_err().to_string().contains("1 to 64 letters"), "{name}");
    }
    let server = new("my-git_2").unwrap();
    assert_eq!(server.prefix(), "mcp.my-git_2");
    let build = || tenure_kernel::Kernel::builder().provider(server.clone()).build();
    let _first = build().unwrap();
    assert!(build().unwrap_err().to_string().contains("another kernel"));
}
