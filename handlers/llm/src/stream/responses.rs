//! Events of an OpenAI response. The last one has all of it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Default)]
pub(super) struct Response {
    pub(super) last: Option<Box<RawValue>>,
    pub(super) usage: Value,
    /// For a server that leaves `output` out of its last event.
    items: BTreeMap<u64, Value>,
}

#[derive(Deserialize)]
struct Last {
    response: Box<RawValue>,
}

impl Response {
    /// Returns the bytes of output in `event`, or `None` if it is malformed.
    pub(super) fn add(&mut self, text: &str, event: &Value) -> Option<usize> {
        match event["type"].as_str()? {
            "response.output_item.done" => {
                let index = event["output_index"].as_u64().unwrap_or(self.items.len() as u64);
                self.items.insert(index, event["item"].clone());
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                let response = event["response"].as_object()?;
                self.usage = response.get("usage").cloned().unwrap_or_default();
                self.last = Some(if response.get("output").is_some_and(Value::is_array) {
                    serde_json::from_str::<Last>(text).ok()?.response
                } else {
                    let mut response = response.clone();
                    response.insert("output".into(), self.items.values().cloned().collect());
                    serde_json::value::to_raw_value(&response).ok()?
                });
            }
            _ => {}
        }
        Some(event["delta"].as_str().map_or(0, str::len))
    }
}
