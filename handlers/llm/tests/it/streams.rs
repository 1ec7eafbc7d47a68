//! Events as progress, and the whole reply after them.

use serde_json::{Value, json};
use tenure_llm::Api;

use crate::support::{APIS, World, events};
use crate::upstream::Answer;

#[tokio::test]
async fn a_stream_adds_up_to_the_plain_reply() {
    let tool = Answer::Tool("read".into(), json!({"path": "é😀/a \"b\".txt", "limit": 3}));
    for api in APIS {
        for answer in [Answer::Text("Grüße 😀\n".repeat(60)), tool.clone()] {
            let world = World::new(api);
            world.upstream.then(answer.clone()).then(answer.clone()).then(answer);
            let plain = world.call(json!({})).await.unwrap();
            assert_eq!(world.stream(json!({})).await.0.unwrap(), plain);
            assert_eq!(world.call(json!({"stream": true})).await.unwrap(), plain);
            assert_eq!(world.spent(), 3 * 18);
        }
    }
}

#[tokio::test]
async fn events_keep_their_names_and_order() {
    let (_, progress) = World::new(Api::Anthropic).stream(json!({})).await;
    let mut names: Vec<&Value> = progress.iter().map(|it| &it["event"]).collect();
    assert!(progress.iter().all(|it| it["event"] == it["data"]["type"]));
    names.dedup();
    let expected = [
        "message_start",
        "content_block_start",
        "ping",
        "content_block_delta",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ];
    assert_eq!(names, expected);
}

#[tokio::test]
async fn the_chunk_without_choices_reaches_only_a_guest_that_asked_for_it() {
    let world = World::new(Api::OpenAi);
    let (_, unasked) = world.stream(json!({"stream_options": {"include_usage": false}})).await;
    assert!(
        unasked.iter().all(|it| it.get("event").is_none() && it["data"]["choices"][0].is_object())
    );
    let (_, asked) = world.stream(json!({"stream_options": {"include_usage": true}})).await;
    assert_eq!(asked[..asked.len() - 1], unasked);
    assert_eq!(asked.last().unwrap()["data"]["usage"]["total_tokens"], 18);
}

#[tokio::test]
async fn thinking_citations_and_long_numbers_are_assembled() {
    let start = |index: u8, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta =
        |index: u8, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let world = World::new(Api::Anthropic);
    world.upstream.then(events(&[
        json!({"type": "message_start", "message": {"content": []}}),
        start(0, json!({"type": "thinking", "thinking": ""})),
        delta(0, json!({"type": "thinking_delta", "thinking": "H"})),
        delta(0, json!({"type": "thinking_delta", "thinking": "m"})),
        delta(0, json!({"type": "signature_delta", "signature": "s"})),
        start(1, json!({"type": "text", "text": ""})),
        delta(1, json!({"type": "citations_delta", "citation": {"n": 1}})),
        json!({"type": "novel"}),
        start(2, json!({"type": "tool_use", "input": {}})),
        delta(2, json!({"type": "input_json_delta", "partial_json": "{\"n\":0.10}"})),
        json!({"type": "message_stop"}),
    ]));
    assert_eq!(
        world.call_text(r#"{"messages":[],"stream":true}"#).await,
        r#"{"content":[{"signature":"s","thinking":"Hm","type":"thinking"},{"citations":[{"n":1}],"text":"","type":"text"},{"type":"tool_use","input":{"n":0.10}}]}"#
    );
}

#[tokio::test]
async fn interleaved_choices_and_tool_calls_stay_apart() {
    let piece = |choice: u8, call: u8, text: &str| {
        json!({"choices": [{"index": choice, "finish_reason": "tool_calls",
        "delta": {"role": "assistant", "tool_calls": [{"index": call, "function": {"arguments": text}}]}}]})
    };
    let world = World::new(Api::OpenAi);
    world.upstream.then(events(&[
        piece(1, 0, "x"),
        piece(0, 1, "c"),
        piece(0, 0, "a"),
        piece(0, 1, "d"),
        piece(0, 0, "b"),
    ]));
    let reply = world.stream(json!({"n": 2})).await.0.unwrap();
    let message = |calls: &[&str]| {
        json!({"role": "assistant", "content": null,
        "tool_calls": calls.iter().map(|it| json!({"function": {"arguments": it}})).collect::<Value>()})
    };
    assert_eq!(reply["choices"][0]["message"], message(&["ab", "cd"]));
    assert_eq!(reply["choices"][1]["message"], message(&["x"]));
}

#[tokio::test]
async fn every_line_ending_comments_and_split_data_are_read() {
    let text = "\u{feff}data:{\"choices\":\ndata: [{\"delta\":{\"content\":\"hi\"}}]}\nid: 1\n\n: wait\n\ndata: [DONE]\n\n";
    let world = World::new(Api::OpenAi);
    for ending in ["\n", "\r\n", "\r"] {
        world.upstream.then(Answer::Raw("text/event-stream", text.replace('\n', ending)));
        let (reply, progress) = world.stream(json!({})).await;
        assert_eq!(
            (&reply.unwrap()["choices"][0]["message"]["content"], progress.len()),
            (&json!("hi"), 1)
        );
    }
}
