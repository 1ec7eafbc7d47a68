//! The providers' routes. The client gets the provider's own response, broken off where that was.
//!
//! Asked for its `raw_response`, an `llm.*` method sends it as progress, in [`Part`]s.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Frame;
use http_body_util::StreamBody;
use serde::Deserialize;
use serde_json::{Map, Value};
use tenure::{BoxError, Error, ErrorKind};
use tenure_support::models::BETA_HEADERS;
use tokio::sync::mpsc;

use super::dialect::Dialect;
use super::exchange::{Exchange, Step};
use super::problem::Problem;
use crate::body::{Body, holding, json_response};

/// What follows `/v1/`, and the method that it calls.
pub(super) const ROUTES: [(&str, &str); 7] = [
    ("chat/completions", "llm.chat"),
    ("responses", "llm.responses"),
    ("responses/compact", "llm.compact"),
    ("responses/input_tokens", "llm.input_tokens"),
    ("embeddings", "llm.embeddings"),
    ("messages", "llm.messages"),
    ("messages/count_tokens", "llm.count_tokens"),
];

/// Adds our members to the JSON text `body`. They come last, and so count over any of the client's.
pub(super) fn params(body: &str, headers: &HeaderMap) -> String {
    let Some(members) = body.trim_ascii_end().strip_suffix('}') else { return body.to_owned() };
    let betas = BETA_HEADERS.into_iter().filter(|name| headers.contains_key(*name)).map(|name| {
        let values = headers.get_all(name).iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
        (name.to_owned(), Vec::from_iter(values).join(",").into())
    });
    let betas = Value::Object(Map::from_iter(betas));
    let comma = if members.trim_ascii() == "{" { "" } else { "," };
    format!(r#"{members}{comma}"extra_headers":{betas},"raw_response":true}}"#)
}

#[derive(Deserialize)]
struct Part {
    /// Only the first has the head, and not even that if the provider hung up at once.
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    text: String,
    end: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum End {
    Whole,
    Cut,
}

pub(super) async fn relay(
    mut exchange: Exchange,
    dialect: Dialect,
) -> Result<Response<Body>, Problem> {
    let first = match exchange.next().await {
        Step::Progress(value) => read(&mut exchange, value).await?,
        Step::End(outcome) => {
            let mut reply = outcome?;
            return Ok(json_response(holding(reply.take_text(), reply)));
        }
    };
    let Part { status, headers, text, end } = first;
    let mut response = Response::new(match (status, end) {
        // The call keeps its place among the job's until its text has been sent.
        (Some(_), Some(End::Whole)) => Body::full(holding(text, exchange)),
        (Some(_), _) => Stream::body(exchange, dialect, text, end),
        (None, _) => Body::new(StreamBody::new(stream::iter([Err::<Frame<Bytes>, _>(cut())]))),
    });
    let status = status.and_then(|status| StatusCode::from_u16(status).ok());
    *response.status_mut() = status.unwrap_or(StatusCode::BAD_GATEWAY);
    let header = |(name, value): (String, String)| {
        HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok())
    };
    response.headers_mut().extend(headers.into_iter().filter_map(header));
    Ok(response)
}

/// The last part waits for the outcome, so a client that has it finds the call settled and audited.
async fn read(exchange: &mut Exchange, progress: Value) -> Result<Part, Error> {
    let foreign = |_| Error::new(ErrorKind::Internal, "the method sent no raw response");
    let part: Part = serde_json::from_value(progress).map_err(foreign)?;
    if part.end.is_some()
        && let Err(error) = exchange.outcome().await
        // A failure of the provider's is in the response already.
        && error.kind() != ErrorKind::Failed
    {
        return Err(error);
    }
    Ok(part)
}

/// An error of the body makes hyper close the connection.
fn cut() -> BoxError {
    "the provider's response was cut off".into()
}

struct Stream {
    exchange: Exchange,
    dialect: Dialect,
    unsent: String,
    end: Option<End>,
    /// Each piece holds a clone until it has been written.
    writing: mpsc::Sender<()>,
    written: mpsc::Receiver<()>,
}

impl Stream {
    fn body(exchange: Exchange, dialect: Dialect, unsent: String, end: Option<End>) -> Body {
        let (writing, written) = mpsc::channel(1);
        let start = Some(Self { exchange, dialect, unsent, end, writing, written });
        Body::new(StreamBody::new(stream::unfold(start, async |it| it?.next().await)))
    }

    async fn next(mut self) -> Option<(Result<Frame<Bytes>, BoxError>, Option<Self>)> {
        while self.unsent.is_empty() {
            let part = match self.end {
                Some(End::Whole) => return None,
                Some(End::Cut) => return Some((Err(self.break_off().await), None)),
                None => match self.exchange.next().await {
                    Step::Progress(value) => read(&mut self.exchange, value).await,
                    Step::End(outcome) => Err(outcome.err()?),
                },
            };
            match part {
                Ok(part) => (self.unsent, self.end) = (part.text, part.end),
                Err(error) => {
                    return Some((Ok(Frame::data(self.dialect.error_event(&error.into()))), None));
                }
            }
        }
        let piece = holding(std::mem::take(&mut self.unsent), self.writing.clone());
        Some((Ok(Frame::data(piece)), Some(self)))
    }

    /// hyper drops what it has not written when a body fails, so this first lets it write all.
    async fn break_off(mut self) -> BoxError {
        drop(self.writing);
        tokio::task::yield_now().await;
        self.written.recv().await;
        cut()
    }
}
