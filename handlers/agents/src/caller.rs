//! Who is asking. The scope alone decides.

use std::sync::Arc;

use tenure_kernel::{Context, Error, Reason, Scope, ScopeSpec};

use crate::catalog::{RootKey, Tether};
use crate::family::Family;
use crate::{Id, lock};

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
        if !is_live(&lock(&tether.anchor)) {
            caller.anchor(cx, tether)?;
        }
        Ok(caller)
    }

    /// An empty lease keeps a root's id and inbox for as long as its scope lasts. A request that
    /// fails takes its lease with it, so each offers one until one of them has succeeded.
    fn anchor(&self, cx: &Context, tether: Arc<Tether>) -> Result<(), Error> {
        let lease = self.lease(cx, ScopeSpec::new(), || {})?;
        lease.label("its place among agents");
        cx.defer("keep one place among agents", async move {
            let mut anchor = lock(&tether.anchor);
            let spare = if is_live(&anchor) { Some(lease) } else { anchor.replace(lease) };
            drop(anchor);
            spare.iter().for_each(|spare| spare.revoke(Reason::Closed));
        })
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

fn is_live(anchor: &Option<Scope>) -> bool {
    anchor.as_ref().is_some_and(|lease| lease.revoked().is_none())
}
