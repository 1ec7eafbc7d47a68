//! Chunks of a chat completion.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Object, append, member, object_at, update};

#[derive(Default)]
pub(super) struct Completion {
    pub(super) head: Object,
    pub(super) is_done: bool,
    choices: BTreeMap<u64, Choice>,
}

#[derive(Default)]
struct Choice {
    head: Object,
    message: Object,
    tool_calls: BTreeMap<u64, Object>,
}

impl Completion {
    /// Returns the bytes of output in `chunk`, or `None` if it is malformed.
    pub(super) fn add(&mut self, chunk: &Value) -> Option<usize> {
        update(&mut self.head, except(chunk.as_object()?, &["choices", "obfuscation"]));
        let mut bytes = 0;
        for piece in chunk["choices"].as_array().into_iter().flatten() {
            let choice = self.choices.entry(piece["index"].as_u64().unwrap_or(0)).or_default();
            bytes += choice.add(piece.as_object()?)?;
        }
        Some(bytes)
    }

    pub(super) fn is_finished(&self) -> bool {
        let has_reason = |it: &Choice| it.head.get("finish_reason").is_some_and(Value::is_string);
        !self.choices.is_empty() && (self.is_done || self.choices.values().all(has_reason))
    }

    pub(super) fn finish(mut self) -> Option<String> {
        self.is_finished().then_some(())?;
        let choices = self.choices.into_values().map(Choice::finish).collect();
        self.head.insert("choices".into(), choices);
        self.head.insert("object".into(), "chat.completion".into());
        Some(Value::Object(self.head).to_string())
    }
}

impl Choice {
    fn add(&mut self, piece: &Object) -> Option<usize> {
        update(&mut self.head, except(piece, &["delta", "logprobs"]));
        if let Some(Value::Object(logprobs)) = piece.get("logprobs") {
            merge(object_at(&mut self.head, "logprobs")?, logprobs)?;
        }
        let Some(Value::Object(delta)) = piece.get("delta") else { return Some(0) };
        let mut bytes = merge(&mut self.message, except(delta, &["tool_calls"]))?;
        for call in delta.get("tool_calls").and_then(Value::as_array).into_iter().flatten() {
            // Some compatible servers give no index. A new id then starts a new call.
            let index = call["index"].as_u64().unwrap_or_else(|| {
                self.tool_calls.last_key_value().map_or(0, |(index, last)| {
                    let is_new = call["id"].is_string() && last.get("id") != call.get("id");
                    index.saturating_add(is_new.into())
                })
            });
            let whole = self.tool_calls.entry(index).or_default();
            bytes += merge(whole, except(call.as_object()?, &["index"]))?;
        }
        Some(bytes)
    }

    fn finish(mut self) -> Value {
        if !self.tool_calls.is_empty() {
            self.message.insert("tool_calls".into(), self.tool_calls.into_values().collect());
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
            // These come whole, and some servers repeat them in every chunk.
            ("id" | "name" | "role" | "type", _) if piece == "" => {}
            ("id" | "name" | "role" | "type", _) => update(whole, [(name, piece)]),
            (_, Value::Object(inner)) => bytes += merge(object_at(whole, name)?, inner)?,
            _ => bytes += append(member(whole, name), piece),
        }
    }
    Some(bytes)
}
