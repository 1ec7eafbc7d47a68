//! One call to a provider.

mod streamed;
mod whole;

use std::borrow::Cow;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Client, Response, Url};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Serialize;
use serde_json::value::RawValue;
use tenure_kernel::{Context, Error};
use tokio::time::timeout;

use crate::bill::{Bill, Usage};
use crate::catalog::{Catalog, Choice, Route};
use crate::masking::Masks;
use crate::operation::Operation;
use crate::relay::{self, End, Head};
use crate::request::{Body, Draft};
use crate::stored::Ledger;
use crate::{fault, headers};

/// The provider's response body, as its text.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Answer(Box<RawValue>);

impl Answer {
    fn new(text: String) -> Result<Self, Error> {
        RawValue::from_string(text).map(Self).map_err(|_| fault::broken("it is not JSON"))
    }

    /// The result of a call whose response went as progress.
    fn relayed() -> Result<Self, Error> {
        Self::new("{}".to_owned())
    }
}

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
    operation: Operation,
    choice: Choice,
    body: Body,
) -> Result<Answer, Error> {
    let (route, vault) = (catalog.route(operation.api(), &choice.alias)?, catalog.vaults.of(cx)?);
    let ledger = (operation.format() == Operation::Responses)
        .then(|| catalog.ledgers.of(cx, &route.model.url));
    let ledger = ledger.transpose()?;
    let prepare = move || {
        let url = route.url(operation, choice.model.as_deref());
        let (masks, model) = (catalog.masks(), (&route.model, choice.model));
        let mask = |text| masks.request(&vault, text);
        let mut draft = Draft::new(operation, model, body, mask, ledger.as_ref())?;
        let headers = mem::take(&mut draft.options.headers);
        let (headers, client) =
            (headers::for_request(&route, headers, &masks.all)?, route.client()?);
        Ok::<_, Error>(Arc::new(Call { route, url, client, headers, masks, ledger, draft }))
    };
    let call = cx.blocking(prepare).await??;
    if call.draft.options.is_raw && !cx.wants_progress() {
        return Err(Error::invalid_params("raw_response", "it comes as progress, so ask for that"));
    }
    let model = &call.route.model;
    let (mut bill, output_limit) = Bill::open(cx, model, &call.draft)?;
    if model.timeout < Duration::MAX {
        cx.renew_deadline(model.timeout);
    }
    let exchange = timeout(model.timeout, call.exchange(cx, output_limit, &mut bill));
    cx.work(exchange).await?.map_err(|_| fault::timed_out("finish", model.timeout, "timeout"))?
}

struct Call {
    route: Arc<Route>,
    url: Url,
    client: Client,
    headers: HeaderMap,
    masks: Arc<Masks>,
    /// For the Responses API.
    ledger: Option<Ledger>,
    draft: Draft,
}

impl Call {
    /// Updates `bill` before each await, since the request may be dropped at any of them.
    async fn exchange(
        self: &Arc<Self>,
        cx: &Context,
        output_limit: Option<u64>,
        bill: &mut Bill,
    ) -> Result<Answer, Error> {
        let is_refused = &self.route.refuses_stream_options;
        let mut adds_options =
            self.draft.adds_stream_options && !is_refused.load(Ordering::Relaxed);
        let mut is_second_try = false;
        loop {
            let mut response =
                self.send(cx, self.draft.text(output_limit, adds_options), bill).await?;
            let status = response.status().as_u16();
            let head =
                Head { status, headers: headers::relayed(response.headers(), &self.masks.keys) };
            if response.status().is_success() {
                is_refused.fetch_or(is_second_try, Ordering::Relaxed);
                // Some compatible servers answer whole whatever was asked.
                let kind = head.headers.get("content-type");
                let is_json = kind.is_some_and(|kind| kind.starts_with("application/json"));
                if self.draft.options.is_stream && !is_json {
                    let has_asked = adds_options || !self.draft.adds_stream_options;
                    let hides_usage = self.draft.options.hides_usage && has_asked;
                    return self.streamed(cx, (head, response), hides_usage, bill).await;
                }
                bill.owe_all();
                let body = self.read(cx, &mut response).await?;
                return self.succeeded(cx, head, body, bill).await;
            }
            match status {
                // 503 and 529 turn a request away. After another 5xx, it may have been read.
                ..500 | 503 | 529 => bill.owed = Usage::default(),
                _ => bill.owe_so_far(None, 0),
            }
            if status < 400 {
                return Err(fault::redirected(status));
            }
            let (text, end) = self.read(cx, &mut response).await?;
            // The guest must not be refused for a field that the host added.
            let blames_options =
                ["stream_options", "include_usage"].iter().any(|it| text.contains(it));
            if !(adds_options && matches!(status, 400 | 422) && blames_options) {
                return Err(self.failed(cx, head, (text, end)).await?);
            }
            (adds_options, is_second_try) = (false, true);
        }
    }

    async fn send(&self, cx: &Context, body: String, bill: &mut Bill) -> Result<Response, Error> {
        if self.draft.options.is_stream {
            bill.owe_so_far(None, 0);
        } else {
            bill.owe_all();
        }
        let request = match self.draft.operation {
            Operation::Models(_) => self.client.get(self.url.clone()),
            _ => self.client.post(self.url.clone()).body(body),
        };
        let request = request.headers(self.headers.clone());
        let error = match self.unless_silent(cx, request.send()).await? {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        if error.is_connect() {
            bill.owed = Usage::default();
        } else if self.draft.options.is_raw {
            relay::send_raw(cx, None, String::new(), Some(End::Cut)).await?;
        }
        Err(fault::unreachable(error))
    }

    /// A plain call is silent until it is done, so only a stream has this limit.
    async fn unless_silent<T>(
        &self,
        cx: &Context,
        wait: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let limit = self.route.model.idle_timeout;
        if !self.draft.options.is_stream {
            return Ok(wait.await);
        }
        cx.renew_deadline(limit);
        timeout(limit, wait)
            .await
            .map_err(|_| fault::timed_out("send anything", limit, "idle_timeout"))
    }
}
