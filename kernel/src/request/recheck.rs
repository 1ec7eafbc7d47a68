//! Judging running requests and leases again, after a grant has changed or a handler is removed
//! (guarantees 3 and 8).
//!
//! The change first advances the epoch of each scope that it bears on, and then walks the tree. A
//! request compares epochs after it is in the tree, and after each claim. So either the walk finds
//! the request, or the request finds the change.

use std::sync::Arc;

use super::{RequestNode, RequestRole};
use crate::grant::Condition;
use crate::scope::{ScopeNode, ScopeRole};
use crate::tree::{self, Node};
use crate::{Closing, Error, Reason};

/// Revokes whatever beneath `scope` has lost its handler or its permission.
pub(crate) fn revoke_disallowed(scope: &Arc<ScopeNode>) -> Closing {
    scope.outdate_routes();
    let mut revoked = Vec::new();
    for node in Node::subtree(scope.clone()) {
        let reason = match node.role_as::<RequestRole>() {
            Some(request) => request.reason_to_revoke(),
            None => node.role_as().and_then(ScopeRole::reason_to_revoke),
        };
        if let Some(reason) = reason {
            revoked.extend(tree::revoke(node, reason).nodes);
        }
    }
    Closing::of(revoked, scope.core.limits.grace)
}

impl RequestRole {
    fn reason_to_revoke(&self) -> Option<Reason> {
        if self.route.entry.is_removed() {
            return Some(Reason::Removed);
        }
        (!self.justification().holds_under(&self.authority())).then_some(Reason::GrantChanged)
    }
}

impl RequestNode {
    /// Applies any change since `epoch`, whose walk through the tree may have missed this request.
    pub(super) fn recheck_since(self: &Arc<Self>, epoch: u64) {
        if self.scope.routes.epoch() != epoch
            && let Some(reason) = self.reason_to_revoke()
        {
            self.revoke(reason);
        }
    }

    pub(crate) fn rely_on(self: &Arc<Self>, condition: Condition) -> Result<(), Error> {
        self.ensure_live()?;
        self.details(|details| details.conditions.push(condition));
        self.recheck_since(self.route.epoch);
        self.ensure_live()
    }
}
