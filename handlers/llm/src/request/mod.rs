//! From the guest's body to the one that goes upstream.
//!
//! The guest's fields stay text throughout, so numbers keep their digits and a schema keeps the
//! order of its properties, which models follow.

mod body;

use std::num::NonZeroU64;

use serde_json::{Map, Value, json};
use tenure_kernel::Error;

use crate::Model;
use crate::headers::Headers;
use crate::masking::Restorer;
use crate::operation::Operation;
use crate::stored::Ledger;
use crate::survey::{self, Input, Survey};
pub(crate) use body::Body;
use body::{OUTPUT_COUNTS, OUTPUT_LIMITS, unwritable};

/// How the guest wants the call made. None of this is sent as part of the body.
pub(crate) struct Options {
    pub(crate) headers: Headers,
    /// The response goes to the caller as progress, in the provider's own form.
    pub(crate) is_raw: bool,
    pub(crate) is_stream: bool,
    /// Whether a chat stream is to report its usage only because the host asks.
    pub(crate) hides_usage: bool,
}

/// A masked request that lacks only its output limit.
pub(crate) struct Draft {
    pub(crate) operation: Operation,
    pub(crate) options: Options,
    pub(crate) restorer: Restorer,
    /// The fields that pass through, as an object.
    guests: String,
    hosts: Map<String, Value>,
    limit_fields: Vec<&'static str>,
    /// The output limit that the guest stated.
    pub(crate) output_limit: Option<u64>,
    /// How many outputs it asks for.
    pub(crate) outputs: u64,
    pub(crate) input: Input,
    /// The field by which it asks for a tariff above the usual one.
    pub(crate) dearer_tariff: Option<&'static str>,
    /// Whether the host adds `stream_options` to a request that had none.
    pub(crate) adds_stream_options: bool,
}

impl Draft {
    /// `mask` gets the guest's fields, and `ledger` judges what they name in the provider's store.
    pub(crate) fn new(
        operation: Operation,
        (model, name): (&Model, Option<String>),
        mut body: Body,
        mask: impl FnOnce(String) -> Result<(String, Restorer), Error>,
        ledger: Option<&Ledger>,
    ) -> Result<Self, Error> {
        let has_messages = body.0.get("messages").is_some_and(|it| it.get().starts_with('['));
        if !has_messages
            && matches!(operation, Operation::Chat | Operation::Messages | Operation::CountTokens)
        {
            return Err(Error::invalid_params("messages", "it must be a list of messages"));
        }
        let mut hosts = body.replace_hosts_fields(operation, model)?;
        hosts.extend(name.map(|name| ("model".to_owned(), name.into())));

        let (output_limit, limit_fields) = body.take_output_limit(operation, model, &mut hosts)?;
        let mut outputs = 1;
        for name in OUTPUT_COUNTS {
            if let Some(count) = body.take::<NonZeroU64>(name, "a whole number above zero")? {
                outputs = count.get().max(outputs);
                hosts.insert(name.into(), count.get().into());
            }
        }
        let stream: Option<bool> = body.take("stream", "true or false")?;
        let stream = stream.filter(|_| operation.generates());
        hosts.extend(stream.map(|stream| ("stream".to_owned(), stream.into())));
        let is_stream = stream == Some(true);
        let (hides_usage, adds_stream_options) = body.ask_for_usage(operation, is_stream)?;
        let options = Options {
            headers: body.take("extra_headers", "an object of strings")?.unwrap_or_default(),
            is_raw: body.take("raw_response", "true or false")?.unwrap_or(false),
            is_stream,
            hides_usage,
        };

        let (guests, restorer) = mask(serde_json::to_string(&body.0).map_err(unwritable)?)?;
        let Survey { mut input, remote, stored } =
            Survey::of(&guests, operation.format(), model.url.is_openai());
        if !model.provider_tools {
            let field = body
                .0
                .iter()
                .find_map(|(name, it)| survey::remote_field(operation.format(), name, it.get()));
            if let Some(what) = field.map(|name| format!("`{name}`")).as_deref().or(remote) {
                return Err(survey::refusal(what));
            }
        }
        let earlier = ledger.map_or(Ok(0), |ledger| ledger.redeem(&stored))?;
        input.likely = input.likely.saturating_add(earlier);
        input.at_worst = input.at_worst.saturating_add(earlier);
        Ok(Self {
            operation,
            options,
            restorer,
            guests,
            hosts,
            limit_fields,
            output_limit,
            outputs,
            input,
            dearer_tariff: body.dearer_tariff(),
            adds_stream_options,
        })
    }

    pub(crate) fn text(&self, output_limit: Option<u64>, with_stream_options: bool) -> String {
        let mut hosts = self.hosts.clone();
        if let Some(limit) = output_limit {
            hosts.retain(|name, _| !OUTPUT_LIMITS.contains(&name.as_str()));
            hosts.extend(self.limit_fields.iter().map(|name| ((*name).into(), limit.into())));
        }
        if with_stream_options {
            hosts.insert("stream_options".into(), json!({"include_usage": true}));
        }
        let comma = if hosts.is_empty() || self.guests == "{}" { "" } else { "," };
        let hosts = Value::Object(hosts).to_string();
        [&hosts[..hosts.len() - 1], comma, &self.guests[1..]].concat()
    }
}
