//! The bridge's routes. Each only translates: the job's scope decides.

mod check;
mod dialect;
mod exchange;
mod launch;
mod listing;
mod models;
mod problem;
mod settings;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, ALLOW};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde::de::IgnoredAny;
use serde_json::Value;
use tenure::{DoorLimits, Error, ErrorKind, Scope};
use tenure_support::text;

use crate::body::{Body, json_response};
use crate::{Refusal, Routes};
pub use check::Answer;
use check::Checker;
use dialect::Dialect;
use exchange::Exchange;
pub use launch::Access;
pub(crate) use launch::Launcher;
use problem::Problem;
pub use settings::Settings;

/// The [`Routes`] that speak OpenAI's and Anthropic's APIs, and plain JSON for every other method.
///
/// | route | does |
/// |---|---|
/// | `POST /v1/chat/completions` | calls `llm.chat` |
/// | `POST /v1/responses` | calls `llm.responses` |
/// | `POST /v1/responses/compact` | calls `llm.compact` |
/// | `POST /v1/responses/input_tokens` | calls `llm.input_tokens` |
/// | `POST /v1/embeddings` | calls `llm.embeddings` |
/// | `POST /v1/messages` | calls `llm.messages` |
/// | `POST /v1/messages/count_tokens` | calls `llm.count_tokens` |
/// | `GET /v1/models`, `/v1/models/NAME` | gives the aliases, or else the provider's models |
/// | `POST /v1/call/METHOD` | calls any method |
/// | `POST /v1/policy/check` | asks the [checker](Self::checker), then the job's gates |
/// | `GET /v1/health` | shows that the job is live, and that its guest is |
///
/// Each also works without `/v1`.
#[derive(Clone, Default)]
#[must_use]
pub struct Bridge {
    settings: Settings,
    checker: Checker,
    mounts: Vec<(&'static str, Mounted)>,
}

type Mounted =
    Arc<dyn Fn(Scope, Request<Bytes>) -> BoxFuture<'static, Response<Body>> + Send + Sync>;

enum Route<'a> {
    Model(&'static str),
    Models(Option<&'a str>),
    Call(&'a str),
    Check,
    Health,
}

impl<'a> Route<'a> {
    fn at(path: &'a str) -> Option<(Method, Self)> {
        let path = without_version(path);
        if let Some((_, method)) = models::ROUTES.iter().find(|(route, _)| *route == path) {
            return Some((Method::POST, Self::Model(method)));
        }
        Some(match path {
            "models" => (Method::GET, Self::Models(None)),
            _ if path.starts_with("models/") => {
                (Method::GET, Self::Models(path.strip_prefix("models/")))
            }
            "policy/check" => (Method::POST, Self::Check),
            "health" => (Method::GET, Self::Health),
            other => (Method::POST, Self::Call(other.strip_prefix("call/")?)),
        })
    }
}

/// Clients differ in whether their base URL is to hold the version.
fn without_version(path: &str) -> &str {
    path.strip_prefix("/v1/").or(path.strip_prefix('/')).unwrap_or(path)
}

impl Bridge {
    /// A bridge with these bounds.
    pub fn new(settings: Settings) -> Self {
        Self { settings, checker: Checker::default(), mounts: Vec::new() }
    }

    /// Has `routes` answer at `path`, for the same jobs.
    pub fn mount(mut self, path: &'static str, routes: impl Routes) -> Self {
        let routes = Arc::new(routes);
        let respond = move |job, request| {
            let routes = routes.clone();
            async move { routes.respond(job, request).await }.boxed()
        };
        self.mounts.push((path, Arc::new(respond)));
        self
    }

    /// Has `check` say what the grants make of a `POST /v1/policy/check`, given the job's scope, a
    /// method and perhaps a resource. It may block.
    ///
    /// Without one, checks use [`Scope::dry_run`], which asks the method's own handler.
    pub fn checker(
        mut self,
        check: impl Fn(&Scope, &str, Option<&str>) -> Result<Answer, Error> + Send + Sync + 'static,
    ) -> Self {
        self.checker = Checker::new(Arc::new(check));
        self
    }

    async fn route(
        &self,
        job: &Scope,
        head: &Parts,
        body: &[u8],
        dialect: Dialect,
    ) -> Result<Response<Body>, Problem> {
        let (method, route) = Route::at(head.uri.path()).ok_or_else(no_route)?;
        if head.method != method {
            let message = format!("this route takes only {method}");
            let problem = Problem::own(StatusCode::METHOD_NOT_ALLOWED, "wrong_method", message);
            let mut response = dialect.response(&problem);
            let allowed = HeaderValue::from_str(method.as_str());
            response.headers_mut().extend(allowed.map(|allowed| (ALLOW, allowed)));
            return Ok(response);
        }
        let params = &*self.json_text(body)?;
        match route {
            Route::Model(method) => {
                let params = models::params(params, &head.headers);
                let exchange = Exchange::start(&self.settings, job, method, &params, true).await?;
                models::relay(exchange, dialect).await
            }
            Route::Call(method) => {
                let streams = accepts_events(head);
                let exchange =
                    Exchange::start(&self.settings, job, method, params, streams).await?;
                if streams { exchange.events().await } else { exchange.result().await }
            }
            Route::Models(name) => {
                listing::answer(&self.settings, job, dialect, &head.headers, name).await
            }
            Route::Check => self.checker.answer(job, params).await,
            Route::Health => Ok(json_response(r#"{"status":"ok"}"#)),
        }
    }

    /// An empty body stands for no params.
    fn json_text<'a>(&self, body: &'a [u8]) -> Result<Cow<'a, str>, Error> {
        let wrong = |message| Error::new(ErrorKind::ParseError, message);
        let text = text::decode(body).map_err(|_| wrong("the body is not UTF-8".to_owned()))?;
        if text.trim_ascii().is_empty() {
            return Ok("{}".into());
        }
        let mut limits = DoorLimits::default();
        limits.max_nesting = self.settings.max_nesting.min(limits.max_nesting);
        if !limits.allows_nesting_of(text.as_bytes()) {
            let limit = limits.max_nesting;
            return Err(wrong(format!("the body nests deeper than {limit} levels; flatten it")));
        }
        serde_json::from_str::<IgnoredAny>(&text)
            .map_err(|error| wrong(format!("the body is not JSON: {error}")))?;
        Ok(text)
    }
}

impl Routes for Bridge {
    async fn respond(&self, job: Scope, request: Request<Bytes>) -> Response<Body> {
        let path = request.uri().path().trim_end_matches('/');
        if let Some((_, respond)) = self.mounts.iter().find(|(mounted, _)| *mounted == path) {
            return respond(job, request).await;
        }
        let (head, body) = request.into_parts();
        let dialect = Dialect::of(&head);
        let routed = self.route(&job, &head, &body, dialect).await;
        let response = routed.unwrap_or_else(|problem| dialect.response(&problem));
        tracing::debug!(status = response.status().as_u16(), bytes = body.len(), "answered");
        response
    }

    fn refusal(&self, request: &Parts, refusal: &Refusal) -> Value {
        let message = refusal.message().to_owned();
        Dialect::of(request).error(&Problem::own(refusal.status(), refusal.code(), message))
    }
}

fn no_route() -> Problem {
    let routes = String::from_iter(models::ROUTES.map(|(route, _)| format!("/v1/{route}, ")));
    let message = format!(
        "there is no such route; use GET /v1/models, or POST {routes}/v1/call/METHOD or \
         /v1/policy/check"
    );
    Problem::own(StatusCode::NOT_FOUND, "no_route", message)
}

fn accepts_events(head: &Parts) -> bool {
    let values = head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut types = values.flat_map(|value| value.split([',', ';']));
    types.any(|it| it.trim().eq_ignore_ascii_case("text/event-stream"))
}

impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bridge").field("settings", &self.settings).finish_non_exhaustive()
    }
}
