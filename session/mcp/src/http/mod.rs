//! The streamable HTTP transport.

mod sessions;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use rmcp::model::{ClientRequest, GetExtensions, JsonRpcMessage};
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, json};
use tenure::{Error, ErrorKind, Scope, ScopeId};
use tenure_http::http::header::CONTENT_TYPE;
use tenure_http::http::request::Parts;
use tenure_http::http::{HeaderValue, Method, Request, Response, StatusCode};
use tenure_http::{Body, Bytes, Refusal, Routes};
use tenure_support::{quiet, text};
use tracing::instrument::WithSubscriber;

use crate::client::Client;
use crate::server::Server;
use crate::wire::{self, ExactArguments, protocol_error};
use crate::{Settings, verbatim};
use sessions::Sessions;

const EVENT_STREAM: &str = "text/event-stream";

type Service = StreamableHttpService<Server, Sessions>;

/// Serves MCP at the path [`/mcp`](Self::PATH) of a [`Listener`](tenure_http::Listener).
///
/// Sessions and tickets belong to the job whose token made them, and end with it.
///
/// ```no_run
/// use tenure::{ScopeSpec, Session};
/// use tenure_http::{Jobs, Limits, Listener};
/// use tenure_mcp::{Endpoint, Settings};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tenure::BoxError> {
/// let session = Session::builder().build()?;
/// let jobs = Jobs::new();
/// let job = jobs.start(&session.scope()?, ScopeSpec::new())?;
/// let listener = Listener::bind("127.0.0.1:0".parse()?, Limits::default()).await?;
/// // Give the client `listener.address()` and `job.token()`.
/// let ended = job.scope().cancellation_token().cancelled_owned();
/// listener.serve(jobs, Endpoint::new(Settings::default()), ended).await;
/// # Ok(()) }
/// ```
pub struct Endpoint {
    settings: Arc<Settings>,
    jobs: Arc<Mutex<HashMap<ScopeId, Service>>>,
}

impl Endpoint {
    /// Where it answers.
    pub const PATH: &str = "/mcp";

    /// An endpoint for any number of jobs.
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), jobs: Arc::default() }
    }

    fn service(&self, job: &Scope) -> Result<Service, Error> {
        let mut jobs = self.jobs.lock();
        if let Some(service) = jobs.get(&job.id()) {
            return Ok(service.clone());
        }
        let client = Client::open(job, &self.settings)?;
        // The listener has checked the host. Nothing is resumed, since a disconnect revokes.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_sse_retry(None)
            .with_max_request_body_bytes(self.settings.limits.max_frame_bytes);
        let sessions = Arc::new(Sessions::new(client.clone()));
        let service = Service::new(move || Ok(Server::new(client.clone())), sessions, config);
        jobs.insert(job.id(), service.clone());

        let (jobs, id, ended) = (Arc::downgrade(&self.jobs), job.id(), job.cancellation_token());
        tokio::spawn(async move {
            ended.cancelled().await;
            let table = jobs.upgrade()?;
            let service = table.lock().remove(&id);
            service.map(drop)
        });
        Ok(service)
    }
}

impl Routes for Endpoint {
    async fn respond(&self, job: Scope, request: Request<Bytes>) -> Response<Body> {
        let refuse = |status, error: Error, id| {
            reply(status, &JsonRpcMessage::error(protocol_error(&error), id))
        };
        if request.uri().path().trim_end_matches('/') != Self::PATH {
            let error = Error::new(ErrorKind::InvalidRequest, "MCP is served at /mcp");
            return refuse(StatusCode::NOT_FOUND, error, None);
        }
        let mut request = request.map(|body| match text::decode(&body) {
            Ok(Cow::Borrowed(text)) => body.slice_ref(text.as_bytes()),
            Ok(Cow::Owned(text)) => text.into(),
            // It is refused below.
            Err(_) => body.clone(),
        });
        let limits = &self.settings.limits;
        let posted =
            (request.method() == Method::POST).then(|| wire::decode(request.body(), limits));
        let opening = match posted.transpose() {
            Ok(Some(JsonRpcMessage::Request(posted))) => {
                if let Some(exact) = posted.request.extensions().get::<ExactArguments>() {
                    request.extensions_mut().insert(exact.clone());
                }
                matches!(posted.request, ClientRequest::InitializeRequest(_)).then_some(posted.id)
            }
            Ok(_) => None,
            Err(malformed) => {
                let status = match malformed.error.kind() {
                    ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
                    _ => StatusCode::BAD_REQUEST,
                };
                return reply(status, &malformed.reply());
            }
        };
        let response = match self.service(&job) {
            Ok(service) => {
                service.handle(request.map(Body::full)).with_subscriber(quiet::dispatch()).await
            }
            Err(error) => return refuse(StatusCode::SERVICE_UNAVAILABLE, error, opening),
        };
        // That is how rmcp reports a session that could not be had.
        if opening.is_some() && response.status() == StatusCode::INTERNAL_SERVER_ERROR {
            let (status, error) = match job.revoked() {
                Some(_) => (StatusCode::SERVICE_UNAVAILABLE, sessions::ended()),
                None => (StatusCode::TOO_MANY_REQUESTS, sessions::too_many(limits.max_connections)),
            };
            return refuse(status, error, opening);
        }
        let restore = |event: Bytes| verbatim::restore_event(&event).map_or(event, Bytes::from);
        let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == EVENT_STREAM);
        let response = response.map(|body| match is_stream {
            true => Body::new(body.map_frame(move |frame| frame.map_data(restore))),
            false => Body::new(body),
        });
        response.map(|body| body.with_subscriber(quiet::dispatch()))
    }

    fn refusal(&self, _: &Parts, refusal: &Refusal) -> Value {
        let (code, data) = (ErrorKind::InvalidRequest.rpc_code(), json!({"kind": refusal.code()}));
        let error = json!({"code": code, "message": refusal.message(), "data": data});
        json!({"jsonrpc": "2.0", "id": null, "error": error})
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").field("settings", &self.settings).finish_non_exhaustive()
    }
}

fn reply(status: StatusCode, message: &rmcp::model::ServerJsonRpcMessage) -> Response<Body> {
    let mut body = Vec::new();
    drop(wire::encode(message, &mut body));
    let mut response = Response::new(Body::full(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
