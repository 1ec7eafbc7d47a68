use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tenure::BoxError;

/// The body of a response. It is dropped as soon as its client disconnects.
pub struct Body(UnsyncBoxBody<Bytes, BoxError>);

impl Body {
    /// Any other body.
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(body.map_err(Into::into).boxed_unsync())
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
    pub fn with_subscriber(mut self, subscriber: tracing::Dispatch) -> Self {
        if self.0.size_hint().exact().is_some() {
            return self;
        }
        Self::new(StreamBody::new(futures_util::stream::poll_fn(move |cx| {
            tracing::dispatcher::with_default(&subscriber, || Pin::new(&mut self.0).poll_frame(cx))
        })))
    }

    /// A body whose pieces are each sent as they come, as for server-sent events.
    pub(crate) fn stream(pieces: impl Stream<Item = Bytes> + Send + 'static) -> Self {
        Self::new(StreamBody::new(pieces.map(|piece| Ok::<_, BoxError>(Frame::data(piece)))))
    }

    /// Keeps `guard` until the body is gone, and its last piece has been written.
    pub(crate) fn holding(self, guard: impl Send + Sync + 'static) -> Self {
        Self::new(Holding { body: self, guard: Arc::new(guard) })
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

/// Unlike `map_frame`, this keeps the length.
struct Holding<G> {
    body: Body,
    guard: Arc<G>,
}

impl<G: Send + Sync + 'static> http_body::Body for Holding<G> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        frame.map_ok(|frame| frame.map_data(|piece| holding(piece, self.guard.clone())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
