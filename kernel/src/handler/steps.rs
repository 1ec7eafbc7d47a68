//! A handler's steps with their types erased, as the dispatcher runs them.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Json, Resolved};
use crate::grant::Subject;
use crate::{Context, Error, Probe};

/// A body that has started. Its result has passed its schema.
pub(crate) type Body = BoxFuture<'static, Result<Json<'static>, Error>>;

/// A body with its input, which only lacks the context.
pub(crate) type Start = Box<dyn FnOnce(Context) -> Body + Send>;

/// From the text of a resource to all that a request for it would have judged.
pub(crate) type DryRunStep =
    Arc<dyn Fn(Probe, String) -> BoxFuture<'static, Result<Vec<Subject>, Error>> + Send + Sync>;

/// Params that have passed their schema.
pub(crate) enum Parsed {
    /// The handler has no resolve step, so they are the body's input.
    Ready(Start),
    Unresolved(Box<dyn Unresolved>),
}

impl Parsed {
    /// A copy to resolve a second time, if there is a resolve step.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        match self {
            Self::Ready(_) => None,
            Self::Unresolved(params) => Some(Self::Unresolved(params.clone_box())),
        }
    }
}

/// A resolve step with its params.
pub(crate) trait Unresolved: Send {
    fn resolve(self: Box<Self>, probe: Probe)
    -> BoxFuture<'static, Result<Resolved<Start>, Error>>;
    fn clone_box(&self) -> Box<dyn Unresolved>;
}

impl<F, Fut> Unresolved for F
where
    F: FnOnce(Probe) -> Fut + Clone + Send + 'static,
    Fut: Future<Output = Result<Resolved<Start>, Error>> + Send + 'static,
{
    fn resolve(
        self: Box<Self>,
        probe: Probe,
    ) -> BoxFuture<'static, Result<Resolved<Start>, Error>> {
        self(probe).boxed()
    }

    fn clone_box(&self) -> Box<dyn Unresolved> {
        Box::new(self.clone())
    }
}
