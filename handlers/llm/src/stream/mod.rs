//! Putting a streamed reply together into the body that a plain call would have had, as the
//! official SDKs do.

mod anthropic;
mod events;
mod openai;
mod responses;

use serde_json::{Map, Value};
use tenure_kernel::Error;

use crate::bill::{Bill, Usage};
use crate::fault;
use crate::operation::Operation;
use crate::survey::tokens_in;
pub(crate) use events::{Event, Events};

type Object = Map<String, Value>;

pub(crate) struct Assembly {
    operation: Operation,
    reply: Reply,
    /// OpenAI's `[DONE]` has come.
    is_done: bool,
    output_bytes: usize,
    output_events: u64,
}

enum Reply {
    Completion(openai::Completion),
    Message(anthropic::Message),
    Response(responses::Response),
}

impl Assembly {
    pub(crate) fn new(operation: Operation) -> Self {
        let reply = match operation {
            Operation::Messages => Reply::Message(anthropic::Message::default()),
            Operation::Responses => Reply::Response(responses::Response::default()),
            _ => Reply::Completion(openai::Completion::default()),
        };
        Self { operation, reply, is_done: false, output_bytes: 0, output_events: 0 }
    }

    /// Takes an event's data as text and as JSON, and returns whether it is in the API's format.
    pub(crate) fn add(&mut self, text: &str, event: &Value) -> bool {
        if text == "[DONE]" {
            self.is_done = true;
            return true;
        }
        let added = match &mut self.reply {
            Reply::Completion(completion) => completion.add(event),
            Reply::Message(message) => message.add(event),
            Reply::Response(response) => response.add(text, event),
        };
        // What cannot be read may still be output, unless it is an error.
        let bytes = added.unwrap_or(if fault::has_error(event) { 0 } else { text.len() });
        self.output_bytes += bytes;
        self.output_events += u64::from(bytes > 0);
        added.is_some()
    }

    /// Whether the last event has come.
    pub(crate) fn is_over(&self) -> bool {
        self.is_done || !matches!(self.reply, Reply::Completion(_)) && self.is_complete()
    }

    fn is_complete(&self) -> bool {
        match &self.reply {
            Reply::Completion(completion) => completion.is_complete(self.is_done),
            Reply::Message(message) => message.is_stopped,
            Reply::Response(response) => response.last.is_some(),
        }
    }

    pub(crate) fn ensure_complete(&self) -> Result<(), Error> {
        self.is_complete().then_some(()).ok_or_else(incomplete)
    }

    /// Sets what is owed if the stream ends here.
    pub(crate) fn charge(&self, bill: &mut Bill) {
        let (usage, is_final) = match &self.reply {
            Reply::Completion(it) => (it.head.get("usage"), self.is_complete()),
            Reply::Message(it) => (it.head.get("usage"), it.has_final_usage),
            Reply::Response(it) => (Some(&it.usage), true),
        };
        match usage.and_then(|usage| Usage::reported(self.operation, usage)) {
            Some(usage) if is_final => bill.owed = usage,
            usage => bill.owe_so_far(usage, tokens_in(self.output_bytes).max(self.output_events)),
        }
    }

    pub(crate) fn finish(self) -> Result<String, Error> {
        self.ensure_complete()?;
        let text = match self.reply {
            Reply::Completion(completion) => Some(completion.finish()),
            Reply::Message(message) => message.finish(),
            Reply::Response(response) => response.last.map(|last| last.get().to_owned()),
        };
        text.ok_or_else(incomplete)
    }
}

fn incomplete() -> Error {
    fault::broken("the stream ended before the reply was complete")
}

/// Copies members. A null never replaces a value.
fn update<'a>(whole: &mut Object, members: impl IntoIterator<Item = (&'a String, &'a Value)>) {
    for (name, value) in members {
        if whole.get(name).is_none_or(|old| !value.is_null() && old != value) {
            whole.insert(name.clone(), value.clone());
        }
    }
}

/// Adds a piece to the text or list `whole`, and returns the bytes of text in it.
fn append(whole: &mut Value, piece: &Value) -> usize {
    match (whole, piece) {
        (Value::String(whole), Value::String(piece)) => whole.push_str(piece),
        (Value::Array(whole), Value::Array(piece)) => whole.extend_from_slice(piece),
        (_, Value::Null) => {}
        (whole, piece) => *whole = piece.clone(),
    }
    piece.as_str().map_or(0, str::len)
}

fn member<'a>(object: &'a mut Object, name: &str) -> &'a mut Value {
    object.entry(name).or_insert(Value::Null)
}

fn object_at<'a>(object: &'a mut Object, name: &str) -> Option<&'a mut Object> {
    let value = member(object, name);
    if value.is_null() {
        *value = Object::new().into();
    }
    value.as_object_mut()
}
