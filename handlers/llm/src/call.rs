//! One call to a provider.

use std::borrow::Cow;
use std::sync::Arc;

use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Client, RequestBuilder, Response};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tenure_kernel::{Context, Error};
use tokio::time::timeout;

use crate::bill::{Bill, Usage};
use crate::catalog::{Catalog, Route};
use crate::fault::{self, ProviderError};
use crate::masking::{Masks, StreamRestorer};
use crate::request::{Body, Draft};
use crate::settings::Api;
use crate::stream::{Assembly, Events};
use crate::survey::tokens_in;

const ANTHROPIC_VERSION: &str = "2023-06-01";
const MAX_ERROR_BYTES: usize = 64 << 10;

/// The provider's response body, as its text.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Answer(Box<RawValue>);

impl JsonSchema for Answer {
    fn schema_name() -> Cow<'static, str> {
        "ModelResponse".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "description": "The provider's response body"})
    }
}

pub(crate) async fn run(
    cx: &Context,
    catalog: Arc<Catalog>,
    route: Arc<Route>,
    body: Body,
) -> Result<Answer, Error> {
    let vault = catalog.vaults.of(cx)?;
    let prepare = move || {
        let masks = catalog.masks();
        let draft = Draft::new(body, &route.model, &masks, &vault)?;
        Ok::<_, Error>((route.client()?, Arc::new(Call { route, masks, draft })))
    };
    let (client, call) = cx.blocking(prepare).await??;
    let (request, model) = (call.request(&client)?, &call.route.model);
    let (mut bill, output_limit) = Bill::open(cx, model, &call.draft)?;
    let request = request.body(call.draft.text(output_limit));
    let exchange = timeout(model.timeout, call.exchange(cx, request, &mut bill));
    cx.work(exchange).await?.map_err(|_| fault::timed_out("finish", model.timeout, "timeout"))?
}

fn header(value: String, what: &str) -> Result<HeaderValue, Error> {
    let unfit = |_| Error::failed("not_configured", format!("{what} cannot be sent in a header"));
    value.try_into().map_err(unfit)
}

async fn report(cx: &Context, events: Vec<(Option<String>, String)>) -> Result<(), Error> {
    for (name, data) in events {
        let data = data.parse().map_err(|_| fault::broken("an event is not JSON"))?;
        let name = name.map(|name| ("event", Value::from(name)));
        cx.progress(name.into_iter().chain([("data", data)]).collect()).await?;
    }
    Ok(())
}

struct Call {
    route: Arc<Route>,
    masks: Arc<Masks>,
    draft: Draft,
}

impl Call {
    fn request(&self, client: &Client) -> Result<RequestBuilder, Error> {
        let model = &self.route.model;
        let mut request = client.post(self.route.url()).header(CONTENT_TYPE, "application/json");
        if model.api == Api::Anthropic {
            request = request.header("anthropic-version", ANTHROPIC_VERSION);
            if !model.betas.is_empty() {
                let betas = header(model.betas.join(","), "the model's `betas`")?;
                request = request.header("anthropic-beta", betas);
            }
        }
        let Some(key) = self.route.key()? else { return Ok(request) };
        let (name, value) = match model.api {
            Api::OpenAi => (AUTHORIZATION.as_str(), format!("Bearer {key}")),
            Api::Anthropic => ("x-api-key", key.to_owned()),
        };
        let mut value = header(value, "the key")?;
        value.set_sensitive(true);
        Ok(request.header(name, value))
    }

    /// Updates `bill` before each await, since the request may be dropped at any of them.
    async fn exchange(
        self: &Arc<Self>,
        cx: &Context,
        request: RequestBuilder,
        bill: &mut Bill,
    ) -> Result<Answer, Error> {
        if self.draft.is_stream {
            bill.owe_so_far(None, 0);
        } else {
            bill.owe_all();
        }
        let response = self.unless_silent(request.send()).await?.map_err(|error| {
            if error.is_connect() {
                bill.owed = Usage::default();
            }
            fault::unreachable(error)
        })?;

        let status = response.status();
        if !status.is_success() {
            match status.as_u16() {
                // 503 and 529 turn a request away. After another 5xx, it may have been read.
                ..500 | 503 | 529 => bill.owed = Usage::default(),
                _ => bill.owe_so_far(None, 0),
            }
            let retry_after = fault::retry_after(response.headers());
            let body = self.read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
            let reason =
                self.provider_error(cx, serde_json::from_slice(&body).unwrap_or_default()).await?;
            return Err(fault::from_status(status.as_u16(), retry_after, &reason));
        }
        let kind = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        // Some compatible servers answer whole whatever was asked.
        if self.draft.is_stream && !kind.is_some_and(|kind| kind.starts_with(b"application/json")) {
            let mut restorer = self.draft.restorer.stream();
            let outcome = self.streamed(cx, response, bill, &mut restorer).await;
            report(cx, restorer.finish()?).await?;
            return outcome;
        }
        bill.owe_all();
        let bytes = self.read(response, self.route.model.max_reply_bytes).await?;
        let (call, size) = (self.clone(), bytes.len());
        let (answer, mut reply) = cx.blocking(move || call.parse(bytes)).await??;
        let api = self.route.model.api;
        if !reply[if api == Api::OpenAi { "choices" } else { "content" }].is_array() {
            if reply["error"].is_null() {
                return Err(fault::broken("it is not in this API's format"));
            }
            bill.owe_so_far(None, 0);
            return Err(fault::from_event(&self.provider_error(cx, reply.take()).await?));
        }
        match Usage::reported(api, &reply["usage"]) {
            Some(usage) => bill.owed = usage,
            None => bill.owe_so_far(None, tokens_in(size)),
        }
        Ok(answer)
    }

    async fn streamed(
        self: &Arc<Self>,
        cx: &Context,
        mut response: Response,
        bill: &mut Bill,
        restorer: &mut StreamRestorer<Option<String>>,
    ) -> Result<Answer, Error> {
        let model = &self.route.model;
        let (mut events, mut assembly) = (Events::default(), Assembly::new(model.api));
        let mut size = 0;
        'stream: while let Some(chunk) =
            self.unless_silent(response.chunk()).await?.map_err(fault::cut)?
        {
            size += chunk.len();
            if size > model.max_reply_bytes {
                return Err(fault::oversize(model.max_reply_bytes));
            }
            for event in events.push(&chunk)? {
                if event.data == "[DONE]" {
                    assembly.mark_done();
                    break 'stream;
                }
                let data = event.data.parse::<Value>().ok();
                let data = data.filter(Value::is_object);
                let data = data.ok_or_else(|| fault::broken("an event is not a JSON object"))?;
                if event.name.as_deref() == Some("error") || !data["error"].is_null() {
                    return Err(fault::from_event(&self.provider_error(cx, data).await?));
                }
                assembly.add(&data)?;
                assembly.charge(bill);
                // A client that did not ask for this event may expect a choice in every one.
                let is_usage_only = data["usage"].is_object()
                    && data["choices"].as_array().is_some_and(Vec::is_empty);
                if cx.wants_progress() && (self.draft.wants_usage_event || !is_usage_only) {
                    let name = event.name.map(|name| self.masks.keys.text(&name));
                    report(cx, restorer.push(name, event.data)?).await?;
                }
                if assembly.is_stopped() {
                    break 'stream;
                }
            }
        }
        let call = self.clone();
        let finish = move || {
            // Masked again, since the pieces of a key may only now have come together.
            let text = call.draft.restorer.reply(assembly.finish()?)?;
            RawValue::from_string(text).map(Answer).map_err(|_| fault::broken("it is not JSON"))
        };
        cx.blocking(finish).await?
    }

    fn parse(&self, bytes: Vec<u8>) -> Result<(Answer, Value), Error> {
        let text = String::from_utf8(bytes).map_err(|_| fault::broken("it is not JSON"))?;
        let text = self.draft.restorer.reply(text)?;
        let parse = || {
            let reply = text.parse().ok()?;
            Some((Answer(RawValue::from_string(text).ok()?), reply))
        };
        parse().ok_or_else(|| fault::broken("it is not JSON"))
    }

    async fn read(&self, mut response: Response, limit: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.unless_silent(response.chunk()).await?.map_err(fault::cut)? {
            if bytes.len() + chunk.len() > limit {
                return Err(fault::oversize(limit));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// A plain call is silent until it is done, so only a stream has this limit.
    async fn unless_silent<T>(&self, wait: impl Future<Output = T>) -> Result<T, Error> {
        let limit = self.route.model.idle_timeout;
        if !self.draft.is_stream {
            return Ok(wait.await);
        }
        timeout(limit, wait)
            .await
            .map_err(|_| fault::timed_out("send anything", limit, "idle_timeout"))
    }

    async fn provider_error(
        self: &Arc<Self>,
        cx: &Context,
        body: Value,
    ) -> Result<ProviderError, Error> {
        let call = self.clone();
        let read = move || ProviderError::new(&body, &call.draft.guests, &call.masks.errors);
        cx.blocking(read).await
    }
}
