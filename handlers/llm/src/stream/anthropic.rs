//! Events of an Anthropic message.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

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
                self.blocks.insert(event["index"].as_u64()?, block);
            }
            "content_block_delta" => {
                let block = self.blocks.get_mut(&event["index"].as_u64()?)?;
                let pieces = event["delta"].as_object()?.iter();
                let added = pieces.map(|(name, piece)| match name.as_str() {
                    "type" => 0,
                    "citation" => append(member(block, "citations"), &json!([piece])),
                    name => append(member(block, name), piece),
                });
                return Some(added.sum());
            }
            "message_delta" => {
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
        self.head.remove("content").filter(|_| self.is_stopped)?;
        let block = |mut members: Object| {
            // Input that the output limit cut short is not JSON, and the empty one stays.
            let input = members.remove("partial_json");
            let input = input.and_then(|text| RawValue::from_string(text.as_str()?.into()).ok());
            if input.is_some() {
                members.remove("input");
            }
            Block { members, input }
        };
        let content = self.blocks.into_values().map(block).collect();
        serde_json::to_string(&Whole { head: self.head, content }).ok()
    }
}
