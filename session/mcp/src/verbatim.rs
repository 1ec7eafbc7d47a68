//! The parts of a result that rmcp would change, carried past it as they are.
//!
//! Its types keep only the members that it knows, in its own order, and round numbers to 64 bits. So
//! those parts travel in the result's `_meta`, and are put back once rmcp has written the message.

use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};
use tenure_support::numbers::{digits_in, with_digits};

/// No tool can set it, since the tool layer takes keys with this prefix out of a tool's `_meta`.
const KEY: &str = "tenure/content";
/// It begins with [`KEY`], so that one search finds either.
const DIGITS_KEY: &str = "tenure/content/digits";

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

/// `exact` is the text of `result`.
pub(crate) fn set_digits(result: &mut CallToolResult, exact: &str) {
    result.meta.get_or_insert_default().insert(DIGITS_KEY.to_owned(), digits_in(exact));
}

/// The JSON of `message` with those parts in place, unless they are there already.
pub(crate) fn restore(message: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(message, KEY.as_bytes())?;
    let mut message: Value = serde_json::from_slice(message).ok()?;
    let result = message.get_mut("result")?.as_object_mut()?;
    let meta = result.get_mut("_meta")?.as_object_mut()?;
    let (blocks, digits) = (meta.shift_remove(KEY), meta.shift_remove(DIGITS_KEY));
    blocks.as_ref().or(digits.as_ref())?;
    if meta.is_empty() {
        result.shift_remove("_meta");
    }
    result.extend(blocks.map(|blocks| ("content".to_owned(), blocks)));
    Some(with_digits(&message, &json!({"result": digits})).into_bytes())
}

/// As [`restore`], for one server-sent event, which rmcp begins with the message on one line.
pub(crate) fn restore_event(event: &[u8]) -> Option<Vec<u8>> {
    let data = event.strip_prefix(b"data: ")?;
    let (message, rest) = data.split_at(memchr::memchr(b'\n', data)?);
    Some([b"data: ", &restore(message)?[..], rest].concat())
}
