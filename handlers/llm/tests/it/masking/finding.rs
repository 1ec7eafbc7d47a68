//! What is masked in a request, and what is not.

use proptest::prelude::*;
use serde_json::json;
use tenure_llm::Api;
use tenure_testkit::Seeded;

use super::{TOKEN, masked, private_key, sent_as, starred, starred_json};
use crate::support::{APIS, SECRET, World};
use crate::upstream::KEY;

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
            let sent = starred_json(&world.sent());
            for (name, expected) in everywhere("***").as_object().unwrap() {
                assert_eq!(sent[name], *expected, "{secret}");
            }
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
    let sent = starred(&world.upstream.seen()[0].text);
    assert!(sent.contains(r#"["\u00e9\ud83d *** \/*** ***"]"#), "{sent}");
}

#[tokio::test]
async fn g14_a_private_key_is_masked_line_by_line() {
    let line = "MIIEvQ+/".repeat(8);
    let (key, stars) = (private_key(&[&line, &line, "Ab=="]), private_key(&["***"; 3]));
    let layouts: [fn(&str) -> String; 6] = [
        |key| key.to_owned(),
        |key| key.replace('\n', " "),
        |key| json!(json!(key).to_string()).to_string(),
        |key| key.lines().map(|line| format!("+{line}\r\n")).collect(),
        |key| key.lines().zip(1..).map(|(line, number)| format!("{number:6}\t{line}\n")).collect(),
        |key| key.lines().take(3).chain(["[cut]"]).map(|line| format!("  {line}\n")).collect(),
    ];
    for layout in layouts {
        let sent = masked(&World::new(Api::OpenAi), &layout(&key)).await;
        assert_eq!(starred(&sent), layout(&stars));
    }
}

#[tokio::test]
async fn g14_a_secret_stays_masked_where_its_format_no_longer_shows() {
    let world = World::new(Api::OpenAi);
    let (line, long) = ("MIIEvQ+/".repeat(8), format!("sk-{}", "aB3xQ9k".repeat(50)));
    let elsewhere = format!("{line} x{TOKEN} x{long}");
    let both = json!([elsewhere, private_key(&[&line]), TOKEN, long]);
    let first = sent_as(&world, both.clone()).await;
    assert_eq!(starred_json(&first[0]), "*** x*** x***");
    assert_eq!(sent_as(&world, both).await, first);
    assert_eq!(masked(&world, &elsewhere).await, first[0]);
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
        let sent = runtime.block_on(sent_as(&world, nest(SECRET)));
        prop_assert_eq!(starred_json(&sent), nest("***"));
        Ok(())
    });
}
