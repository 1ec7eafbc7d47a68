//! The configured models, and what is made for them on first use.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use tenure_kernel::{Assets, Error, Resource};
use tenure_support::http;

use crate::masking::{Masks, Vaults};
use crate::operation::Operation;
use crate::rules::AT;
use crate::stored::Ledgers;
use crate::{Api, Model, Settings};

const DEFAULT: &str = "default";
const MAX_NAME_BYTES: usize = 256;

pub(crate) struct Catalog {
    pub(crate) assets: Assets,
    pub(crate) routes: BTreeMap<String, Arc<Route>>,
    pub(crate) vaults: Vaults,
    pub(crate) ledgers: Ledgers,
    secrets: Vec<SecretString>,
    masks: OnceLock<Arc<Masks>>,
}

/// What a request's `model` means.
pub(crate) struct Choice {
    pub(crate) alias: String,
    /// The name to send to the provider.
    pub(crate) model: Option<String>,
    pub(crate) resource: Resource,
}

impl Catalog {
    pub(crate) fn new(settings: Settings) -> Self {
        let assets = settings.assets();
        let route = |(alias, model)| (alias, Arc::new(Route::new(model)));
        Self {
            assets,
            routes: settings.models.into_iter().map(route).collect(),
            vaults: Vaults::default(),
            ledgers: Ledgers::default(),
            secrets: settings.secrets,
            masks: OnceLock::new(),
        }
    }

    /// `asked` is an alias, `MODEL@ALIAS`, or a name for the API's default alias.
    pub(crate) fn choose(&self, api: Api, asked: Option<&str>) -> Result<Choice, Error> {
        let is_alias = |name: &str| self.routes.contains_key(name);
        let is_open =
            |alias: &str| self.routes.get(alias).is_some_and(|it| it.model.name.is_none());
        let (alias, name) = match (asked, asked.and_then(|asked| asked.rsplit_once(AT))) {
            (Some(alias), _) if is_alias(alias) => (alias, None),
            (_, Some((name, alias))) if is_open(alias) => (alias, Some(name)),
            _ => (self.default_alias(api), asked),
        };
        let (model, resource) = match name {
            _ if !is_open(alias) => {
                (self.routes.get(alias).and_then(|it| it.model.name.as_deref()), alias.to_owned())
            }
            // A server with one model takes any name, or none.
            None => (asked, alias.to_owned()),
            // A rule that was written for an alias must not allow a model of that name elsewhere.
            Some(name) if self.routes.keys().any(|it| it.eq_ignore_ascii_case(name)) => {
                return Err(Error::invalid_params(
                    "model",
                    "give an alias alone, as it is spelled",
                ));
            }
            Some(name) => (Some(model_name(name)?), format!("{name}{AT}{alias}")),
        };
        let (model, resource) = (model.map(str::to_owned), api.permission().on(resource));
        Ok(Choice { alias: alias.to_owned(), model, resource })
    }

    /// Of the aliases that speak `api`: `default`, the one named after it, or the only one.
    fn default_alias(&self, api: Api) -> &str {
        let fitting = self.aliases(api);
        let named = [DEFAULT, api.name()].into_iter().find(|name| fitting.contains(name));
        named.unwrap_or(if let [only] = fitting[..] { only } else { DEFAULT })
    }

    fn aliases(&self, api: Api) -> Vec<&str> {
        let fitting = self.routes.iter().filter(|(_, route)| route.model.api == api);
        fitting.map(|(alias, _)| alias.as_str()).collect()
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
        let (fitting, name) = (self.aliases(api), api.name());
        let remedy = if !fitting.is_empty() {
            format!("set `model` to one of: {}", fitting.join(", "))
        } else if self.routes.is_empty() {
            format!("add an [llm.models.default] with api = \"{name}\"")
        } else {
            format!("add an [llm.models.{name}] with api = \"{name}\"")
        };
        Err(Error::failed(code, format!("{problem}; {remedy}")))
    }

    /// The first call blocks, to compile them.
    pub(crate) fn masks(&self) -> Arc<Masks> {
        let keys = self.routes.values().filter_map(|route| route.key().ok().flatten());
        self.masks.get_or_init(|| Arc::new(Masks::new(keys, &self.secrets))).clone()
    }
}

/// A guest's name for a model goes into rules, prompts and the audit log.
fn model_name(name: &str) -> Result<&str, Error> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'*');
    if is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()) && name.trim() == name {
        return Ok(name);
    }
    let problem = format!(
        "it must be 1 to {MAX_NAME_BYTES} printable ASCII characters, with no `*` or outer space"
    );
    Err(Error::invalid_params("model", problem))
}

/// A model, and what is made or learned for it in use.
pub(crate) struct Route {
    pub(crate) model: Model,
    /// The server has refused `stream_options`, and then taken the same request without.
    pub(crate) refuses_stream_options: AtomicBool,
    key: OnceLock<Result<Option<SecretString>, Error>>,
    client: OnceLock<Client>,
}

impl Route {
    fn new(model: Model) -> Self {
        let (refuses_stream_options, key, client) = Default::default();
        Self { model, refuses_stream_options, key, client }
    }

    /// `model` is the name that the provider is sent.
    pub(crate) fn url(&self, operation: Operation, model: Option<&str>) -> Url {
        let (base, path) = (self.model.url.0.path().trim_end_matches('/'), operation.path());
        let path = match self.model.api {
            Api::OpenAi if !base.is_empty() => format!("{base}/{path}"),
            _ => format!("{}/v1/{path}", base.strip_suffix("/v1").unwrap_or(base)),
        };
        let mut url = self.model.url.0.clone();
        url.set_path(&path);
        match (operation, model) {
            (Operation::Models(_), Some(name)) => {
                url.path_segments_mut().into_iter().for_each(|mut path| _ = path.push(name));
            }
            // The largest page, since a guest cannot ask for the next.
            (Operation::Models(Api::Anthropic), None) => {
                url.query_pairs_mut().append_pair("limit", "1000");
            }
            _ => {}
        }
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
