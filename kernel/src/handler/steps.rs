//! A handler's steps with their types erased, as the dispatcher runs them.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Json;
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

/// A resolve step under way. It gives the body, and what the request would use.
pub(super) type Resolution = BoxFuture<'static, Result<(Start, Vec<Subject>), Error>>;

/// A resolve step with its params.
pub(crate) trait Unresolved: Send {
    fn resolve(self: Box<Self>, probe: Probe) -> Resolution;
    fn clone_box(&self) -> Box<dyn Unresolved>;
}

impl<F: FnOnce(Probe) -> Resolution + Clone + Send + 'static> Unresolved for F {
    fn resolve(self: Box<Self>, probe: Probe) -> Resolution {
        self(probe)
    }

    fn clone_box(&self) -> Box<dyn Unresolved> {
        Box::new(self.clone())
    }
}
