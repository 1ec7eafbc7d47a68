//! Aliases, URLs, and what the host changes in a request.

use serde_json::json;
use tenure_kernel::ErrorKind;
use tenure_llm::{Api, BaseUrl, LimitField, Settings};

use crate::support::{APIS, World, ask, kernel, method, model};
use crate::upstream::{Answer, GREETING, Upstream};

#[tokio::test]
async fn g09_the_host_chooses_the_model_and_the_metadata() {
    for api in APIS {
        let world = World::with(api, |it| it.metadata = [("user_id".into(), "host".into())].into());
        let claims = json!({"user": "x", "metadata": {"user_id": "x"}, "store": true, "Model": "x",
            "models": ["x"], "MAX_TOKENS": 9, "max_tokenſ": 9, "service_tier": "priority",
            "api_base": "x", "n_predict": -1, "novel": [1]});
        assert!(world.call(claims).await.unwrap().to_string().contains(GREETING));
        let expected = json!({"model": "real-model", "metadata": {"user_id": "host"}, "max_tokens": 4096, "novel": [1]});
        assert_eq!(world.sent(), ask(expected));
    }
}

#[tokio::test]
async fn the_output_limit_goes_under_the_name_that_the_server_knows() {
    let (old, new) = ("max_tokens", "max_completion_tokens");
    for (setting, asked, sent) in [
        (None, old, old),
        (None, new, new),
        (Some(LimitField::MaxCompletionTokens), old, new),
        (Some(LimitField::MaxTokens), new, old),
    ] {
        let world = World::with(Api::OpenAi, |model| model.output_limit_field = setting);
        world.call(json!({asked: 9})).await.unwrap();
        assert_eq!(world.sent(), ask(json!({"model": "real-model", sent: 9})));
    }
    let default_at = |url| model(Api::OpenAi, url).output_limit_field;
    assert_eq!(default_at("https://api.openai.com/v1"), Some(LimitField::MaxCompletionTokens));
    assert_eq!(default_at("https://api.openai.com.test/v1"), None);
}

#[tokio::test]
async fn the_host_chooses_the_betas() {
    let world = World::with(Api::Anthropic, |model| model.betas = vec!["a-1".into(), "b".into()]);
    world.call(json!({})).await.unwrap();
    assert_eq!(world.upstream.seen()[0].headers["anthropic-beta"], "a-1,b");

    let world = World::with(Api::Anthropic, |model| model.betas = vec!["a\r\nb: c".into()]);
    assert_eq!(world.call(json!({})).await.unwrap_err().code(), Some("not_configured"));
}

#[tokio::test]
async fn numbers_keep_their_digits_and_members_their_order_both_ways() {
    let world = World::new(Api::OpenAi);
    let odd = r#"{"z":123456789012345678901234567890,"a":0.10,"e":1E2}"#;
    let reply = format!(r#"{{"novel":{odd},"choices":[]}}"#);
    world.upstream.then(Answer::Raw("application/json", reply.clone()));
    assert_eq!(world.call_text(&format!(r#"{{"messages":[],"novel":{odd}}}"#)).await, reply);
    assert!(world.upstream.seen()[0].text.contains(odd));
}

#[tokio::test]
async fn g08_only_the_alias_that_was_judged_is_called() {
    let upstream = Upstream::start();
    let settings = Settings::new()
        .model("default", model(Api::OpenAi, &upstream.url()))
        .model("deep", model(Api::Anthropic, &upstream.url()));
    let kernel = kernel(settings, "llm.*:default");
    let scope = kernel.root().unwrap();

    let denied = scope.call("llm.messages", ask(json!({"model": "deep"}))).await.unwrap_err();
    assert_eq!(denied.kind(), ErrorKind::Denied);
    let wrong = scope.call("llm.messages", ask(json!({}))).await.unwrap_err();
    assert_eq!((wrong.code(), wrong.effect_started()), (Some("wrong_api"), Some(false)));
    assert!(wrong.message().ends_with("one of: deep"), "{wrong}");
    assert!(upstream.seen().is_empty());

    let models = json!([{"alias": "deep", "api": "anthropic", "model": "real-model"},
        {"alias": "default", "api": "openai", "model": "real-model"}]);
    assert_eq!(scope.call("llm.models", json!({})).await.unwrap(), json!({"models": models}));
}

#[tokio::test]
async fn with_no_models_the_methods_say_what_to_configure() {
    let kernel = kernel(Settings::new(), "llm.chat");
    let scope = kernel.root().unwrap();
    let error = scope.call("llm.chat", ask(json!({}))).await.unwrap_err();
    assert_eq!(error.code(), Some("not_configured"));
    assert_eq!(scope.call("llm.models", json!({})).await.unwrap(), json!({"models": []}));
}

#[tokio::test]
async fn a_url_works_with_or_without_its_version() {
    let upstream = Upstream::start();
    let bare = upstream.url().replace("/v1", "");
    for api in APIS {
        for url in [upstream.url(), upstream.url() + "/", bare.replace("127.0.0.1", "localhost")] {
            let kernel = kernel(Settings::new().model("default", model(api, &url)), "llm.*");
            kernel.root().unwrap().call(method(api), ask(json!({}))).await.unwrap();
        }
    }
    assert_eq!(upstream.seen().len(), 6);
}

#[test]
fn a_url_is_https_or_loopback_and_holds_no_credentials() {
    for url in
        ["https://a.test", "http://[::1]:1", "http://127.9.9.9", "https://a.test/?api-version=1"]
    {
        assert!(url.parse::<BaseUrl>().is_ok(), "{url}");
    }
    for url in [
        "",
        "a.test",
        "http://a.test",
        "http://localhost.a.test",
        "http://127.0.0.1.a.test",
        "ftp://localhost",
        "https://hunter2@a.test",
        "https://:hunter2@a.test",
        "https://a.test/?key=hunter2",
        "https://a.test/#hunter2",
    ] {
        assert!(!url.parse::<BaseUrl>().unwrap_err().to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn a_field_that_the_host_reads_must_be_valid() {
    let world = World::new(Api::OpenAi);
    for (field, value) in [
        ("messages", json!("hi")),
        ("max_tokens", json!(-1)),
        ("n", json!(0)),
        ("n", json!("9")),
        ("stream", json!(1)),
    ] {
        let error = world.call(json!({field: value})).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.detail("path")),
            (ErrorKind::InvalidParams, Some(&json!(field)))
        );
    }
    assert!(world.upstream.seen().is_empty());
    world.call(json!({"max_tokens": null, "n": null, "stream": null})).await.unwrap();
}
