//! An HTTP client whose requests all end when it is told.
//!
//! rmcp waits for the answer to a handshake in a task that nothing cancels, so a silent server
//! would keep that task and its socket after the session had ended.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Response,
    StreamableHttpResponseLimits as Limits,
};
use sse_stream::Sse;
use tenure_kernel::CancellationToken;

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Outcome<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct Leashed {
    pub(super) client: reqwest::Client,
    pub(super) limits: Limits,
    pub(super) leash: CancellationToken,
}

impl Leashed {
    async fn until_pulled<T>(&self, request: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let outcome = self.leash.run_until_cancelled(request).await;
        outcome.unwrap_or(Err(StreamableHttpError::TransportChannelClosed))
    }

    fn tie(&self, events: Events) -> Events {
        events.take_until(self.leash.clone().cancelled_owned()).boxed()
    }
}

impl StreamableHttpClient for Leashed {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<Response> {
        let Self { client, limits, .. } = self;
        let post = client
            .post_message_with_response_limits(uri, message, session, token, headers, *limits);
        Ok(match self.until_pulled(post).await? {
            Response::Sse(events, session) => Response::Sse(self.tie(events), session),
            other => other,
        })
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<()> {
        self.until_pulled(self.client.delete_session(uri, session, token, headers)).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Outcome<Events> {
        let (client, max) = (&self.client, self.limits.max_sse_event_size);
        let get = client
            .get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, max);
        self.until_pulled(get).await.map(|events| self.tie(events))
    }
}
