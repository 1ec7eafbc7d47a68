//! Which placeholders come back as their secrets, and how those are spelled.

use serde_json::{Value, json};
use tenure_kernel::{ErrorKind, ScopeSpec};
use tenure_llm::Api;

use super::{TOKEN, masked, private_key, starred};
use crate::support::{APIS, SECRET, World};
use crate::upstream::{Answer, KEY};

/// What the guest gets if the model says `text`, streamed or not.
async fn said(world: &World, text: &str) -> String {
    world.upstream.then(Answer::Text(text.into())).then(Answer::Text(text.into()));
    let [plain, streamed] =
        [world.call(json!({})).await, world.stream(json!({})).await.0].map(|it| {
            let reply = it.unwrap();
            let openai = reply["choices"][0]["message"]["content"].as_str();
            openai.or(reply["content"][0]["text"].as_str()).unwrap().to_owned()
        });
    assert_eq!(plain, streamed);
    plain
}

/// What the guest gets if the model has a tool write `text`, streamed or not.
async fn written(world: &World, text: &str) -> String {
    let call = Answer::Tool("write".into(), json!({"text": text}));
    world.upstream.then(call.clone()).then(call);
    let [plain, streamed] =
        [world.call(json!({})).await, world.stream(json!({})).await.0].map(|it| {
            let reply = it.unwrap();
            let openai = &reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"];
            let input = openai.as_str().map(|text| text.parse::<Value>().unwrap());
            input.as_ref().unwrap_or(&reply["content"][0]["input"])["text"]
                .as_str()
                .unwrap()
                .to_owned()
        });
    assert_eq!(plain, streamed);
    plain
}

#[tokio::test]
async fn g14_a_file_that_the_model_edits_keeps_its_secrets() {
    let key = private_key(&[&"MIIEvQ+/".repeat(8), "Ab=="]);
    let config = json!({"debug": false, "token": TOKEN, "password": SECRET, "key": key});
    let config = serde_json::to_string_pretty(&config).unwrap();
    // As PHP would write it.
    let ascii = config.replace('/', r"\/").replace('é', r"\u00e9");
    for api in APIS {
        let world = World::new(api);
        for file in [&config, &ascii] {
            let edited = masked(&world, file).await.replace("false", "true");
            assert_eq!(written(&world, &edited).await, file.replace("false", "true"));
            assert_eq!(said(&world, &edited).await, file.replace("false", "true"));
        }
        for request in world.upstream.seen() {
            assert!(!["aB3xQ9", "orchard", "MIIE"].iter().any(|it| request.text.contains(it)));
        }
    }
}

#[tokio::test]
async fn a_secret_is_escaped_for_where_the_model_puts_it() {
    let quote = |text: &str| json!(text).to_string();
    let unquote = |text: &str| serde_json::from_str::<String>(text).unwrap();
    for api in APIS {
        let world = World::new(api);
        let bare = masked(&world, SECRET).await;
        assert_eq!(written(&world, &quote(&bare)).await, quote(SECRET));
        assert_eq!(written(&world, &quote(&quote(&bare))).await, quote(&quote(SECRET)));
        assert_eq!(masked(&world, &quote(SECRET)).await, quote(&bare));
        let as_ascii = masked(&world, &quote(SECRET).replace('é', r"\u00e9")).await;
        assert_eq!(written(&world, &unquote(&as_ascii)).await, SECRET);
    }
}

#[tokio::test]
async fn g14_a_placeholder_is_stable_in_its_scope_and_means_nothing_in_another() {
    for api in APIS {
        let mut world = World::new(api);
        let parent = world.scope.clone();
        let [first, second] = [(); 2].map(|()| parent.open(ScopeSpec::new()).unwrap());
        world.scope = first.clone();
        let placeholder = masked(&world, TOKEN).await;
        assert_ne!(masked(&world, &format!("{TOKEN}x")).await, placeholder);
        assert_eq!(masked(&world, TOKEN).await, placeholder);

        for other in [second, parent, first.open(ScopeSpec::new()).unwrap()] {
            world.scope = other;
            assert_ne!(masked(&world, TOKEN).await, placeholder);
            assert_eq!(said(&world, &placeholder).await, placeholder);
        }
        world.scope = first;
        assert_eq!(said(&world, &placeholder).await, TOKEN);
    }
}

#[tokio::test]
async fn g14_a_key_of_the_hosts_never_comes_back() {
    for api in APIS {
        let world = World::new(api);
        assert_eq!(said(&world, &format!("it is {KEY}.")).await, "it is ***.");
        for text in [KEY.to_owned(), format!("{SECRET}{KEY}"), format!("{TOKEN}{KEY}")] {
            let placeholder = masked(&world, &text).await;
            assert_eq!(starred(&placeholder), "***");
            assert_eq!(said(&world, &placeholder).await, placeholder);
        }
    }
}

#[tokio::test]
async fn g14_what_a_scope_remembers_is_bounded() {
    let world = World::new(Api::OpenAi);
    let large = |letter: &str| format!("sk-{}", letter.repeat(600_000));
    let [first, second] = [large("a"), large("b")];
    let refusal = world.call(json!({"novel": [first, second]})).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidParams);
    assert_eq!(refusal.detail("limit"), Some(&json!(1 << 20)));
    assert!(world.upstream.seen().is_empty());

    let [older, newer] = [masked(&world, &first).await, masked(&world, &second).await];
    assert!(said(&world, &format!("{older} {newer}")).await == format!("{older} {second}"));
    assert_eq!(masked(&world, &first).await, older);

    world.upstream.then(Answer::Text(older.repeat(120)));
    assert_eq!(world.call(json!({})).await.unwrap_err().code(), Some("broken_reply"));
}
