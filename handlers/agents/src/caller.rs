//! Who is asking. The scope alone decides.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tenure_kernel::{Context, Error, Scope, ScopeSpec};

use crate::Id;
use crate::catalog::{RootKey, Tether};
use crate::family::Family;

/// The data of a run's scope.
pub(crate) struct Identity {
    pub(crate) agent: Id,
    pub(crate) depth: usize,
    pub(crate) attempt: u32,
}

impl Identity {
    /// A scope beneath a run that has a principal of its own is somebody else.
    pub(crate) fn of(cx: &Context) -> Option<&Self> {
        cx.data::<Self>().filter(|identity| *identity.agent == *cx.principal())
    }
}

/// A subagent, or else a *root*: any other scope, which is the head of a family of its own.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) id: Id,
    tether: Option<Arc<Tether>>,
}

impl Caller {
    pub(crate) fn of(family: &Family, cx: &Context) -> Result<Self, Error> {
        if let Some(identity) = Identity::of(cx) {
            return Ok(Self { id: identity.agent.clone(), tether: None });
        }
        // A worker that a subagent started must not get the depth of a first generation.
        let depth = cx.data::<Identity>().map_or(0, |above| above.depth);
        let tether = family.catalog().root(RootKey::of(cx), cx.principal(), depth)?;
        let caller = Self { id: tether.id.clone(), tether: Some(tether.clone()) };
        // An empty lease keeps the root's id and inbox for as long as its scope lasts.
        if !tether.is_anchored.swap(true, Ordering::AcqRel) {
            let release = move || tether.is_anchored.store(false, Ordering::Release);
            let anchor = caller.lease(cx, ScopeSpec::new(), release.clone());
            anchor.inspect_err(|_| release())?.label("its place among agents");
        }
        Ok(caller)
    }

    /// A lease that keeps the caller in the catalog, and calls `ended` once it is revoked.
    pub(crate) fn lease(
        &self,
        cx: &Context,
        spec: ScopeSpec,
        ended: impl Fn() + Send + 'static,
    ) -> Result<Scope, Error> {
        let (lease, tether) = (cx.lease(spec)?, self.tether.clone());
        lease.defer("update the catalog of agents", move || {
            let _kept_until_now = &tether;
            ended();
            async { Ok(()) }
        })?;
        Ok(lease)
    }
}
