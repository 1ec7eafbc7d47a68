//! The guest's body, and the fields of it that the host reads or replaces.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use tenure_kernel::Error;

use crate::operation::Operation;
use crate::survey::fold;
use crate::{LimitField, Model};

/// Fields by which a request would escape the rules or the budget, and what each chooses.
const REFUSED: [(&str, &str); 9] = [
    ("api_base", "another server"),
    ("api_key", "another account"),
    ("base_url", "another server"),
    ("billing_policy", "who pays"),
    ("fallbacks", "models that the rules have not judged"),
    ("models", "models that the rules have not judged"),
    ("n_predict", "an output limit other than `max_tokens`"),
    ("user_profile_id", "another account"),
    ("workspace_id", "another account"),
];

/// Fields that choose a tariff, and the values that cost no more than the usual one.
const TARIFFS: [&str; 2] = ["service_tier", "speed"];
const USUAL_TARIFFS: [&str; 5] = ["auto", "default", "flex", "standard", "standard_only"];

pub(super) const OUTPUT_LIMITS: [&str; 3] =
    ["max_completion_tokens", "max_tokens", "max_output_tokens"];
pub(super) const OUTPUT_COUNTS: [&str; 2] = ["n", "best_of"];
const OPTIONS: [&str; 5] =
    ["background", "extra_headers", "raw_response", "stream", "stream_options"];

#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Body(pub(super) BTreeMap<String, Box<RawValue>>);

impl JsonSchema for Body {
    fn schema_name() -> Cow<'static, str> {
        "ModelRequest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "description": "The provider's request body",
            "properties": {
                "model": {"description": "An alias from llm.models, or a model's name"},
                "messages": {"type": "array", "items": {"description": "In the provider's format"}},
                "input": {"description": "In place of `messages`, for responses and embeddings"},
                "max_tokens": {"type": ["integer", "null"], "description": "The output limit"},
                "stream": {"type": ["boolean", "null"], "description": "Send events as progress"},
            },
        })
    }
}

impl Body {
    pub(crate) fn model(&self) -> Option<String> {
        serde_json::from_str(self.0.get("model")?.get()).ok()
    }

    /// Removes a field. The error does not quote its value.
    pub(super) fn take<T: DeserializeOwned>(
        &mut self,
        name: &str,
        wanted: &str,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        serde_json::from_str(value.get())
            .map_err(|_| Error::invalid_params(name, format!("it must be {wanted}")))
    }

    /// Removes the fields that are the host's to choose, and returns what it chooses.
    pub(super) fn replace_hosts_fields(
        &mut self,
        operation: Operation,
        model: &Model,
    ) -> Result<Map<String, Value>, Error> {
        let (is_responses, mut hosts) = (operation == Operation::Responses, Map::new());
        for (name, _) in self.0.iter().filter(|(_, value)| !is_unset(value)) {
            let name = fold(name);
            if let Some((name, choice)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
                return Err(Error::denied(format!(
                    "the request has `{name}`, which chooses {choice}; leave it out"
                )));
            }
        }
        let store = match operation {
            Operation::Responses => model.store.filter(|may_store| !may_store),
            Operation::Chat => model.store,
            _ => None,
        };
        hosts.extend(store.map(|store| ("store".to_owned(), store.into())));
        if operation.generates() && !model.metadata.is_empty() {
            hosts.insert("metadata".into(), json!(model.metadata));
        }
        // Some servers ignore case, and would take `Model` or `MAX_TOKENS` over ours.
        self.0.retain(|name, _| {
            let folded = &*fold(name);
            let is_read =
                OUTPUT_LIMITS.iter().chain(&OUTPUT_COUNTS).chain(&OPTIONS).any(|it| *it == folded);
            folded != "model" && !hosts.contains_key(folded) && (!is_read || folded == name)
        });
        if is_responses && self.0.get("background").is_some_and(|it| !is_unset(it)) {
            let problem = "the provider would work on after the request had ended; leave it out";
            return Err(Error::invalid_params("background", problem));
        }
        Ok(hosts)
    }

    /// The field by which it asks for a tariff above the usual one.
    pub(super) fn dearer_tariff(&self) -> Option<&'static str> {
        let is_usual =
            |it: &RawValue| is_unset(it) || USUAL_TARIFFS.contains(&it.get().trim_matches('"'));
        let asks =
            |field: &&str| self.0.iter().any(|(name, it)| fold(name) == *field && !is_usual(it));
        TARIFFS.into_iter().find(asks)
    }

    /// The lowest output limit that the guest states, and the names under which to send a limit.
    /// A negative one, which is no limit at a local server, moves to `hosts`.
    pub(super) fn take_output_limit(
        &mut self,
        operation: Operation,
        model: &Model,
        hosts: &mut Map<String, Value>,
    ) -> Result<(Option<u64>, Vec<&'static str>), Error> {
        let (mut asked, mut given) = (None, Vec::new());
        for name in OUTPUT_LIMITS.into_iter().filter(|_| operation.generates()) {
            let Some(limit) = self.take::<i128>(name, "a whole number")? else { continue };
            given.push(name);
            match i64::try_from(limit) {
                Ok(negative @ ..0) => _ = hosts.insert(name.into(), negative.into()),
                _ => {
                    let limit = u64::try_from(limit).unwrap_or(u64::MAX);
                    asked = Some(limit.min(asked.unwrap_or(limit)));
                }
            }
        }
        if asked.is_some_and(|asked| asked > model.max_output_tokens) {
            self.fit_thinking(model.max_output_tokens);
        }
        given.retain(|name| *name != "max_output_tokens");
        let names = match (operation, model.output_limit_field) {
            (Operation::Responses, _) => vec!["max_output_tokens"],
            (Operation::Chat, Some(field)) => vec![field.name()],
            (Operation::Chat, None) if !given.is_empty() => given,
            (Operation::Chat | Operation::Messages, _) => vec![LimitField::MaxTokens.name()],
            _ => Vec::new(),
        };
        Ok((asked, names))
    }

    /// A chat stream reports its usage only if asked. Returns whether the guest did not ask, and
    /// whether it has no `stream_options` to ask in.
    pub(super) fn ask_for_usage(
        &mut self,
        operation: Operation,
        is_stream: bool,
    ) -> Result<(bool, bool), Error> {
        if operation == Operation::Responses {
            return Ok((false, false));
        }
        let options: Option<Map<String, Value>> = self.take("stream_options", "an object")?;
        if !is_stream || operation != Operation::Chat {
            return Ok((false, false));
        }
        let Some(mut options) = options else { return Ok((true, true)) };
        let asked = options.insert("include_usage".into(), true.into());
        self.0.insert("stream_options".into(), to_raw_value(&options).map_err(unwritable)?);
        Ok((asked != Some(true.into()), false))
    }

    /// Anthropic refuses a thinking budget that is not below the output limit.
    fn fit_thinking(&mut self, limit: u64) {
        let Some(field) = self.0.get_mut("thinking") else { return };
        let mut thinking: Value = field.get().parse().unwrap_or_default();
        if thinking["budget_tokens"].as_u64().is_some_and(|budget| budget >= limit) {
            thinking["budget_tokens"] = limit.saturating_sub(1).into();
            if let Ok(fitted) = to_raw_value(&thinking) {
                *field = fitted;
            }
        }
    }
}

fn is_unset(value: &RawValue) -> bool {
    matches!(value.get(), "null" | "false" | "[]")
}

pub(super) fn unwritable(error: serde_json::Error) -> Error {
    Error::invalid_params("", error)
}
