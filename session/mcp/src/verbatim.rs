//! Content blocks, carried past rmcp as they are.
//!
//! Its types keep only the members that it knows, in its own order. So the blocks travel in the
//! result's `_meta`, and are put back once rmcp has written the message.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

/// No tool can set it, since the tool layer takes keys with this prefix out of a tool's `_meta`.
const KEY: &str = "tenure/content";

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

/// The JSON of `message` with its blocks in place, unless they are there already.
pub(crate) fn restore(message: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(message, KEY.as_bytes())?;
    let mut message: Value = serde_json::from_slice(message).ok()?;
    let result = message.get_mut("result")?.as_object_mut()?;
    let meta = result.get_mut("_meta")?.as_object_mut()?;
    let blocks = meta.shift_remove(KEY)?;
    if meta.is_empty() {
        result.shift_remove("_meta");
    }
    result.insert("content".to_owned(), blocks);
    serde_json::to_vec(&message).ok()
}

/// As [`restore`], for one server-sent event, which rmcp begins with the message on one line.
pub(crate) fn restore_event(event: &[u8]) -> Option<Vec<u8>> {
    let data = event.strip_prefix(b"data: ")?;
    let (message, rest) = data.split_at(memchr::memchr(b'\n', data)?);
    Some([b"data: ", &restore(message)?[..], rest].concat())
}
