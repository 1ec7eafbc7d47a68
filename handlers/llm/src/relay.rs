//! What the caller is sent as progress.
//!
//! Each event is `{event?, data}`, unless the caller asked for the raw response. That comes in
//! parts `{status?, headers?, text, end?}`: the first has the head, the texts add up to the body,
//! and the last says whether the provider's response was `whole` or `cut`.

use std::mem;

use serde_json::{Value, json};
use tenure_kernel::{Context, Error};

use crate::headers::Headers;
use crate::masking::StreamRestorer;
use crate::request::Draft;
use crate::stream::Event;

pub(crate) struct Head {
    pub(crate) status: u16,
    pub(crate) headers: Headers,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Whole,
    /// The connection broke first.
    Cut,
}

/// Sends some of a raw response, in as many parts as the caller's door needs.
pub(crate) async fn send_raw(
    cx: &Context,
    mut head: Option<&Head>,
    text: String,
    end: Option<End>,
) -> Result<(), Error> {
    // As JSON, a byte may take six.
    let max_bytes = cx.max_result_bytes().map_or(usize::MAX, |limit| limit / 8);
    let mut rest = text.as_str();
    loop {
        let text;
        (text, rest) = rest.split_at(rest.ceil_char_boundary(max_bytes.max(1)));
        let mut part = json!({"text": text});
        if let Some(Head { status, headers }) = head.take() {
            (part["status"], part["headers"]) = (json!(status), json!(headers));
        }
        if let Some(end) = end.filter(|_| rest.is_empty()) {
            part["end"] = if end == End::Whole { "whole" } else { "cut" }.into();
        }
        cx.progress(part).await?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}

/// A stream's events on their way to the caller, with the scope's secrets put back.
pub(crate) struct EventRelay<'a> {
    cx: &'a Context,
    is_raw: bool,
    restorer: StreamRestorer<Option<String>>,
    ready: Vec<(Option<String>, String)>,
    has_keep_alive: bool,
}

impl<'a> EventRelay<'a> {
    pub(crate) fn new(cx: &'a Context, draft: &Draft) -> Self {
        let (is_raw, restorer) = (draft.options.is_raw, draft.restorer.stream());
        Self { cx, is_raw, restorer, ready: Vec::new(), has_keep_alive: false }
    }

    pub(crate) fn push(&mut self, Event { name, data }: Event) -> Result<(), Error> {
        if self.cx.wants_progress() {
            self.ready.extend(self.restorer.push(name, data)?);
            // The event may be held back.
            self.keep_alive();
        }
        Ok(())
    }

    /// An error keeps its placeholders, since clients log errors.
    pub(crate) fn push_error(&mut self, Event { name, data }: Event) -> Result<(), Error> {
        self.ready.extend(self.restorer.finish()?.into_iter().chain([(name, data)]));
        Ok(())
    }

    /// Notes that the provider has shown a sign of life, which a client's own time limit needs.
    pub(crate) fn keep_alive(&mut self) {
        self.has_keep_alive = true;
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Error> {
        self.send(None).await
    }

    /// `end` is `None` if it is the host that gives up.
    pub(crate) async fn finish(mut self, end: Option<End>) -> Result<(), Error> {
        self.ready.extend(self.restorer.finish()?);
        self.send(end).await
    }

    async fn send(&mut self, end: Option<End>) -> Result<(), Error> {
        let (events, has_keep_alive) =
            (mem::take(&mut self.ready), mem::take(&mut self.has_keep_alive));
        if !self.is_raw {
            for (name, data) in events {
                // OpenAI's `[DONE]` is the one event that is not JSON.
                let Ok(data) = data.parse::<Value>() else { continue };
                let name = name.map(|name| ("event", Value::from(name)));
                self.cx.progress(name.into_iter().chain([("data", data)]).collect()).await?;
            }
            return Ok(());
        }
        let mut text = String::from(if has_keep_alive && events.is_empty() { ":\n\n" } else { "" });
        for (name, data) in &events {
            text.extend(name.iter().flat_map(|name| ["event: ", name, "\n"]));
            text.extend(data.split('\n').flat_map(|line| ["data: ", line, "\n"]));
            text.push('\n');
        }
        if text.is_empty() && end.is_none() {
            return Ok(());
        }
        send_raw(self.cx, None, text, end).await
    }
}
