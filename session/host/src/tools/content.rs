//! MCP's content blocks, which are also the form of every tool's result.

use serde_json::{Value, json};
use tenure_support::numbers::with_digits;

use super::fit::{Cuts, room_for};

pub(super) fn text_block(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

/// Whether `content` is meant as blocks, though some may be of a kind that is not known here.
pub(super) fn has_blocks(content: &Value) -> bool {
    content.as_array().is_some_and(|blocks| blocks.is_empty() || blocks.iter().any(is_block))
}

/// What no client would take for a block becomes text.
pub(super) fn into_blocks(content: Value, digits: &Value) -> Value {
    let into_block = |(at, item): (usize, Value)| match is_block(&item) {
        true => item,
        false => text_block(with_digits(&item, &digits[at])),
    };
    match content {
        Value::Array(items) => items.into_iter().enumerate().map(into_block).collect(),
        other => json!([text_block(with_digits(&other, digits))]),
    }
}

fn is_block(block: &Value) -> bool {
    let has = |pointer| block.pointer(pointer).is_some_and(Value::is_string);
    match block["type"].as_str() {
        Some("text") => has("/text"),
        Some("image" | "audio") => has("/data") && has("/mimeType"),
        Some("resource") => {
            has("/resource/uri") && (has("/resource/text") || has("/resource/blob"))
        }
        Some("resource_link") => has("/uri") && has("/name"),
        _ => false,
    }
}

/// Cuts the blocks that a model reads as text. Images, sounds and blobs stay whole, and do not count.
pub(super) fn fit(mut blocks: Value, digits: &Value, room: usize, cuts: &mut Cuts) -> Vec<Value> {
    let is_media = |it: &&mut Value| it["data"].is_string() || it["resource"]["blob"].is_string();
    let media = blocks.as_array_mut().into_iter().flatten().filter(is_media).map(Value::take);
    let mut media = Vec::from_iter(media).into_iter();
    let room = room_for(&blocks, digits, room);
    cuts.fit(&mut blocks, room, "content");
    let Value::Array(blocks) = blocks else { return Vec::new() };
    blocks.into_iter().filter_map(|it| if it.is_null() { media.next() } else { Some(it) }).collect()
}

/// A block as text. One that has none is named.
pub(super) fn as_text(block: &Value) -> String {
    let first = |pointers: &[&str]| pointers.iter().find_map(|it| block.pointer(it)?.as_str());
    first(&["/text", "/resource/text"]).map(str::to_owned).unwrap_or_else(|| {
        let about = first(&["/uri", "/resource/uri", "/mimeType"]).unwrap_or_default();
        format!("[{}: {about:.300}]", first(&["/type"]).unwrap_or_default())
    })
}
