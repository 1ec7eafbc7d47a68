//! Arguments and results pass as they came.

use tenure_kernel::Request;

use crate::support::*;

/// What a tree of JSON would change: the order, and the spelling and precision of numbers.
const DATA: &str = r#"{"z":1,"a":-1,"wei":123456789012345678901234567890,"exact":0.10000000000000000000001,"e":1E2}"#;

async fn call_with_text(host: &Host, params: &str) -> Result<String, Error> {
    Ok(host.root().dispatch(Request::text("mcp.s.act", params)).await?.take_text())
}

#[tokio::test]
async fn text_reaches_the_server_and_comes_back_unchanged_on_every_transport() {
    let block = format!(r#"{{"text":"","type":"text","x-vendor":{DATA}}}"#);
    let result = format!(r#"{{"content":[{block}],"structuredContent":{DATA},"_meta":{DATA}}}"#);
    // With this member, rmcp would take it for a list of tools.
    let sent = result.replacen('{', r#"{"tools":[],"#, 1);
    let answer = json!(format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{sent}}}"#));
    let start = result.strip_suffix("}}").unwrap();
    let result = format!(r#"{start},"tenure.proxy/members":{{"tools":[]}}}}}}"#);
    for (revision, is_http, order) in [
        (OLD, false, format!(r#""raw":{answer}"#)),
        (NEW, false, format!(r#""raw":{answer}"#)),
        (OLD, true, format!(r#""raw":{answer}"#)),
        (NEW, true, format!(r#""raw":{answer}"#)),
        (OLD, true, format!(r#""status":200,"body":{answer}"#)),
    ] {
        let puppet = Puppet::new(json!({"revision": revision}));
        let host = Host::new(puppet.transport(is_http));
        let arguments = format!(r#"{{"sort":{DATA},{order}}}"#);
        // The first call is the stand-in's.
        for _ in 0..2 {
            assert_eq!(call_with_text(&host, &arguments).await.unwrap(), result);
            let received = puppet.noted("text").pop().unwrap();
            assert!(received.as_str().unwrap().contains(&arguments), "{received}");
        }
    }
}

#[tokio::test]
async fn a_tools_error_is_sent_as_it_came() {
    let (_puppet, host) = on_stdio(json!({}));
    let members = format!(r#""content":[{DATA}],"structuredContent":{DATA},"_meta":{DATA}"#);
    let answer = format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{{{members},"isError":true}}}}"#);
    let error = host.act(json!({"raw": answer})).await.unwrap_err();
    let sent = serde_json::to_string(&error).unwrap();
    assert!(sent.contains(&members) && error.message() == DATA, "{sent}");

    for data in [DATA, r#"{"why":"b"}"#] {
        let refusal = format!(r#""error":{{"code":-32602,"message":"bad","data":{data}}}"#);
        let answer = format!(r#"{{"jsonrpc":"2.0","id":ID,{refusal}}}"#);
        let error = host.act(json!({"raw": answer})).await.unwrap_err();
        assert!(error.message().ends_with(&format!("bad {data}")), "{error}");
        let sent = serde_json::to_string(&error);
        assert!(sent.unwrap().contains(&format!(r#""server_data":{data}"#)));
    }
}

#[tokio::test]
async fn text_that_was_cut_inside_an_emoji_is_kept() {
    for is_http in [false, true] {
        let puppet = Puppet::new(json!({}));
        let result = r#"{"content":[{"type":"text","text":"\ud83d\ude00 \\ud83d \ud83d"}]}"#;
        let answer = format!(r#"{{"jsonrpc":"2.0","id":ID,"result":{result}}}"#);
        let answered = Host::new(puppet.transport(is_http)).act(json!({"raw": answer})).await;
        assert_eq!(answered, Ok(text("😀 \\ud83d \u{FFFD}")));
    }
}

#[tokio::test]
async fn a_tree_keeps_the_order_of_its_keys() {
    let (puppet, host) = on_stdio(json!({}));
    let result = json!({"content": [], "structuredContent": {"z": 1, "a": -1}});
    let answered = host.act(json!({"sort": {"y": 1, "b": -1}, "result": result})).await.unwrap();
    assert_eq!(answered.to_string(), r#"{"content":[],"structuredContent":{"z":1,"a":-1}}"#);
    let received = puppet.noted("text").pop().unwrap();
    assert!(received.as_str().unwrap().contains(r#"{"sort":{"y":1,"b":-1},"#), "{received}");
}

#[tokio::test]
async fn g02_line_breaks_split_no_message_and_only_the_member_that_was_checked_is_sent() {
    let (puppet, host) = on_stdio(json!({}));
    call_with_text(&host, "{\r\n  \"a\": [\n1]\n}").await.unwrap();
    call_with_text(&host, r#"{"in": [{"a": "unchecked", "\u0061": 2}]}"#).await.unwrap();
    let received = puppet.noted("text");
    let [.., spaced, twice] = &received[..] else { panic!("{received:?}") };
    assert!(spaced.as_str().unwrap().contains(r#"{  "a": [1]}"#), "{spaced}");
    assert!(twice.as_str().unwrap().contains(r#"{"in":[{"a":2}]}"#), "{twice}");

    let host = Host::new(puppet.at("/mcp"));
    let body = "{\"jsonrpc\": \"2.0\", \"id\": ID, \"result\": {\"content\": [\r\n]}}";
    let order = json!({"status": 200, "body": body}).to_string();
    assert_eq!(call_with_text(&host, &order).await.unwrap(), r#"{"content":[]}"#);
}

#[tokio::test]
async fn an_event_that_cannot_be_read_fails_its_call_at_once() {
    let puppet = Puppet::new(json!({}));
    let host = Host::new(puppet.at("/mcp"));
    let order = json!({"raw": r#"{"jsonrpc": "2.0", "id": ID, "result": {"x": NaN}}"#});
    assert_failed(host.act(order).await, "server_failed", "expected value");
    assert_eq!(host.act(json!({})).await, Ok(text("act")));
}
