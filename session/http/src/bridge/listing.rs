//! `GET /v1/models`: the host's aliases, or the provider's own models where the guest chooses.

use http::{HeaderMap, Response};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tenure::{Scope, Verdict};

use super::dialect::Dialect;
use super::exchange::Exchange;
use super::models;
use super::problem::Problem;
use super::settings::Settings;
use crate::body::{Body, json_response};

/// The list, or the entry for `name` as a path spells it.
pub(super) async fn answer(
    settings: &Settings,
    job: &Scope,
    dialect: Dialect,
    headers: &HeaderMap,
    name: Option<&str>,
) -> Result<Response<Body>, Problem> {
    let (api, method) = match dialect {
        Dialect::Anthropic => ("anthropic", "llm.anthropic_models"),
        Dialect::OpenAi | Dialect::Tenure => ("openai", "llm.openai_models"),
    };
    let listing = job.call("llm.models", json!({})).await?;
    let aliases = listing["models"].as_array().into_iter().flatten().filter(|it| it["api"] == api);
    let (open, fixed): (Vec<_>, Vec<_>) = aliases.partition(|it| it["model"] == "*");
    let ids = Vec::from_iter(fixed.iter().map(|it| &it["alias"]));

    let name = name.map(|name| json!(percent_decode_str(name).decode_utf8_lossy()));
    let own = match (&name, &open[..]) {
        (Some(name), _) => ids.contains(&name).then(|| dialect.model(name)),
        // Clients list models unasked, which should not prompt anybody or count as a denial.
        (None, [only]) if ids.is_empty() => {
            let verdict = job.dry_run(method, only["alias"].as_str()).await?.decision.verdict;
            (verdict != Verdict::Allow).then(|| dialect.models(&ids))
        }
        (None, _) => Some(dialect.models(&ids)),
    };
    if let Some(own) = own {
        return Ok(json_response(own.to_string()));
    }
    let params = models::params(&json!({"model": name}).to_string(), headers);
    models::relay(Exchange::start(settings, job, method, &params, true).await?, dialect).await
}
