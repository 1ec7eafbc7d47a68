//! What the host decides about each model.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, de};
use tenure_kernel::{Assets, Error, Permission};
use tenure_support::setting::{self, Money, VariableName};

use crate::{BaseUrl, CHAT, MESSAGES};

/// The format that a provider speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Api {
    /// Chat Completions, through `llm.chat`.
    OpenAi,
    /// Messages, through `llm.messages`.
    Anthropic,
}

impl Api {
    /// The permission, whose name is also the method's.
    pub(crate) fn permission(self) -> Permission {
        match self {
            Self::OpenAi => CHAT,
            Self::Anthropic => MESSAGES,
        }
    }
}

/// The name under which a Chat Completions request carries its output limit. OpenAI's newer models
/// refuse the older name, and some compatible servers ignore the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LimitField {
    /// `max_tokens`, the older.
    MaxTokens,
    /// `max_completion_tokens`, the newer.
    MaxCompletionTokens,
}

impl LimitField {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }
}

/// The models that guests may ask for, and the secrets to keep from them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Settings {
    #[serde(deserialize_with = "models")]
    pub(crate) models: BTreeMap<String, Model>,
    #[serde(rename = "mask_env", deserialize_with = "values_of_variables")]
    pub(crate) secrets: Vec<SecretString>,
}

impl Settings {
    /// No models: every call is answered with `not_configured`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers `model` as `alias`. A request that names no alias gets `default`.
    pub fn model(mut self, alias: impl Into<String>, model: Model) -> Self {
        self.models.insert(alias.into(), model);
        self
    }

    /// Masks `value` in every request, as the keys and the host's secret variables are.
    pub fn secret(mut self, value: impl Into<String>) -> Self {
        self.secrets.push(value.into().into());
        self
    }

    /// The aliases of the models.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(String::as_str)
    }

    /// The variables that hold the providers' keys.
    pub(crate) fn assets(&self) -> Assets {
        self.models.values().fold(Assets::new(), |assets, model| match &model.key {
            Key::Variable(name) => assets.secret_variable(name),
            Key::None | Key::Value(_) => assets,
        })
    }
}

/// One model at one provider.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
#[non_exhaustive]
pub struct Model {
    pub(crate) api: Api,
    #[serde(deserialize_with = "setting::parsed")]
    pub(crate) url: BaseUrl,
    #[serde(rename = "model", deserialize_with = "name")]
    pub(crate) name: String,
    #[serde(default, rename = "key_env", deserialize_with = "key_variable")]
    key: Key,
    /// Needed under a [cost](crate::COST) budget. Default: none.
    pub prices: Option<Prices>,
    /// The output limit of a request that states none. Default: 4,096.
    #[serde(default = "defaults::output_tokens", deserialize_with = "setting::nonzero")]
    pub default_output_tokens: u64,
    /// A higher output limit is lowered to this. Default: 64,000.
    #[serde(default = "defaults::max_output_tokens", deserialize_with = "setting::nonzero")]
    pub max_output_tokens: u64,
    /// How the output limit is sent to an [`Api::OpenAi`] model. With `None`, it is sent as the
    /// guest named it, or else as `max_tokens`. Default: the newer name at OpenAI and Azure, and
    /// `None` elsewhere.
    pub output_limit_field: Option<LimitField>,
    /// Whether a request may have the provider run tools or fetch URLs and stored files. That is a
    /// way to the network, and its fees are not counted. Default: false.
    #[serde(default)]
    pub provider_tools: bool,
    /// Sent to an [`Api::Anthropic`] model as `anthropic-beta`. Default: none.
    #[serde(default, deserialize_with = "betas")]
    pub betas: Vec<String>,
    /// How long a whole call may take. Default: 10 minutes.
    #[serde(default = "defaults::timeout", deserialize_with = "setting::duration")]
    pub timeout: Duration,
    /// How long a streamed call may be silent. Default: 5 minutes.
    #[serde(default = "defaults::idle_timeout", deserialize_with = "setting::duration")]
    pub idle_timeout: Duration,
    /// The most that is read of one reply, streamed or not. Default: 64 MiB.
    #[serde(default = "defaults::max_reply_bytes", deserialize_with = "setting::nonzero")]
    pub max_reply_bytes: usize,
    /// Sent as `metadata`, in place of the guest's. Default: none.
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
enum Key {
    #[default]
    None,
    Value(SecretString),
    Variable(String),
}

impl Model {
    /// The model that the provider at `url` calls `name`. No key is sent unless one is added.
    pub fn new(api: Api, url: BaseUrl, name: impl Into<String>) -> Self {
        Self {
            api,
            output_limit_field: defaults::output_limit_field(&url),
            provider_tools: false,
            betas: Vec::new(),
            url,
            name: name.into(),
            key: Key::None,
            prices: None,
            default_output_tokens: defaults::output_tokens(),
            max_output_tokens: defaults::max_output_tokens(),
            timeout: defaults::timeout(),
            idle_timeout: defaults::idle_timeout(),
            max_reply_bytes: defaults::max_reply_bytes(),
            metadata: BTreeMap::new(),
        }
    }

    /// Sets the provider's key.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Key::Value(key.into().into());
        self
    }

    /// Takes the key from this variable of the process, at the first call to any model.
    pub fn key_env(mut self, variable: impl Into<String>) -> Self {
        self.key = Key::Variable(variable.into());
        self
    }

    pub(crate) fn read_key(&self) -> Result<Option<SecretString>, Error> {
        let (key, source) = match &self.key {
            Key::None => return Ok(None),
            Key::Value(key) => (key.expose_secret().to_owned(), "the model's key".to_owned()),
            Key::Variable(name) => {
                // The guest reads the error, and the key itself may have been given by mistake.
                let is_name = name.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
                let shown = if is_name { name } else { "(`key_env`)" };
                (env::var(name).unwrap_or_default(), format!("the key's variable {shown}"))
            }
        };
        // A key that was read from a file often ends in a line break.
        let problem = match key.trim() {
            "" => "is unset or empty",
            key if key.bytes().all(|byte| byte.is_ascii_graphic()) => return Ok(Some(key.into())),
            _ => "has characters that no key has",
        };
        let message = format!("{source} {problem}; set it where the host starts");
        Err(Error::failed("not_configured", message))
    }
}

/// What a million tokens cost, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "GivenPrices")]
#[non_exhaustive]
pub struct Prices {
    /// Input tokens.
    pub input: f64,
    /// Output tokens, reasoning included.
    pub output: f64,
    /// Input that is read from the provider's cache.
    pub cache_read: f64,
    /// Input that is written to it.
    pub cache_write: f64,
}

impl Prices {
    /// Prices in which cached input costs the same as any other.
    pub fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: input, cache_write: input }
    }

    pub(crate) fn are_valid(self) -> bool {
        let all = [self.input, self.output, self.cache_read, self.cache_write];
        all.iter().all(|price| price.is_finite() && *price >= 0.0)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenPrices {
    input: Money,
    output: Money,
    cache_read: Option<Money>,
    cache_write: Option<Money>,
}

impl From<GivenPrices> for Prices {
    fn from(GivenPrices { input, output, cache_read, cache_write }: GivenPrices) -> Self {
        let [cache_read, cache_write] = [cache_read, cache_write].map(|it| it.unwrap_or(input).0);
        Self { input: input.0, output: output.0, cache_read, cache_write }
    }
}

mod defaults {
    use super::{BaseUrl, Duration, LimitField};

    pub(super) fn output_limit_field(url: &BaseUrl) -> Option<LimitField> {
        url.is_openai().then_some(LimitField::MaxCompletionTokens)
    }

    pub(super) fn output_tokens() -> u64 {
        4096
    }

    pub(super) fn max_output_tokens() -> u64 {
        64_000
    }

    pub(super) fn timeout() -> Duration {
        Duration::from_secs(600)
    }

    pub(super) fn idle_timeout() -> Duration {
        Duration::from_secs(300)
    }

    pub(super) fn max_reply_bytes() -> usize {
        64 << 20
    }
}

fn models<'de, D: Deserializer<'de>>(value: D) -> Result<BTreeMap<String, Model>, D::Error> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    struct Alias(#[serde(deserialize_with = "name")] String);

    let complete = |(Alias(alias), mut model): (Alias, Model)| {
        let default = defaults::output_limit_field(&model.url);
        model.output_limit_field = model.output_limit_field.or(default);
        (alias, model)
    };
    Ok(BTreeMap::deserialize(value)?.into_iter().map(complete).collect())
}

fn name<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    let name = Some(String::deserialize(value)?).filter(|it| !it.is_empty() && it.trim() == it);
    name.ok_or_else(|| de::Error::custom("a name must not be empty, or have space around it"))
}

fn key_variable<'de, D: Deserializer<'de>>(value: D) -> Result<Key, D::Error> {
    Ok(Key::Variable(VariableName::deserialize(value)?.0))
}

fn values_of_variables<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<SecretString>, D::Error> {
    let names = setting::variable_names(value)?;
    Ok(names.iter().filter_map(|name| Some(env::var(name).ok()?.into())).collect())
}

fn betas<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    let is_valid = |it: &String| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_graphic());
    let betas = Some(Vec::deserialize(value)?).filter(|betas| betas.iter().all(is_valid));
    betas.ok_or_else(|| de::Error::custom("a beta's name is ASCII, with no spaces"))
}
