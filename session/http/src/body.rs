use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tenure::BoxError;

/// The body of a response. It is dropped as soon as its client disconnects.
#[derive(Debug)]
pub struct Body {
    frames: UnsyncBoxBody<Bytes, BoxError>,
    subscriber: Option<tracing::Dispatch>,
    guard: Option<Arc<dyn std::any::Any + Send + Sync>>,
}

impl Body {
    /// Any other body.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self { frames: body.map_err(Into::into).boxed_unsync(), subscriber: None, guard: None }
    }

    /// No body.
    pub fn empty() -> Self {
        Self::full(Bytes::new())
    }

    /// A body that is all there.
    pub fn full(bytes: impl Into<Bytes>) -> Self {
        Self::new(Full::new(bytes.into()))
    }

    /// Has whatever a streamed body logs go to `subscriber`.
    #[must_use]
    pub fn with_subscriber(self, subscriber: tracing::Dispatch) -> Self {
        Self { subscriber: Some(subscriber), ..self }
    }

    /// Keeps `guard` until the body is gone, and its last piece has been written.
    pub(crate) fn holding(self, guard: impl Send + Sync + 'static) -> Self {
        Self { guard: Some(Arc::new(guard)), ..self }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { frames, subscriber, guard } = self.get_mut();
        let _default = subscriber.as_ref().map(tracing::dispatcher::set_default);
        let frame = Pin::new(frames).poll_frame(cx);
        frame.map_ok(|frame| frame.map_data(|piece| holding(piece, guard.clone())))
    }

    fn is_end_stream(&self) -> bool {
        self.frames.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.frames.size_hint()
    }
}

/// `bytes`, which keep `guard` for as long as any part of them is unsent.
pub(crate) fn holding(bytes: impl Into<Bytes>, guard: impl Send + 'static) -> Bytes {
    struct Unsent<G>(Bytes, G);

    impl<G> AsRef<[u8]> for Unsent<G> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Unsent(bytes.into(), guard))
}

pub(crate) fn json_response(text: impl Into<Bytes>) -> Response<Body> {
    response("application/json", Body::full(text))
}

/// Server-sent events, each of which is sent as it comes.
pub(crate) fn event_response(events: impl Stream<Item = Bytes> + Send + 'static) -> Response<Body> {
    let frames = events.map(|event| Ok::<_, BoxError>(Frame::data(event)));
    response("text/event-stream", Body::new(StreamBody::new(frames)))
}

fn response(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// A JSON body with `status`, and the challenge that a 401 must have.
pub(crate) fn error_response(status: StatusCode, json: String) -> Response<Body> {
    let mut response = json_response(json);
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
