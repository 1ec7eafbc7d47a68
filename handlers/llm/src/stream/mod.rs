//! Putting a streamed reply together into the body that a plain call would have had.

mod anthropic;
mod events;
mod openai;

use serde_json::{Map, Value};
use tenure_kernel::Error;

use crate::bill::{Bill, Usage};
use crate::survey::tokens_in;
use crate::{Api, fault};
pub(crate) use events::Events;

type Object = Map<String, Value>;

pub(crate) struct Assembly {
    reply: Reply,
    output_bytes: usize,
    output_events: u64,
}

enum Reply {
    OpenAi(openai::Completion),
    Anthropic(anthropic::Message),
}

impl Assembly {
    pub(crate) fn new(api: Api) -> Self {
        let reply = match api {
            Api::OpenAi => Reply::OpenAi(openai::Completion::default()),
            Api::Anthropic => Reply::Anthropic(anthropic::Message::default()),
        };
        Self { reply, output_bytes: 0, output_events: 0 }
    }

    pub(crate) fn add(&mut self, event: &Value) -> Result<(), Error> {
        let bytes = match &mut self.reply {
            Reply::OpenAi(completion) => completion.add(event),
            Reply::Anthropic(message) => message.add(event),
        };
        let bytes = bytes.ok_or_else(|| fault::broken("an event is not in this API's format"))?;
        self.output_bytes += bytes;
        self.output_events += u64::from(bytes > 0);
        Ok(())
    }

    /// Notes OpenAI's `[DONE]`.
    pub(crate) fn mark_done(&mut self) {
        if let Reply::OpenAi(completion) = &mut self.reply {
            completion.is_done = true;
        }
    }

    /// Whether Anthropic's last event has come. A later failure of the connection is ignored.
    pub(crate) fn is_stopped(&self) -> bool {
        matches!(&self.reply, Reply::Anthropic(message) if message.is_stopped)
    }

    /// Sets what is owed if the stream ends here.
    pub(crate) fn charge(&self, bill: &mut Bill) {
        let (api, head, is_final) = match &self.reply {
            Reply::OpenAi(it) => (Api::OpenAi, &it.head, it.is_finished()),
            Reply::Anthropic(it) => (Api::Anthropic, &it.head, it.has_final_usage),
        };
        match head.get("usage").and_then(|usage| Usage::reported(api, usage)) {
            Some(usage) if is_final => bill.owed = usage,
            usage => bill.owe_so_far(usage, tokens_in(self.output_bytes).max(self.output_events)),
        }
    }

    pub(crate) fn finish(self) -> Result<String, Error> {
        let text = match self.reply {
            Reply::OpenAi(completion) => completion.finish(),
            Reply::Anthropic(message) => message.finish(),
        };
        text.ok_or_else(|| fault::broken("the stream ended before the reply was complete"))
    }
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
