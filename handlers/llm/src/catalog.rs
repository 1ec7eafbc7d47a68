//! The configured models, and what is made for them on first use.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use tenure_kernel::{Assets, Error};
use tenure_support::http;

use crate::masking::{Masks, Vaults};
use crate::settings::{Api, Model, Settings};

const DEFAULT: &str = "default";

pub(crate) struct Catalog {
    pub(crate) assets: Assets,
    pub(crate) routes: BTreeMap<String, Arc<Route>>,
    pub(crate) vaults: Vaults,
    secrets: Vec<SecretString>,
    masks: OnceLock<Arc<Masks>>,
}

impl Catalog {
    pub(crate) fn new(settings: Settings) -> Self {
        let assets = settings.assets();
        let routes = settings.models.into_iter().map(|(alias, model)| {
            (alias, Arc::new(Route { model, key: OnceLock::new(), client: OnceLock::new() }))
        });
        Self {
            assets,
            routes: routes.collect(),
            vaults: Vaults::default(),
            secrets: settings.secrets,
            masks: OnceLock::new(),
        }
    }

    /// The alias that a request's `model` means.
    pub(crate) fn alias(&self, model: Option<String>) -> String {
        model.filter(|name| self.routes.contains_key(name)).unwrap_or_else(|| DEFAULT.to_owned())
    }

    /// There is no fallback to another alias, since `alias` is the one that was judged.
    pub(crate) fn route(&self, api: Api, alias: &str) -> Result<Arc<Route>, Error> {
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
            Arc::new(Masks::new(keys, &self.secrets))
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
    pub(crate) fn url(&self) -> Url {
        let base = self.model.url.0.path().trim_end_matches('/');
        let path = match self.model.api {
            Api::OpenAi if base.is_empty() => "/v1/chat/completions".to_owned(),
            Api::OpenAi => format!("{base}/chat/completions"),
            Api::Anthropic => format!("{}/v1/messages", base.strip_suffix("/v1").unwrap_or(base)),
        };
        let mut url = self.model.url.0.clone();
        url.set_path(&path);
        url
    }

    pub(crate) fn key(&self) -> Result<Option<&str>, Error> {
        let key = self.key.get_or_init(|| self.model.read_key()).as_ref().map_err(Error::clone)?;
        Ok(key.as_ref().map(ExposeSecret::expose_secret))
    }

    /// The first call blocks. A failure is tried again at the next.
    pub(crate) fn client(&self) -> Result<Client, Error> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = http::client_for(&self.model.url.0, |builder| builder).map_err(|error| {
            let message = format!("TLS cannot be set up: {error}; install the CA certificates");
            Error::failed("not_configured", message)
        })?;
        Ok(self.client.get_or_init(|| client).clone())
    }
}
