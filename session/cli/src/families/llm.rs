//! The config file's `[llm]` section.

use std::collections::BTreeMap;
use std::env;
use std::num::{NonZeroU64, NonZeroUsize};

use serde::Deserialize;
use tenure::SessionBuilder;
use tenure_llm::{Api, BaseUrl, LimitField, Model, Prices, Settings, UrlError};

use crate::Failure;
use crate::config::{PositiveDuration, VariableName};
use crate::host::Plan;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    models: BTreeMap<Name, ModelSection>,
    /// Variables to mask whose names do not tell of a secret.
    mask_env: Vec<VariableName>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ModelSection {
    api: Api,
    url: Url,
    model: Name,
    key_env: Option<VariableName>,
    prices: Option<PricesSection>,
    default_output_tokens: Option<NonZeroU64>,
    max_output_tokens: Option<NonZeroU64>,
    output_limit_field: Option<LimitField>,
    #[serde(default)]
    provider_tools: bool,
    #[serde(default)]
    betas: Vec<Beta>,
    timeout: Option<PositiveDuration>,
    idle_timeout: Option<PositiveDuration>,
    max_reply_bytes: Option<NonZeroUsize>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
struct PricesSection {
    input: Money,
    output: Money,
    cache_read: Option<Money>,
    cache_write: Option<Money>,
}

pub(super) fn add(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let Section { models, mask_env } = &plan.config.llm;
    let secrets = mask_env.iter().filter_map(|name| env::var(&name.0).ok());
    let settings = secrets.fold(Settings::new(), Settings::secret);
    let settings = models.iter().fold(settings, |all, (alias, it)| all.model(&alias.0, it.model()));
    Ok(builder.handlers(tenure_llm::handlers_with(settings)))
}

impl Section {
    pub(crate) fn aliases(&self) -> impl Iterator<Item = &str> {
        self.models.keys().map(|alias| alias.0.as_str())
    }

    /// The variables that hold the providers' keys.
    pub(crate) fn key_variables(&self) -> impl Iterator<Item = &str> {
        self.models.values().filter_map(|model| Some(model.key_env.as_ref()?.0.as_str()))
    }
}

impl ModelSection {
    fn model(&self) -> Model {
        let model = Model::new(self.api, self.url.0.clone(), &self.model.0);
        let mut model = self.key_env.iter().fold(model, |model, name| model.key_env(&name.0));
        model.prices = self.prices.map(PricesSection::prices);
        model.default_output_tokens =
            self.default_output_tokens.map_or(model.default_output_tokens, u64::from);
        model.max_output_tokens = self.max_output_tokens.map_or(model.max_output_tokens, u64::from);
        model.output_limit_field = self.output_limit_field.or(model.output_limit_field);
        model.provider_tools = self.provider_tools;
        model.betas = self.betas.iter().map(|beta| beta.0.clone()).collect();
        model.timeout = self.timeout.map_or(model.timeout, |it| it.0);
        model.idle_timeout = self.idle_timeout.map_or(model.idle_timeout, |it| it.0);
        model.max_reply_bytes = self.max_reply_bytes.map_or(model.max_reply_bytes, usize::from);
        model.metadata.clone_from(&self.metadata);
        model
    }
}

impl PricesSection {
    fn prices(self) -> Prices {
        let mut prices = Prices::new(self.input.0, self.output.0);
        prices.cache_read = self.cache_read.unwrap_or(self.input).0;
        prices.cache_write = self.cache_write.unwrap_or(self.input).0;
        prices
    }
}

/// An amount in whichever currency the prices are in.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Money(f64);

impl Money {
    pub(crate) fn millionths(self) -> u64 {
        (self.0 * 1e6).round() as u64
    }
}

impl TryFrom<f64> for Money {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        let is_valid = (0.0..=1e9).contains(&amount);
        is_valid.then_some(Self(amount)).ok_or("the amount must be from 0 to 1000000000")
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = !name.is_empty() && name.trim() == name;
        is_valid.then_some(Self(name)).ok_or("a name must not be empty, or have space around it")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Beta(String);

impl TryFrom<String> for Beta {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
        is_valid.then_some(Self(name)).ok_or("a beta's name is ASCII, with no spaces")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Url(BaseUrl);

impl TryFrom<String> for Url {
    type Error = UrlError;

    fn try_from(text: String) -> Result<Self, UrlError> {
        text.parse().map(Self)
    }
}
