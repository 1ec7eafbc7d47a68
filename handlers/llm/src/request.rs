//! From the guest's body to the one that goes upstream.
//!
//! The guest's fields stay text throughout, so numbers keep their digits and a schema keeps the
//! order of its properties, which models follow.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tenure_kernel::Error;

use crate::masking::{Masks, Restorer, Vault};
use crate::survey::{self, Input, Survey};
use crate::{Api, LimitField, Model};

/// Fields that choose the model, the account, the tariff or what the provider keeps, and those by
/// which a gateway or a compatible server would go elsewhere or past the output limit.
const HOSTS_OWN: &[&str] = &[
    "anthropic_beta",
    "api_base",
    "api_key",
    "base_url",
    "billing_policy",
    "fallbacks",
    "inference_geo",
    "metadata",
    "model",
    "models",
    "n_predict",
    "provider",
    "safety_identifier",
    "service_tier",
    "speed",
    "store",
    "user",
    "user_profile_id",
    "workspace_id",
];

const OUTPUT_LIMITS: [&str; 2] = ["max_completion_tokens", "max_tokens"];
const OUTPUT_COUNTS: [&str; 2] = ["n", "best_of"];
const STREAMING: [&str; 2] = ["stream", "stream_options"];

#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct Body(BTreeMap<String, Box<RawValue>>);

impl JsonSchema for Body {
    fn schema_name() -> Cow<'static, str> {
        "ModelRequest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "description": "The provider's request body",
            "properties": {
                "model": {"description": "An alias from llm.models; anything else means `default`"},
                "messages": {"type": "array", "items": {"description": "In the provider's format"}},
                "max_tokens": {"type": ["integer", "null"], "description": "The output limit"},
                "stream": {"type": ["boolean", "null"], "description": "Send events as progress"},
            },
            "required": ["messages"],
        })
    }
}

impl Body {
    pub(crate) fn model(&self) -> Option<String> {
        serde_json::from_str(self.0.get("model")?.get()).ok()
    }

    /// Removes a field. The error does not quote its value.
    fn take<T: DeserializeOwned>(&mut self, name: &str, wanted: &str) -> Result<Option<T>, Error> {
        let Some(value) = self.0.remove(name) else { return Ok(None) };
        serde_json::from_str(value.get())
            .map_err(|_| Error::invalid_params(name, format!("it must be {wanted}")))
    }

    fn take_number(&mut self, name: &str) -> Result<Option<u64>, Error> {
        Ok(self.take::<NonZeroU64>(name, "a whole number above zero")?.map(u64::from))
    }

    /// Anthropic refuses a thinking budget that is not below the output limit.
    fn fit_thinking(&mut self, limit: u64) {
        let Some(field) = self.0.get_mut("thinking") else { return };
        let mut thinking: Value = field.get().parse().unwrap_or_default();
        if thinking["budget_tokens"].as_u64().is_some_and(|budget| budget >= limit) {
            thinking["budget_tokens"] = limit.saturating_sub(1).into();
            if let Ok(fitted) = serde_json::value::to_raw_value(&thinking) {
                *field = fitted;
            }
        }
    }
}

/// A masked request that lacks only its output limit.
pub(crate) struct Draft {
    /// The fields that pass through, as an object that is not empty.
    pub(crate) guests: String,
    pub(crate) restorer: Restorer,
    hosts: Map<String, Value>,
    limit_fields: Vec<&'static str>,
    /// The guest's output limit, under the host's cap.
    pub(crate) output_limit: Option<u64>,
    /// How many outputs it asks for.
    pub(crate) outputs: u64,
    pub(crate) input: Input,
    pub(crate) is_stream: bool,
    pub(crate) wants_usage_event: bool,
}

impl Draft {
    pub(crate) fn new(
        mut body: Body,
        model: &Model,
        masks: &Arc<Masks>,
        vault: &Vault,
    ) -> Result<Self, Error> {
        if !body.0.get("messages").is_some_and(|messages| messages.get().starts_with('[')) {
            return Err(Error::invalid_params("messages", "it must be a list of messages"));
        }
        // Some servers ignore case, and would take `Model` or `MAX_TOKENS` over ours.
        body.0.retain(|name, _| {
            let folded = survey::fold(name);
            let is_read = [OUTPUT_LIMITS, OUTPUT_COUNTS, STREAMING].concat().contains(&&*folded);
            !HOSTS_OWN.contains(&&*folded) && (!is_read || folded == *name)
        });
        let mut hosts = Map::from_iter([("model".to_owned(), json!(model.name))]);
        if !model.metadata.is_empty() {
            hosts.insert("metadata".into(), json!(model.metadata));
        }

        let (mut asked, mut limit_fields) = (None, Vec::new());
        for name in OUTPUT_LIMITS {
            if let Some(limit) = body.take_number(name)? {
                asked = Some(limit.min(asked.unwrap_or(limit)));
                limit_fields.push(name);
            }
        }
        if model.api == Api::Anthropic {
            limit_fields = vec![LimitField::MaxTokens.name()];
        } else if model.output_limit_field.is_some() || limit_fields.is_empty() {
            limit_fields = vec![model.output_limit_field.unwrap_or(LimitField::MaxTokens).name()];
        }
        if asked.is_some_and(|asked| asked > model.max_output_tokens) {
            body.fit_thinking(model.max_output_tokens);
        }
        let mut outputs = 1;
        for name in OUTPUT_COUNTS {
            if let Some(count) = body.take_number(name)? {
                outputs = count.max(outputs);
                hosts.insert(name.into(), count.into());
            }
        }

        let is_stream = body.take("stream", "true or false")?.unwrap_or(false);
        let mut options: Map<String, Value> =
            body.take("stream_options", "an object")?.unwrap_or_default();
        let wants_usage_event =
            options.insert("include_usage".into(), true.into()) == Some(true.into());
        if is_stream {
            hosts.insert("stream".into(), true.into());
        }
        let unwritable = |error| Error::invalid_params("", error);
        if is_stream && model.api == Api::OpenAi {
            let options = serde_json::value::to_raw_value(&options).map_err(unwritable)?;
            body.0.insert("stream_options".into(), options);
        }

        let (guests, restorer) =
            masks.request(vault, serde_json::to_string(&body.0).map_err(unwritable)?)?;
        let Survey { input, remote } = Survey::of(&guests);
        if !model.provider_tools {
            let field = body.0.iter().find_map(|(name, it)| survey::remote_field(name, it.get()));
            if let Some(what) = field.map(|name| format!("`{name}`")).as_deref().or(remote) {
                return Err(survey::refusal(what));
            }
        }
        Ok(Self {
            input,
            output_limit: asked.map(|asked| asked.min(model.max_output_tokens)),
            guests,
            restorer,
            hosts,
            limit_fields,
            outputs,
            is_stream,
            wants_usage_event,
        })
    }

    pub(crate) fn text(&self, output_limit: u64) -> String {
        let mut hosts = self.hosts.clone();
        hosts.extend(self.limit_fields.iter().map(|name| ((*name).into(), output_limit.into())));
        let mut text = Value::Object(hosts).to_string();
        text.pop();
        text + "," + &self.guests[1..]
    }
}
