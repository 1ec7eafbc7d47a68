//! A request's token, content type and body, which are checked before routing.

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, StatusCode};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tenure::Scope;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::source::only;
use super::{Limits, Refusal};
use crate::Jobs;

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// Finds the job, and takes its token out of the headers. Either header will do, since some
/// clients fill the other from a setting of their own.
pub(crate) fn authenticate(jobs: &Jobs, headers: &mut HeaderMap) -> Result<Scope, Refusal> {
    let bearer = only(headers, &AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let offered = bearer.map(|(_, token)| token.trim_start()).into_iter();
    let job = offered.chain(only(headers, &API_KEY)).find_map(|it| jobs.find(it.as_bytes()));
    headers.remove(AUTHORIZATION);
    headers.remove(API_KEY);
    job.ok_or_else(|| {
        let message = "the token is missing or wrong, or its job has ended; send a live job's \
                       token as `Authorization: Bearer` or `x-api-key`";
        Refusal::new(StatusCode::UNAUTHORIZED, "invalid_token", message)
    })
}

/// A form or a beacon cannot claim to be JSON, and a script that does needs a CORS preflight.
pub(crate) fn check_content_type(head: &Parts, body: &Incoming) -> Result<(), Refusal> {
    if head.method != Method::POST && body.is_end_stream() {
        return Ok(());
    }
    let essence = only(&head.headers, &CONTENT_TYPE).and_then(|value| value.split(';').next());
    let is_json = essence.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"));
    let is_plain = head.headers.get_all(CONTENT_ENCODING).iter().all(|it| it == "identity");
    if is_json && is_plain {
        return Ok(());
    }
    let message = "send uncompressed JSON, with `Content-Type: application/json`";
    Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message))
}

/// Reads a whole body, and returns it with the share of `room` that it takes.
pub(crate) async fn read_body<'a>(
    mut body: Incoming,
    limits: &Limits,
    room: &'a Semaphore,
) -> Result<(Bytes, SemaphorePermit<'a>), Refusal> {
    let limit = limits.max_body_bytes;
    let too_large = || {
        let message = format!("the body is over the limit of {limit} bytes; send less at a time");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    };
    let broken = |_| {
        let message = "the body was cut short, or its chunks are malformed";
        Refusal::new(StatusCode::BAD_REQUEST, "broken_body", message)
    };
    let busy = || {
        let message = "too many bytes of requests are in flight; try again when some have ended";
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "busy", message)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let reading = async {
        let take = |bytes| room.try_acquire_many(bytes).map_err(|_| busy());
        let (mut bytes, mut held) = (Vec::new(), take(0)?);
        while let Some(frame) = body.frame().await {
            let Ok(piece) = frame.map_err(broken)?.into_data() else { continue };
            if piece.len() > limit - bytes.len() {
                return Err(too_large());
            }
            held.merge(take(u32::try_from(piece.len()).map_err(|_| too_large())?)?);
            bytes.extend_from_slice(&piece);
        }
        Ok((bytes.into(), held))
    };
    tokio::time::timeout(limits.body_timeout, reading).await.unwrap_or_else(|_| {
        let message = format!("the body did not arrive within {:?}", limits.body_timeout);
        Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", message))
    })
}
