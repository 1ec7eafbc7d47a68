//! Events of an Anthropic message.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenure_support::json::strings;

use super::{Object, append, member, object_at, update};

#[derive(Default)]
pub(super) struct Message {
    pub(super) head: Object,
    pub(super) has_final_usage: bool,
    blocks: BTreeMap<u64, Object>,
    pub(super) is_stopped: bool,
}

#[derive(Serialize)]
struct Whole {
    #[serde(flatten)]
    head: Object,
    content: Vec<Block>,
}

#[derive(Serialize)]
struct Block {
    #[serde(flatten)]
    members: Object,
    /// As the model wrote it, so that its numbers keep their digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    input: Option<Box<RawValue>>,
}

impl Message {
    /// Returns the bytes of output in `event`, or `None` if it is malformed.
    pub(super) fn add(&mut self, event: &Value) -> Option<usize> {
        match event["type"].as_str()? {
            "message_start" => self.head = event["message"].as_object()?.clone(),
            "content_block_start" => {
                let block = event["content_block"].as_object()?.clone();
                if let Some(model) = event["content_block"]["to"].get("model") {
                    self.head.insert("model".into(), model.clone());
                }
                if let Some(incomplete) = self.head.get_mut("incomplete_content") {
                    *incomplete = json!([]);
                }
                self.blocks.insert(event["index"].as_u64()?, block);
            }
            "content_block_delta" => {
                let block = self.blocks.get_mut(&event["index"].as_u64()?)?;
                let pieces = event["delta"].as_object()?.iter();
                let kind = event["delta"]["type"].as_str();
                let replaces = matches!(kind, Some("signature_delta" | "compaction_delta"));
                let added = pieces.map(|(name, piece)| match name.as_str() {
                    "type" => 0,
                    "citation" => append(member(block, "citations"), &json!([piece])),
                    name if replaces => {
                        block.insert(name.into(), piece.clone());
                        piece.as_str().map_or(0, str::len)
                    }
                    name => append(member(block, name), piece),
                });
                return Some(added.sum());
            }
            "content_block_stop" if event["incomplete"] == true => {
                let block = self.blocks.remove(&event["index"].as_u64()?)?;
                self.head
                    .insert("incomplete_content".into(), incomplete(block).into_iter().collect());
            }
            "message_delta" => {
                let is_news = |(name, it): &(&String, &Value)| {
                    !it.is_null() && !matches!(name.as_str(), "type" | "delta" | "usage")
                };
                update(&mut self.head, event.as_object()?.iter().filter(is_news));
                update(&mut self.head, event["delta"].as_object()?);
                if let Some(usage) = event["usage"].as_object() {
                    update(object_at(&mut self.head, "usage")?, usage);
                    self.has_final_usage = true;
                }
            }
            "message_stop" => self.is_stopped = true,
            _ => {}
        }
        Some(0)
    }

    pub(super) fn finish(mut self) -> Option<String> {
        self.head.remove("content")?;
        let block = |mut members: Object| {
            let input = members.remove("partial_json");
            let input = input.and_then(|text| tool_input(text.as_str()?));
            if input.is_some() {
                members.remove("input");
            }
            Block { members, input }
        };
        let content = self.blocks.into_values().map(block).collect();
        serde_json::to_string(&Whole { head: self.head, content }).ok()
    }
}

/// What is kept of a block that the model could not finish.
fn incomplete(mut block: Object) -> Option<Object> {
    let kind = block.get("type")?.as_str()?.to_owned();
    match kind.as_str() {
        "text" => {}
        "thinking" => drop(block.remove("signature")),
        "tool_use" | "server_tool_use" | "mcp_tool_use" => {
            let id = block.remove("id")?;
            block.remove("input");
            block.insert("tool_use_id".into(), id);
            block.entry("partial_json").or_insert("".into());
        }
        _ => return None,
    }
    block.insert("type".into(), format!("incomplete_{kind}").into());
    Some(block)
}

/// Of input that the output limit cut short, the values that are complete.
fn tool_input(text: &str) -> Option<Box<RawValue>> {
    // What would close the open lists and objects, and where the last unfinished value begins.
    let (mut closers, mut cut, mut done) = (Vec::new(), 0, 0);
    let last = text.len()..text.len();
    for string in strings(text).map(|it| it.range).chain([last]) {
        for (at, byte) in
            text[done..string.start].bytes().take_while(|byte| *byte != b'"').enumerate()
        {
            match byte {
                b'{' | b'[' => {
                    closers.push(if byte == b'{' { '}' } else { ']' });
                    cut = done + at + 1;
                }
                b'}' | b']' => drop(closers.pop()),
                b',' => cut = done + at,
                _ => {}
            }
        }
        done = (string.end + 1).min(text.len());
    }
    let closers = String::from_iter(closers.iter().rev());
    [text, &text[..cut]]
        .into_iter()
        .find_map(|it| RawValue::from_string([it, &closers].concat()).ok())
}
