//! Providers that fail.

use std::time::Duration;

use serde_json::json;
use tenure_llm::{Api, Settings};

use crate::support::{APIS, TOKENS, World, ask, events, kernel, model};
use crate::upstream::{Answer, KEY, Upstream};

#[tokio::test]
async fn each_status_has_its_code_and_a_refusal_costs_nothing() {
    for api in APIS {
        let (world, elsewhere) = (World::new(api), Upstream::start());
        let status = |status| Answer::Status(status, format!("about {KEY}"));
        for (answer, code, status) in [
            (Answer::RateLimited(7), "rate_limited", 429),
            (Answer::Bare(429, "retry-after-ms: 6200".into()), "rate_limited", 429),
            (status(408), "upstream_timeout", 408),
            (status(503), "upstream_error", 503),
            (status(400), "upstream_refused", 400),
            (status(401), "upstream_error", 401),
            (status(403), "upstream_error", 403),
            (status(529), "upstream_error", 529),
            (Answer::Bare(307, format!("location: {}", elsewhere.url())), "upstream_error", 307),
        ] {
            world.upstream.then(answer);
            let error = world.call(json!({})).await.unwrap_err();
            assert_eq!((error.code(), error.detail("status")), (Some(code), Some(&json!(status))));
            assert_eq!(error.detail("retry_after"), (status == 429).then_some(&json!(7)));
            assert!(!format!("{error:?}").contains(KEY), "{error:?}");
        }
        assert_eq!((world.spent(), elsewhere.seen().len()), (0, 0));
    }
}

#[tokio::test]
async fn a_request_that_failed_after_it_may_have_been_read_costs_its_input() {
    for (status, code) in [(500, "upstream_error"), (504, "upstream_timeout")] {
        let world = World::new(Api::OpenAi);
        world.upstream.then(Answer::Status(status, "oops".into()));
        assert_eq!(world.call(json!({})).await.unwrap_err().code(), Some(code));
        assert_eq!(world.spent(), 18);
    }
}

#[tokio::test]
async fn a_message_is_complete_at_its_last_event_whatever_the_connection_does() {
    let world = World::new(Api::Anthropic);
    for answer in [Answer::Cut(10), Answer::Stall(10)] {
        world.upstream.then(answer);
        assert_eq!(world.stream(json!({})).await.0.unwrap()["stop_reason"], "end_turn");
    }
}

#[tokio::test]
async fn g14_a_key_that_was_given_as_its_variable_is_not_shown() {
    let world = World::with(Api::OpenAi, |model| *model = model.clone().key_env("gsk_Plum7"));
    let error = world.call(json!({})).await.unwrap_err();
    assert!(error.message().contains("key_env") && !error.message().contains("Plum"), "{error}");
}

#[tokio::test]
async fn garbage_and_cut_replies_are_broken() {
    for api in APIS {
        let world = World::new(api);
        for stream in [false, true] {
            for answer in [
                Answer::Cut(3),
                Answer::Raw("text/html", "<html>".into()),
                Answer::Raw("application/json", "[1]".into()),
                Answer::Raw("application/json", "{\"a\\".into()),
                Answer::Raw("text/event-stream", "data: {oops\n\n".into()),
                events(&[
                    json!({"choices": [{"delta": {"content": "unfinished"}}], "type": "ping"}),
                ]),
            ] {
                world.upstream.then(answer.clone());
                let error = world.call(json!({"stream": stream})).await.unwrap_err();
                assert_eq!(error.code(), Some("broken_reply"), "{answer:?}: {error}");
            }
        }
    }
}

#[tokio::test]
async fn an_error_event_fails_the_call_and_is_not_passed_on() {
    let world = World::new(Api::Anthropic);
    for (kind, code) in
        [("overloaded_error", "upstream_error"), ("rate_limit_error", "rate_limited")]
    {
        world.upstream.then(events(&[json!({"type": "error", "error": {"type": kind}})]));
        let (outcome, progress) = world.stream(json!({})).await;
        assert_eq!((outcome.unwrap_err().code(), progress.len()), (Some(code), 0));
    }
}

#[tokio::test]
async fn g14_replies_and_events_are_bounded() {
    let world = World::with(Api::OpenAi, |model| model.max_reply_bytes = 100);
    for stream in [false, true] {
        let error = world.call(json!({"stream": stream})).await.unwrap_err();
        assert_eq!(error.detail("limit"), Some(&json!(100)));
    }
    let world = World::new(Api::OpenAi);
    world.upstream.then(Answer::Raw("text/event-stream", "x".repeat(5 << 20)));
    assert!(world.stream(json!({})).await.0.unwrap_err().message().contains("over 4 MiB"));
}

#[tokio::test]
async fn a_silent_provider_times_out() {
    let brief = Duration::from_millis(200);
    let world = World::with(Api::OpenAi, |model| model.timeout = brief);
    world.upstream.then(Answer::Hang);
    assert_eq!(world.call(json!({})).await.unwrap_err().code(), Some("upstream_timeout"));

    let world = World::with(Api::OpenAi, |model| model.idle_timeout = brief);
    world.upstream.then(Answer::Stall(2));
    let error = world.stream(json!({})).await.0.unwrap_err();
    assert!(error.code() == Some("upstream_timeout") && error.message().contains("idle_timeout"));
}

#[tokio::test]
async fn a_provider_that_cannot_be_reached_costs_nothing() {
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    for scheme in ["http", "https"] {
        let model = model(Api::OpenAi, &format!("{scheme}://{}", deaf.local_addr().unwrap()));
        let kernel = kernel(Settings::new().model("default", model), "llm.*");
        let scope = kernel.root().unwrap();
        let error = scope.call("llm.chat", ask(json!({}))).await.unwrap_err();
        assert_eq!(error.code(), Some("upstream_error"), "{error}");
        assert_eq!(scope.remaining(tenure_kernel::Meter::TOKENS), Some(TOKENS));
    }
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn a_refusal_keeps_its_words_and_its_code_though_the_prompt_has_them_too() {
    let said = "prompt is too long: 210000 tokens > 200000 maximum";
    let body = json!({"error": {"type": "invalid_request_error", "code": "context_length_exceeded", "message": said}});
    for api in APIS {
        let world = World::new(api);
        world.upstream.then(Answer::Http(400, "x-should-retry: false", body.to_string()));
        let error =
            world.call(json!({"messages": [{"content": body.to_string()}]})).await.unwrap_err();
        assert!(error.message().ends_with(said), "{error}");
        assert_eq!(error.detail("upstream_code").unwrap(), "context_length_exceeded");
        assert_eq!(error.detail("body").unwrap(), &body);
        assert_eq!(error.detail("headers").unwrap()["x-should-retry"], "false");
    }
}

#[tokio::test]
async fn the_reason_is_shown_whatever_the_shape_of_the_error() {
    let world = World::new(Api::OpenAi);
    for (body, shown) in [
        (
            r#"[{"error":{"code":400,"message":"No such field.","status":"INVALID_ARGUMENT"}}]"#,
            "(INVALID_ARGUMENT): No such field.",
        ),
        (
            r#"{"object":"error","message":{"detail":[{"msg":"Extra inputs"}]},"type":"invalid"}"#,
            "Extra inputs",
        ),
        (r#"{"detail":"Not like that"}"#, ": Not like that"),
        (r#"{"error":"No model loaded"}"#, ": No model loaded"),
        ("<h1>Bad\x1b request</h1>", "<h1>Bad  request</h1>"),
    ] {
        world.upstream.then(Answer::Http(422, "", body.into()));
        let error = world.call(json!({})).await.unwrap_err();
        assert!(error.message().contains(shown), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_refuses_to_report_usage_is_asked_only_once() {
    let refusal = Answer::Status(422, "stream_options: extra inputs are not permitted".into());
    let world = World::new(Api::OpenAi);
    // A request that fails either way proves nothing about the server.
    world.upstream.then(refusal.clone()).then(refusal.clone()).then(refusal.clone());
    assert_eq!(world.stream(json!({})).await.0.unwrap_err().code(), Some("upstream_refused"));
    for _ in 0..2 {
        world.stream(json!({})).await.0.unwrap();
    }
    assert!(world.spent() > 0);
    world.upstream.then(refusal);
    world.stream(json!({"stream_options": {"include_usage": true}})).await.0.unwrap_err();
    let asked =
        Vec::from_iter(world.upstream.seen().iter().map(|it| it.text.contains("include_usage")));
    assert_eq!(asked, [true, false, true, false, false, true]);
}
