//! Fuzz checks of server-sent events, and of the assembly of a reply from them.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use serde_json::{Value, json};
use tenure_support::fuzz::{SEPARATOR, is_json, pieces, tree};

use crate::operation::Operation;
use crate::stream::{Assembly, Events};

pub fn check(input: &[u8]) {
    let [mode, split, bytes @ ..] = input else { return };
    if mode % 2 == 0 {
        check_any_stream(bytes, *split);
    } else if let Ok(text) = str::from_utf8(bytes) {
        check_sound_stream(text, *split, ["\n", "\r\n", "\r"][usize::from(mode % 3)]);
    }
}

/// The name and the data of each event, unless the stream is refused.
fn events<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<(Option<String>, String)>> {
    let (mut reader, mut events) = (Events::default(), Vec::new());
    for chunk in chunks {
        events.extend(reader.push(chunk).ok()?.into_iter().map(|event| (event.name, event.data)));
    }
    Some(events)
}

fn assemble(operation: Operation, bytes: &[u8], split: u8) -> Option<String> {
    let mut assembly = Assembly::new(operation);
    for (_, data) in events(pieces(bytes, split))? {
        assembly.add(&data, &tree(&data).unwrap_or_default()).then_some(())?;
    }
    assembly.finish().ok()
}

fn check_any_stream(bytes: &[u8], split: u8) {
    assert_eq!(events(pieces(bytes, split)), events([bytes]));
    for (operation, list) in [
        (Operation::Chat, "choices"),
        (Operation::Messages, "content"),
        (Operation::Responses, "output"),
    ] {
        if let Some(reply) = assemble(operation, bytes, split) {
            assert!(tree(&reply).map_or(is_json(&reply), |reply| reply[list].is_array()));
        }
    }
}

/// Sends each field of `text` as one piece of a reply's words, and of a tool's arguments.
fn check_sound_stream(text: &str, split: u8, end: &str) {
    let send = |operation, events: Vec<Value>| {
        let stream = String::from_iter(events.iter().map(|it| format!("data: {it}{end}{end}")));
        assemble(operation, stream.as_bytes(), split).expect("the stream is sound")
    };
    let whole = text.replace(SEPARATOR, "");

    let chunks = text.split(SEPARATOR).map(|piece| {
        let call = json!({"index": 0, "function": {"arguments": piece}});
        json!({"choices": [{"delta": {"content": piece, "tool_calls": [call]}}]})
    });
    let last = json!({"choices": [{"finish_reason": "stop"}]});
    let reply = tree(send(Operation::Chat, chunks.chain([last]).collect())).unwrap();
    let message = &reply["choices"][0]["message"];
    assert_eq!(message["content"], whole);
    assert_eq!(message["tool_calls"][0]["function"]["arguments"], whole);

    let mut events = vec![
        json!({"type": "message_start", "message": {"content": []}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"input": {}}}),
    ];
    events.extend(text.split(SEPARATOR).map(|piece| {
        let delta = json!({"text": piece, "partial_json": piece});
        json!({"type": "content_block_delta", "index": 0, "delta": delta})
    }));
    events.push(json!({"type": "message_stop"}));
    let reply = send(Operation::Messages, events);
    let input = if is_json(&whole) { whole.trim() } else { "" };
    assert!(is_json(&reply) && reply.contains(&format!(r#""input":{input}"#)), "{reply}");
    assert!(tree(&reply).is_none_or(|reply| reply["content"][0]["text"] == whole), "{reply}");
}
