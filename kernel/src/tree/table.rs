//! A node's table of children, locked for changing it.

use std::sync::Arc;

use super::{ChildKey, Kind, Node, Role, State};
use crate::scope::Routes;
use crate::sync::MutexGuard;
use crate::{Error, ErrorKind};

pub(crate) struct Table<'a> {
    owner: &'a Node,
    state: MutexGuard<'a, State>,
}

impl Node {
    #[inline]
    pub(crate) fn table(&self) -> Table<'_> {
        Table { owner: self, state: self.state.lock() }
    }
}

impl Table<'_> {
    #[inline]
    pub(crate) fn routes(&mut self) -> &mut Routes {
        &mut self.state.holdings().routes
    }

    /// Adds the child that `make` gives, unless the owner is revoked or has `limit` of that `kind`.
    #[inline(always)]
    pub(crate) fn attach<R: Role>(
        mut self,
        kind: Kind,
        limit: usize,
        make: impl FnOnce(ChildKey) -> Arc<Node<R>>,
    ) -> Result<Arc<Node<R>>, Error> {
        let held = self.state.holdings();
        let count = match kind {
            Kind::Request => held.requests,
            Kind::Scope => held.children.len() - held.requests,
        };
        if count >= limit || self.owner.reason().is_some() {
            // Unlocked before `make` is dropped, which may hold anything.
            return Err(self.refusal(kind, limit));
        }
        held.requests += usize::from(kind == Kind::Request);
        let key = held.children.insert(None);
        let child = make(key);
        held.children[key] = Some(child.clone());
        Ok(child)
    }

    /// Takes out a request whose body is gone, if it is live, has started nothing, and the caller
    /// has the only other pointer to it: no context of it exists then, so none needs revoking.
    /// `clear` may still refuse.
    #[inline(always)]
    pub(crate) fn reclaim<R: Role>(
        &mut self,
        request: &mut Arc<Node<R>>,
        clear: impl FnOnce(&mut R) -> bool,
    ) -> bool {
        let (held, key) = (self.state.holdings(), request.key);
        let Some(place) = held.children.get_mut(key).filter(|_| self.owner.reason().is_none())
        else {
            return false;
        };
        *place = None;
        let is_clear = Arc::get_mut(request).is_some_and(|node| {
            node.reason().is_none() && node.state.get_mut().is_untouched() && clear(&mut node.role)
        });
        if is_clear {
            held.children.remove(key);
            held.requests -= 1;
        } else {
            *place = Some(request.clone());
        }
        is_clear
    }

    #[cold]
    fn refusal(self, kind: Kind, limit: usize) -> Error {
        let what = match kind {
            Kind::Request => "requests are in flight",
            Kind::Scope => "scopes or leases are open",
        };
        self.owner.ensure_live().err().unwrap_or_else(|| {
            let message = format!("{limit} {what}, which is the limit; wait for one to end");
            Error::new(ErrorKind::Busy, message)
        })
    }
}
