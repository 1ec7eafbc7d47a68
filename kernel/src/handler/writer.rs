//! From a body's result to the JSON of its reply.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use serde::Serialize;

use super::Json;
use super::schema::Checker;
use crate::Error;

/// Checks one request's result, and gives it the form that the caller wants.
pub(super) struct Writer<R> {
    checker: Checker,
    as_text: bool,
    result: PhantomData<fn(R)>,
}

impl<R: Serialize + 'static> Writer<R> {
    pub(super) fn new(checker: Checker, as_text: bool) -> Self {
        Self { checker, as_text, result: PhantomData }
    }

    #[inline(always)]
    pub(super) fn result(&self, result: R) -> Result<Json<'static>, Error> {
        self.checker.write_result(result, self.as_text)
    }

    pub(super) fn after<Body>(self, body: Body) -> Written<Body, R> {
        Written { body, writer: self }
    }
}

pin_project_lite::pin_project! {
    /// Written by hand: an `async` block would hold the body twice.
    pub(super) struct Written<Body, R> {
        #[pin]
        body: Body,
        writer: Writer<R>,
    }
}

impl<Body, R> Future for Written<Body, R>
where
    Body: Future<Output = Result<R, Error>>,
    R: Serialize + 'static,
{
    type Output = Result<Json<'static>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.body.poll(cx).map(|result| this.writer.result(result?))
    }
}
