//! Chunks of a chat completion.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Object, append, member, object_at, update};

#[derive(Default)]
pub(super) struct Completion {
    pub(super) head: Object,
    choices: BTreeMap<u64, Choice>,
}

#[derive(Default)]
struct Choice {
    head: Object,
    message: Object,
    /// By their index, and then in the order in which they took it.
    tool_calls: BTreeMap<u64, Vec<Object>>,
}

impl Completion {
    /// Returns the bytes of output in `chunk`, or `None` if it is malformed.
    pub(super) fn add(&mut self, chunk: &Value) -> Option<usize> {
        for (name, value) in except(chunk.as_object()?, &["choices", "obfuscation"]) {
            // The first chunk's stand, unless it is one of Azure's, in which they are blank.
            let is_settled = matches!(name.as_str(), "id" | "created" | "model")
                && self.head.get(name).is_some_and(|old| old != "" && old != 0 && !old.is_null());
            update(&mut self.head, (!is_settled).then_some((name, value)));
        }
        let mut bytes = 0;
        for piece in chunk["choices"].as_array().into_iter().flatten() {
            let choice = self.choices.entry(piece["index"].as_u64().unwrap_or(0)).or_default();
            bytes += choice.add(piece.as_object()?)?;
        }
        Some(bytes)
    }

    pub(super) fn is_complete(&self, is_done: bool) -> bool {
        let has_reason = |it: &Choice| it.head.get("finish_reason").is_some_and(Value::is_string);
        !self.choices.is_empty() && (is_done || self.choices.values().all(has_reason))
    }

    pub(super) fn finish(mut self) -> String {
        let choices = self.choices.into_values().map(Choice::finish).collect();
        self.head.insert("choices".into(), choices);
        self.head.insert("object".into(), "chat.completion".into());
        Value::Object(self.head).to_string()
    }
}

impl Choice {
    fn add(&mut self, piece: &Object) -> Option<usize> {
        update(&mut self.head, except(piece, &["delta", "logprobs"]).filter(|(_, it)| *it != ""));
        if let Some(Value::Object(logprobs)) = piece.get("logprobs") {
            merge(object_at(&mut self.head, "logprobs")?, logprobs)?;
        }
        let Some(Value::Object(delta)) = piece.get("delta") else { return Some(0) };
        let mut bytes = merge(&mut self.message, except(delta, &["tool_calls"]))?;
        for call in delta.get("tool_calls").and_then(Value::as_array).into_iter().flatten() {
            // Some compatible servers give every call the same index, or none. A new id then
            // starts a new call.
            let last_index = || self.tool_calls.last_key_value().map_or(0, |(index, _)| *index);
            let index = call["index"].as_u64().unwrap_or_else(last_index);
            let calls = self.tool_calls.entry(index).or_default();
            let id = call.get("id").filter(|id| id.as_str().is_some_and(|id| !id.is_empty()));
            let is_other = |last: &Object| {
                id.zip(last.get("id")).is_some_and(|(a, b)| a != b && b.is_string())
            };
            // Others give a new id with every piece, but the name with the first alone.
            let has_name = call["function"]["name"].as_str().is_some_and(|name| !name.is_empty());
            if calls.last().is_none_or(|last| has_name && is_other(last)) {
                calls.push(Object::new());
            }
            bytes += merge(calls.last_mut()?, except(call.as_object()?, &["index"]))?;
        }
        Some(bytes)
    }

    fn finish(mut self) -> Value {
        if !self.tool_calls.is_empty() {
            self.message
                .insert("tool_calls".into(), self.tool_calls.into_values().flatten().collect());
        }
        self.message.entry("role").or_insert("assistant".into());
        member(&mut self.message, "content");
        member(&mut self.head, "logprobs");
        self.head.insert("message".into(), self.message.into());
        self.head.into()
    }
}

fn except<'a>(object: &'a Object, names: &[&str]) -> impl Iterator<Item = (&'a String, &'a Value)> {
    object.iter().filter(|(name, _)| !names.contains(&name.as_str()))
}

fn merge<'a>(
    whole: &mut Object,
    delta: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> Option<usize> {
    let mut bytes = 0;
    for (name, piece) in delta {
        match (name.as_str(), piece) {
            // Some servers repeat these in every chunk.
            ("id" | "name" | "role" | "type", _) if piece == "" => {}
            ("id" | "name", _) if whole.get(name) == Some(piece) => {}
            ("id", _) if whole.get(name).is_some_and(Value::is_string) => {}
            ("index" | "role" | "type", _) => update(whole, [(name, piece)]),
            (_, Value::Array(entries)) if entries.iter().any(|it| it["index"].is_u64()) => {
                bytes += merge_by_index(member(whole, name), entries)?;
            }
            (_, Value::Object(inner)) => bytes += merge(object_at(whole, name)?, inner)?,
            _ => bytes += append(member(whole, name), piece),
        }
    }
    Some(bytes)
}

/// For lists such as `reasoning_details`, whose entries come in pieces too.
fn merge_by_index(whole: &mut Value, entries: &[Value]) -> Option<usize> {
    if whole.is_null() {
        *whole = Value::Array(Vec::new());
    }
    let (whole, mut bytes) = (whole.as_array_mut()?, 0);
    for entry in entries {
        let at = entry["index"].as_u64().and_then(|index| usize::try_from(index).ok());
        let at = at.unwrap_or(usize::MAX).min(whole.len());
        if at == whole.len() {
            whole.push(Object::new().into());
        }
        bytes += merge(whole[at].as_object_mut()?, entry.as_object()?)?;
    }
    Some(bytes)
}
