//! The handlers, and what they share.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use reqwest::Client;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tenure_kernel::{Assets, Context, Error, Handler, Probe, Resolved};
use tenure_support::mask::Mask;
use tenure_support::secrets;

use crate::request::Body;
use crate::{Api, Model, Settings, call};

const DEFAULT: &str = "default";

const MARK: &str = "***";

/// `llm.chat`, `llm.messages` and `llm.models`. Nothing is read or opened before the first call.
pub fn handlers_with(settings: Settings) -> Vec<Handler> {
    let assets = settings.assets();
    let routes = settings.models.into_iter().map(|(alias, model)| {
        (alias, Arc::new(Route { model, key: OnceLock::new(), client: OnceLock::new() }))
    });
    let (routes, secrets) = (routes.collect(), settings.secrets);
    let catalog = Arc::new(Catalog { assets, routes, secrets, masks: OnceLock::new() });
    vec![
        ask(Api::OpenAi, "Call a model with an OpenAI Chat Completions request", catalog.clone()),
        ask(Api::Anthropic, "Call a model with an Anthropic Messages request", catalog.clone()),
        list(catalog),
    ]
}

fn ask(api: Api, description: &str, catalog: Arc<Catalog>) -> Handler {
    let aliases = catalog.clone();
    Handler::define(api.permission().name())
        .describe(description)
        .covered_by(api.permission())
        .assets(catalog.assets.clone())
        .resolve(move |_: Probe, body: Body| {
            let alias = body.model().filter(|name| aliases.routes.contains_key(name));
            let alias = alias.unwrap_or_else(|| DEFAULT.to_owned());
            let resource = api.permission().on(&alias);
            async move { Ok(Resolved::new((alias, body)).using(resource)) }
        })
        .build(move |cx: Context, (alias, body): (String, Body)| {
            let catalog = catalog.clone();
            async move {
                let route = catalog.route(api, &alias)?;
                call::run(&cx, catalog, route, body).await
            }
        })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoParams {}

#[derive(Serialize, JsonSchema)]
struct Listing {
    models: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
struct Listed {
    /// What a request gives as its `model`.
    alias: String,
    api: Api,
    /// The provider's name for it.
    model: String,
}

fn list(catalog: Arc<Catalog>) -> Handler {
    let definition = Handler::define("llm.models").describe("List the configured models");
    definition.needs_no_rule().read_only().build(move |_: Context, _: NoParams| {
        let listed = |(alias, route): (&String, &Arc<Route>)| Listed {
            alias: alias.clone(),
            api: route.model.api,
            model: route.model.name.clone(),
        };
        std::future::ready(Ok(Listing { models: catalog.routes.iter().map(listed).collect() }))
    })
}

pub(crate) struct Catalog {
    assets: Assets,
    routes: BTreeMap<String, Arc<Route>>,
    secrets: Vec<SecretString>,
    masks: OnceLock<Arc<Masks>>,
}

pub(crate) struct Masks {
    pub(crate) requests: Mask,
    /// Only the keys: whatever else a reply holds, the model made up or the guest knew.
    pub(crate) replies: Mask,
}

impl Catalog {
    /// Never another alias than `alias`, which is the one that was judged.
    fn route(&self, api: Api, alias: &str) -> Result<Arc<Route>, Error> {
        let (code, problem) = match self.routes.get(alias) {
            Some(route) if route.model.api == api => return Ok(route.clone()),
            Some(route) => {
                let method = route.model.api.permission().name();
                ("wrong_api", format!("the model `{alias}` speaks the API of {method}"))
            }
            None => ("not_configured", format!("no model `{alias}` is configured")),
        };
        let fitting = self.routes.iter().filter(|(_, route)| route.model.api == api);
        let fitting: Vec<&str> = fitting.map(|(alias, _)| alias.as_str()).collect();
        let remedy = match (fitting.is_empty(), api) {
            (false, _) => format!("set `model` to one of: {}", fitting.join(", ")),
            (true, Api::OpenAi) => "add an [llm.models.ALIAS] with api = \"openai\"".into(),
            (true, Api::Anthropic) => "add an [llm.models.ALIAS] with api = \"anthropic\"".into(),
        };
        let remedy = if self.routes.is_empty() { remedy.replace("ALIAS", DEFAULT) } else { remedy };
        Err(Error::failed(code, format!("{problem}; {remedy}")))
    }

    /// The first call blocks, to compile them.
    pub(crate) fn masks(&self) -> Arc<Masks> {
        let compile = || {
            let keys = self.routes.values().filter_map(|route| route.key().ok().flatten());
            let keys: Vec<&str> = keys.filter(|key| key.len() >= secrets::MIN_BYTES).collect();
            let variables = secrets::from_env();
            let others = self.secrets.iter().map(ExposeSecret::expose_secret);
            let all = others.chain(variables.iter().map(String::as_str)).chain(keys.clone());
            let requests = Mask::new(MARK, all).and_key_formats();
            Arc::new(Masks { requests, replies: Mask::new(MARK, keys) })
        };
        self.masks.get_or_init(compile).clone()
    }
}

/// A model, and what is made for it on first use.
pub(crate) struct Route {
    pub(crate) model: Model,
    key: OnceLock<Result<Option<SecretString>, Error>>,
    client: OnceLock<Client>,
}

impl Route {
    pub(crate) fn key(&self) -> Result<Option<&str>, Error> {
        let key = self.key.get_or_init(|| self.model.read_key()).as_ref().map_err(Error::clone)?;
        Ok(key.as_ref().map(ExposeSecret::expose_secret))
    }

    /// The first call blocks. A failure is tried again at the next.
    pub(crate) fn client(&self) -> Result<Client, Error> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = self.model.url.client().map_err(|error| {
            let message = format!("TLS cannot be set up: {error}; install the CA certificates");
            Error::failed("not_configured", message)
        })?;
        Ok(self.client.get_or_init(|| client).clone())
    }
}
