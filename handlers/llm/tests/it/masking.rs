//! Secrets stay out of requests, and the key out of replies.

use proptest::prelude::*;
use serde_json::{Value, json};
use tenure_llm::Api;
use tenure_testkit::Seeded;

use crate::support::{APIS, SECRET, World};
use crate::upstream::{Answer, KEY};

async fn sent_as(world: &World, value: Value) -> Value {
    world.call(json!({"novel": value})).await.unwrap();
    world.sent()["novel"].take()
}

#[tokio::test]
async fn g14_secrets_are_masked_wherever_they_stand() {
    let everywhere = |it: &str| {
        json!({
            "system": format!("use {it} now"),
            "tools": [{"description": it, "input_schema": {"properties": {it: {"enum": [it]}}}}],
            "messages": [{"tool_calls": [{"function": {"arguments": json!({"a": format!("x\n{it}")}).to_string()}}]},
                {"content": [{"type": "tool_result", "content": format!("KEY={it}\n")}]}],
            it: 1,
        })
    };
    let shaped = [("sk-ant-api03-", 40), ("ghp_", 36), ("AIza", 35), ("xoxb-", 24)]
        .map(|(prefix, length)| format!("{prefix}{}", &"aB3xQ9".repeat(9)[..length]));
    let others = [SECRET.into(), KEY.into(), format!("AKIA{}", "AB12".repeat(4))];
    for api in APIS {
        let world = World::new(api);
        for secret in shaped.iter().chain(&others) {
            world.call(everywhere(secret)).await.unwrap();
            let mut expected = everywhere("***");
            (expected["model"], expected["max_tokens"]) = (json!("real-model"), json!(4096));
            assert_eq!(world.sent(), expected, "{secret}");
        }
    }
}

#[tokio::test]
async fn g14_escaped_forms_are_masked_and_the_rest_keeps_its_spelling() {
    let world = World::new(Api::OpenAi);
    let escaped: String = SECRET.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
    let in_url = "plum%2F%22orchard%22%20%C3%A9%F0%9F%98%80%2B7";
    let nested = escaped.replace('\\', "\\\\");
    world
        .call_text(&format!(r#"{{"messages":["\u00e9\ud83d {escaped} \/{nested} {in_url}"]}}"#))
        .await;
    let sent = &world.upstream.seen()[0].text;
    assert!(sent.contains(r#"["\u00e9\ud83d *** \/*** ***"]"#), "{sent}");
}

#[tokio::test]
async fn g14_a_private_key_is_masked_whole_or_cut() {
    let world = World::new(Api::OpenAi);
    let (line, label) = ("MIIEvQ+/".repeat(8), "RSA PRIVATE KEY-----");
    let whole = format!("-----BEGIN {label}\n{line}\n{line}\nAb==\n-----END {label}");
    assert_eq!(
        sent_as(&world, json!(whole)).await,
        format!("-----BEGIN {label}\n***-----END {label}")
    );
    let cut = format!("-----BEGIN {label}\n{line}\n{line}\n[cut]");
    assert_eq!(sent_as(&world, json!(cut)).await, format!("-----BEGIN {label}\n***\n[cut]"));
    let nested = sent_as(&world, json!(json!(whole).to_string())).await;
    assert!(!nested.as_str().unwrap().parse::<Value>().unwrap().to_string().contains("MIIE"));
}

#[tokio::test]
async fn ordinary_code_and_images_stay_whole() {
    let data = "iVBORw0K".repeat(40);
    let ordinary = json!([
        "from hub import hf_hub_download_with_retries; npm_package_config_port_8080",
        "<div class=\"sk-fading-circle-container\">task-0123456789abcdefABCDEF</div>",
        "password = input(); headers = {'Authorization': f'Bearer {token}'}",
        "if text.starts_with(\"-----BEGIN PRIVATE KEY-----\") { parse(text) }",
        format!("data:image/png;base64,{data}/AIza{data}+AKIA{}/{data}", "AB12".repeat(4)),
    ]);
    assert_eq!(sent_as(&World::new(Api::OpenAi), ordinary.clone()).await, ordinary);
}

#[tokio::test]
async fn g14_the_key_does_not_come_back() {
    for api in APIS {
        let world = World::new(api);
        let answer = Answer::Text(format!("it is {KEY}."));
        world.upstream.then(answer.clone()).then(answer);
        for stream in [false, true] {
            let reply = world.call(json!({"stream": stream})).await.unwrap();
            assert!(reply.to_string().contains("it is ***."), "{reply}");
        }
    }
}

#[test]
fn g14_masking_nested_json_changes_the_secret_and_nothing_else() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let world = runtime.block_on(async { World::new(Api::OpenAi) });
    let noise = r#"[a-cnu0-9 "\\/\n\t\x00é😀]{0,12}"#;
    Seeded::cases(128).check((noise, noise, 0..4), |(before, after, depth)| {
        let nest = |middle: &str| {
            let text = json!(format!("{before} {middle}{after}"));
            (0..depth).fold(text, |inner, _| json!(json!({"a": inner}).to_string()))
        };
        prop_assert_eq!(runtime.block_on(sent_as(&world, nest(SECRET))), nest("***"));
        Ok(())
    });
}
