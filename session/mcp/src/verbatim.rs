//! The parts of a result that rmcp would change, carried past it as they are.
//!
//! Its types keep only the members that it knows, in its own order, and round large integers. So
//! those parts travel in the result's `_meta`, and are put back once rmcp has written the message.

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// No tool can set it, since the tool layer takes keys with this prefix out of a tool's `_meta`.
const KEY: &str = "tenure/content";
/// It begins with [`KEY`], so that one search finds either.
const STRUCTURED_KEY: &str = "tenure/content/structured";

#[derive(Serialize)]
struct Restored {
    #[serde(flatten)]
    rest: Map<String, Value>,
    result: RestoredResult,
}

#[derive(Serialize)]
struct RestoredResult {
    #[serde(flatten)]
    rest: Map<String, Value>,
    #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
    structured: Option<Box<RawValue>>,
}

pub(crate) fn set_content(result: &mut CallToolResult, blocks: &[Value]) {
    let plain_text = |block: &Value| {
        let members = block.as_object().filter(|it| it.keys().eq(["type", "text"]))?;
        members["text"].as_str().map(ContentBlock::text)
    };
    match blocks.iter().map(plain_text).collect() {
        Some(content) => result.content = content,
        None => drop(result.meta.get_or_insert_default().insert(KEY.to_owned(), blocks.into())),
    }
}

pub(crate) fn set_structured(result: &mut CallToolResult, text: &str) {
    result.structured_content = None;
    result.meta.get_or_insert_default().insert(STRUCTURED_KEY.to_owned(), text.into());
}

/// The JSON of `message` with those parts in place, unless they are there already.
pub(crate) fn restore(message: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(message, KEY.as_bytes())?;
    let mut rest: Map<String, Value> = serde_json::from_slice(message).ok()?;
    let Value::Object(mut result) = rest.shift_remove("result")? else { return None };
    let meta = result.get_mut("_meta")?.as_object_mut()?;
    let (blocks, text) = (meta.shift_remove(KEY), meta.shift_remove(STRUCTURED_KEY));
    blocks.as_ref().or(text.as_ref())?;
    if meta.is_empty() {
        result.shift_remove("_meta");
    }
    result.extend(blocks.map(|blocks| ("content".to_owned(), blocks)));
    let structured = text.and_then(|text| serde_json::from_str(text.as_str()?).ok());
    serde_json::to_vec(&Restored { rest, result: RestoredResult { rest: result, structured } }).ok()
}

/// As [`restore`], for one server-sent event, which rmcp begins with the message on one line.
pub(crate) fn restore_event(event: &[u8]) -> Option<Vec<u8>> {
    let data = event.strip_prefix(b"data: ")?;
    let (message, rest) = data.split_at(memchr::memchr(b'\n', data)?);
    Some([b"data: ", &restore(message)?[..], rest].concat())
}
