use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tenure::{Grant, Meter, ScopeSpec};
use tenure_http::http::{Method, Request};

use crate::support::{Lab, post, read_all, within};

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const ACT: &str = "/v1/call/lab.act";

#[tokio::test]
async fn each_route_calls_its_method_and_answers_with_the_result() {
    let lab = Lab::new().await;
    for (path, method) in [
        (CHAT, "llm.chat"),
        ("/v1/responses", "llm.responses"),
        ("/v1/responses/compact", "llm.compact"),
        ("/v1/responses/input_tokens", "llm.input_tokens"),
        ("/v1/embeddings", "llm.embeddings"),
        ("/v1/messages?beta=true", "llm.messages"),
        ("/v1/messages/count_tokens", "llm.count_tokens"),
        (ACT, "lab.act"),
    ] {
        for (path, body) in [(path, "{}"), (&path[3..], ""), (path, "\u{feff} {\r\n}\r\n")] {
            assert_eq!(lab.post(path, body).await.json(), json!({"method": method, "text": ""}));
        }
    }
    let unasked = lab.post(ACT, json!({"events": [1, 2]})).await;
    assert_eq!(unasked.json()["method"], "lab.act");
}

#[tokio::test]
async fn beta_headers_and_no_others_reach_the_method() {
    let lab = Lab::new().await;
    let mut request = post(lab.token(), MESSAGES, "{}");
    for (name, value) in [("anthropic-beta", "a"), ("anthropic-beta", "\"b"), ("x-other", "c")] {
        request.headers_mut().append(name, value.parse().unwrap());
    }
    assert_eq!(
        lab.send(request).await.json(),
        json!({"method": "llm.messages", "text": "", "anthropic-beta": "a,\"b"})
    );
}

#[tokio::test]
async fn the_providers_response_is_sent_as_it_came_though_the_call_failed() {
    let lab = Lab::new().await;
    let head = |text, end: Value| json!({"status": 529, "headers": {"retry-after": "3"}, "text": text, "end": end});
    let rest = json!({"text": "b", "end": "whole"});
    for parts in
        [json!([head("ab", json!("whole"))]), json!([head("", Value::Null), {"text": "a"}, rest])]
    {
        let reply =
            lab.post(CHAT, json!({"events": parts, "fail": {"code": "upstream_error"}})).await;
        assert_eq!((reply.status, &*reply.text), (529, "ab"));
        assert_eq!(
            [&reply.headers["retry-after"], &reply.headers["cache-control"]],
            ["3", "no-store"]
        );
    }
}

#[tokio::test]
async fn a_response_breaks_off_just_where_the_providers_did() {
    let lab = Lab::new().await;
    let long = "x".repeat(4 << 20);
    for (parts, ending) in [
        (
            json!([{"status": 200, "text": ""}, {"text": long}, {"text": "last", "end": "cut"}]),
            "last\r\n",
        ),
        (json!([{"status": 200, "text": "", "end": "cut"}]), "GMT\r\n\r\n"),
        (json!([{"text": "", "end": "cut"}]), ""),
    ] {
        let text = read_all(lab.write(&lab.text_of(CHAT, json!({"events": parts}))).await).await;
        assert!(
            text.ends_with(ending) && text.is_empty() == ending.is_empty(),
            "{ending:?}: {}",
            text.len()
        );
    }
}

#[tokio::test]
async fn a_call_ends_in_an_event_if_the_client_accepts_them() {
    let lab = Lab::new().await;
    let mut request = post(lab.token(), "/v1/call/host.ping", "{\r\n\n}");
    request.headers_mut().insert("accept", "*/*, text/event-stream;q=1".parse().unwrap());
    assert_eq!(lab.send(request).await.text, "event: result\ndata: {   }\n\n");
}

#[tokio::test]
async fn g06_an_error_in_mid_stream_is_the_last_event() {
    let lab = Lab::new().await;
    let script = json!({"events": [{"status": 200, "text": "data: 1\n\n"}], "fail": {"code": "broken_reply"}});
    for (path, before, kind) in [
        (CHAT, "data: 1\n\ndata: ", "server_error"),
        (MESSAGES, "data: 1\n\nevent: error\ndata: ", "api_error"),
    ] {
        let reply = lab.post(path, &script).await;
        let last: Value = reply.text.strip_prefix(before).unwrap().parse().unwrap();
        assert_eq!([&last["error"]["type"], &last["error"]["code"]], [kind, "broken_reply"]);
    }
}

#[tokio::test]
async fn a_failure_has_its_status_and_its_code_in_the_caller_s_shape() {
    let lab = Lab::new().await;
    for (data, status, anthropic_type) in [
        (json!({"code": "rate_limited"}), 429, "rate_limit_error"),
        (json!({"code": "upstream_timeout"}), 504, "timeout_error"),
        (json!({"code": "upstream_error"}), 502, "api_error"),
        (json!({"code": "broken_reply"}), 502, "api_error"),
        (json!({"code": "upstream_refused", "status": 400}), 400, "invalid_request_error"),
        (json!({"code": "upstream_refused", "status": 413}), 413, "request_too_large"),
        (json!({"code": "upstream_refused", "status": 401}), 502, "api_error"),
        (json!({"code": "wrong_api"}), 400, "invalid_request_error"),
        (json!({"code": "not_configured"}), 503, "api_error"),
        (json!({"code": "not_found"}), 422, "invalid_request_error"),
    ] {
        let (script, code) = (json!({"fail": data}), &data["code"]);
        let (chat, messages) = (lab.post(CHAT, &script).await, lab.post(MESSAGES, &script).await);
        let plain = lab.post(ACT, &script).await;
        assert_eq!([chat.status, messages.status, plain.status], [status; 3]);
        assert_eq!(&chat.json()["error"]["code"], code);
        let error = json!({"type": anthropic_type, "code": code, "message": "it failed"});
        assert_eq!(messages.json(), json!({"type": "error", "error": error}));
        assert_eq!(&plain.json()["error"]["data"]["code"], code);
        assert!(plain.text.contains("123456789012345678901"), "{plain:?}");
        assert_eq!(chat.headers.contains_key("x-should-retry"), code == "not_configured");
    }
    let later = lab.post(CHAT, json!({"fail": {"code": "rate_limited", "retry_after": 1.5}})).await;
    assert_eq!(later.headers["retry-after"], "2");
}

#[tokio::test]
async fn the_kernel_s_refusals_have_their_statuses() {
    let lab = Lab::with(|it| it.max_reply_bytes = 1000).await;
    let spec = ScopeSpec::new;
    for (spec, script, status, code) in [
        (spec().budget(Meter::TOKENS, 1), json!({"reserve": 2}), 402, "over_budget"),
        (spec().grant(Grant::new()), json!({}), 403, "denied"),
        (spec(), json!({"result_bytes": 1000}), 413, "too_large"),
        (spec().timeout(Duration::from_millis(10)), json!({"park": true}), 504, "revoked"),
    ] {
        let reply = lab.send(post(lab.start_job(spec).token().expose(), CHAT, script)).await;
        assert_eq!((reply.status, &reply.json()["error"]["code"]), (status, &json!(code)));
    }
}

#[tokio::test]
async fn g14_a_bad_request_is_explained_and_not_echoed() {
    let lab = Lab::new().await;
    let long = format!("a, expected {}", "private ".repeat(100));
    for (path, body, status, explanation) in [
        (CHAT, "private".into(), 400, "not JSON"),
        (CHAT, r#"{"private": 1} private"#.into(), 400, "not JSON"),
        (CHAT, "[".repeat(100_000), 400, "deeper than 128"),
        (CHAT, json!({"park": "private"}).to_string(), 400, "at `park`: expected a boolean"),
        (MESSAGES, json!({"events": long}).to_string(), 400, "at `events`"),
        (MESSAGES, json!("private").to_string(), 400, "invalid params"),
        ("/v1/call/private", "{}".into(), 404, "host.capabilities"),
        ("/v1/private", "{}".into(), 404, "no such route"),
        ("/v1/policy/check", r#"{"private": 1}"#.into(), 400, "give `method`"),
        ("/v1/policy/check", r#"{"method": "private"}"#.into(), 404, "no such method"),
        ("/v1/models", "{}".into(), 405, "only GET"),
    ] {
        let reply = lab.post(path, body).await;
        assert_eq!(reply.status, status, "{reply:#?}");
        assert!(reply.text.contains(explanation) && !reply.text.contains("private"), "{reply:#?}");
    }
}

#[tokio::test]
async fn g14_each_job_has_its_own_limit_on_model_calls_by_any_route() {
    let mut lab = Lab::with(|it| it.max_model_calls = 2).await;
    let streaming = json!({"events": [{"status": 200, "text": "1"}], "park": true});
    let first = lab.write(&lab.text_of(CHAT, streaming)).await;
    let cx = lab.parked().await;
    let _second = lab.write(&lab.text_of("/v1/call/llm.messages", json!({"park": true}))).await;
    lab.parked().await;

    let _third = lab.write(&lab.text_of("/responses", json!({"park": true}))).await;

    let other = lab.start_job(ScopeSpec::new());
    assert_eq!(lab.post(ACT, "{}").await.status, 200);
    assert_eq!(lab.send(post(other.token().expose(), CHAT, "{}")).await.status, 200);
    assert!(lab.parked().now_or_never().is_none());
    drop(first);
    within(cx.cancelled()).await;
    assert_eq!(lab.parked().await.method(), "llm.responses");

    let waiting =
        lab.write(&lab.text_of(CHAT, "{}").replace("Host:", "Connection: close\r\nHost:")).await;
    assert_eq!(lab.post(ACT, "{}").await.status, 200);
    lab.job.close().await.unwrap();
    assert!(read_all(waiting).await.starts_with("HTTP/1.1 401"));
}

#[tokio::test]
async fn each_api_lists_the_aliases_that_speak_it() {
    let lab = Lab::new().await;
    for (header, alias) in [("x-other", "default"), ("anthropic-version", "other")] {
        let request = Request::builder().method(Method::GET).uri("/v1/models?limit=5");
        let request = request.header("host", "localhost").header("x-api-key", lab.token());
        let reply = lab.send(request.header(header, "1").body("".into()).unwrap()).await;
        let listed = reply.json()["data"].as_array().unwrap().clone();
        assert_eq!(listed.iter().map(|model| &model["id"]).collect::<Vec<_>>(), [alias]);
    }
}
