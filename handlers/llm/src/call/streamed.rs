//! A response that comes as events.

use std::sync::Arc;

use reqwest::Response;
use serde_json::Value;
use tenure_kernel::{Context, Error};
use tenure_support::json::strings;

use super::{Answer, Call};
use crate::bill::Bill;
use crate::fault::{self, ProviderError};
use crate::operation::Operation;
use crate::relay::{self, End, EventRelay, Head};
use crate::stream::{Assembly, Event, Events};

impl Call {
    pub(super) async fn streamed(
        self: &Arc<Self>,
        cx: &Context,
        (head, response): (Head, Response),
        hides_usage: bool,
        bill: &mut Bill,
    ) -> Result<Answer, Error> {
        let is_raw = self.draft.options.is_raw;
        if is_raw {
            relay::send_raw(cx, Some(&head), String::new(), None).await?;
        }
        let mut stream = Stream {
            call: self,
            assembly: Assembly::new(self.draft.operation),
            relay: EventRelay::new(cx, &self.draft),
            hides_usage,
            failure: None,
            is_over: false,
        };
        let end = stream.read(cx, response, bill).await;
        let Stream { assembly, relay, failure, .. } = stream;
        relay.finish(end.as_ref().ok().copied()).await?;
        match (end?, failure) {
            (_, Some(failure)) => Err(failure),
            (End::Cut, None) => Err(fault::cut()),
            (End::Whole, None) if is_raw => assembly.ensure_complete().and(Answer::relayed()),
            (End::Whole, None) => {
                let restorer = self.draft.restorer.clone();
                cx.blocking(move || Answer::new(restorer.reply(assembly.finish()?)?)).await?
            }
        }
    }
}

struct Stream<'a> {
    call: &'a Call,
    assembly: Assembly,
    relay: EventRelay<'a>,
    /// The usage comes because the host asked for it.
    hides_usage: bool,
    /// The first error event, or the first that made no sense.
    failure: Option<Error>,
    /// The last event has come, so a later failure of the connection does not matter.
    is_over: bool,
}

impl Stream<'_> {
    async fn read(
        &mut self,
        cx: &Context,
        mut response: Response,
        bill: &mut Bill,
    ) -> Result<End, Error> {
        let (limit, mut size) = (self.call.route.model.max_reply_bytes, 0);
        let mut events = Events::default();
        loop {
            let chunk = match self.call.unless_silent(cx, response.chunk()).await? {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(End::Whole),
                Err(_) => return Ok(End::Cut),
            };
            size += chunk.len();
            if size > limit {
                return Err(fault::oversize(limit));
            }
            for event in events.push(&chunk)? {
                self.take(event)?;
                self.assembly.charge(bill);
                if self.is_over {
                    return Ok(End::Whole);
                }
            }
            if events.take_comment() {
                self.relay.keep_alive();
            }
            self.relay.flush().await?;
        }
    }

    fn take(&mut self, mut event: Event) -> Result<(), Error> {
        let Call { draft, masks, ledger, .. } = self.call;
        event.name = event.name.map(|name| masks.keys.text(&name));
        let data = event.data.parse::<Value>().unwrap_or_default();
        ledger.iter().for_each(|ledger| ledger.note_event(&data));
        let is_sound = self.assembly.add(&event.data, &data);
        self.is_over = self.assembly.is_over();

        let is_error = event.name.as_deref() == Some("error")
            || fault::has_error(&data)
            || matches!(data["type"].as_str(), Some("error" | "response.failed"));
        if is_error || !is_sound {
            let said = ProviderError::new(event.data, &masks.all);
            let malformed = || fault::broken("an event is not in this API's format");
            self.failure
                .get_or_insert_with(|| if is_error { said.in_reply() } else { malformed() });
            if !draft.options.is_raw {
                self.is_over = true;
                return Ok(());
            }
            // A client makes of it what it would have. A response says that it failed afterwards.
            self.is_over |= is_error && draft.operation != Operation::Responses;
            event.data = said.text;
            if is_error {
                return self.relay.push_error(event);
            }
        } else if self.hides_usage {
            match data.get("usage") {
                Some(Value::Null) => remove_null_usage(&mut event.data),
                // A client that did not ask for this event may expect a choice in every one.
                Some(_) if data["choices"][0].is_null() => return Ok(()),
                _ => {}
            }
        }
        self.relay.push(event)
    }
}

/// OpenAI adds this member to every chunk once it is asked for the usage.
fn remove_null_usage(chunk: &mut String) {
    let names = strings(chunk).filter(|it| it.is_name && chunk[it.range.clone()] == *"usage");
    let member = names.last().and_then(|name| {
        let before = chunk[..name.range.start - 1].trim_end().strip_suffix(',')?;
        let value = chunk[name.range.end + 1..].trim_start().strip_prefix(':')?;
        Some(before.len()..chunk.len() - value.trim_start().strip_prefix("null")?.len())
    });
    member.into_iter().for_each(|member| chunk.replace_range(member, ""));
}
