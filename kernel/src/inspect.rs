//! The live tree, as an operator sees it.

use std::fmt;
use std::sync::Arc;

use crate::request::RequestRole;
use crate::scope::{Origin, ScopeRole};
use crate::tree::{self, Node};
use crate::{Closing, Reason, RequestId, Resource, ScopeId};

/// A scope or a request, and all beneath it, as [`Scope::inspect`](crate::Scope::inspect) found it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Branch {
    /// What it is.
    pub owner: Owner,
    /// Why it was revoked, if it is only winding down.
    pub revoked: Option<Reason>,
    /// What it was [labelled](crate::Context::label) with, such as a process that it runs.
    pub labels: Vec<String>,
    /// Its requests, then its scopes, each in the order that they began.
    pub children: Vec<Branch>,
    node: Arc<Node>,
}

/// What a [`Branch`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owner {
    /// A scope.
    #[non_exhaustive]
    Scope {
        /// Its id.
        id: ScopeId,
        /// Who acts in it.
        principal: Arc<str>,
        /// The method that made it, if it is a lease.
        leased_by: Option<Arc<str>>,
    },
    /// A request in flight.
    #[non_exhaustive]
    Request {
        /// Its id.
        id: RequestId,
        /// The method asked for.
        method: Arc<str>,
        /// The resources that have been judged so far.
        resources: Vec<Resource>,
        /// Whether an effect has begun.
        effect_started: bool,
    },
}

impl Branch {
    pub(crate) fn of_scope(node: Arc<Node>, scope: &ScopeRole) -> Self {
        let leased_by = match &scope.origin {
            Origin::Lease(terms) => Some(terms.handler.shared_name()),
            Origin::Host | Origin::Request(_) => None,
        };
        let owner = Owner::Scope { id: scope.id, principal: scope.principal.clone(), leased_by };
        Self::new(node, owner)
    }

    fn of(node: &Arc<Node>) -> Option<Self> {
        let Some(request) = node.role_as::<RequestRole>() else {
            return Some(Self::of_scope(node.clone(), node.role_as()?));
        };
        let owner = Owner::Request {
            id: request.id,
            method: request.handler().shared_name(),
            resources: request.resources(),
            effect_started: request.effect_started(),
        };
        Some(Self::new(node.clone(), owner))
    }

    fn new(node: Arc<Node>, owner: Owner) -> Self {
        let (children, labels) = node.children_and_labels();
        let mut children: Vec<_> = children.iter().filter_map(Self::of).collect();
        children.sort_by_key(|child| match child.owner {
            Owner::Request { id, .. } => Ok(id),
            Owner::Scope { id, .. } => Err(id),
        });
        Self { owner, revoked: node.reason(), labels, children, node }
    }

    /// Revokes this branch before it returns; await the result to wait until it is quiet. If the
    /// branch has ended meanwhile, nothing else is touched.
    pub fn revoke(&self, reason: Reason) -> Closing {
        Closing::of(tree::revoke(self.node.clone(), reason).nodes, self.node.grace())
    }
}

impl fmt::Debug for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Branch")
            .field("owner", &self.owner)
            .field("revoked", &self.revoked)
            .field("labels", &self.labels)
            .field("children", &self.children)
            .finish()
    }
}
