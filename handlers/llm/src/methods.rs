//! The handlers.

use std::future::ready;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Handler, Probe, Resolved};

use crate::call;
use crate::catalog::{Catalog, Route};
use crate::request::Body;
use crate::settings::{Api, Settings};

/// `llm.chat`, `llm.messages` and `llm.models`. Nothing is read or opened before the first call.
pub fn handlers_with(settings: Settings) -> Vec<Handler> {
    let catalog = Arc::new(Catalog::new(settings));
    vec![
        ask(Api::OpenAi, "Call a model with an OpenAI Chat Completions request", catalog.clone()),
        ask(Api::Anthropic, "Call a model with an Anthropic Messages request", catalog.clone()),
        list(catalog),
    ]
}

fn ask(api: Api, description: &str, catalog: Arc<Catalog>) -> Handler {
    let (for_dry_run, for_resolve) = (catalog.clone(), catalog.clone());
    Handler::define(api.permission().name())
        .describe(description)
        .covered_by(api.permission())
        .assets(catalog.assets.clone())
        .dry_run(move |_: Probe, model: String| {
            ready(Ok(Resolved::new(()).using(api.permission().on(for_dry_run.alias(Some(model))))))
        })
        .resolve(move |_: Probe, body: Body| {
            let alias = for_resolve.alias(body.model());
            let resource = api.permission().on(&alias);
            ready(Ok(Resolved::new((alias, body)).using(resource)))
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
        ready(Ok(Listing { models: catalog.routes.iter().map(listed).collect() }))
    })
}
