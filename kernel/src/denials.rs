//! Closing a scope that keeps asking for what it may not have.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::scope::ScopeNode;
use crate::sync::Mutex;
use crate::{Error, Reason, Resource};

/// Past this many different denials, the counts of repeats start again.
const MAX_REMEMBERED: usize = 1024;

/// How many denials close a scope. The default is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DenialLimit {
    /// Denials of one method on the same resources, for the same reason.
    pub repeated: Option<u32>,
    /// Denials of any kind.
    pub total: Option<u32>,
}

pub(crate) struct Denials {
    limit: DenialLimit,
    hasher: RandomState,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    total: u32,
    by_action: HashMap<u64, u32>,
}

impl Denials {
    pub(crate) fn new(limit: DenialLimit) -> Self {
        Self { limit, hasher: RandomState::new(), counts: Mutex::default() }
    }

    /// Counts one denial, and says whether that reaches the limit.
    fn count(&self, method: &str, resources: &[Resource], denial: &Error) -> bool {
        // The message tells apart the denials that a handler passes on from its nested calls.
        let resources: Vec<_> = resources.iter().map(Resource::to_string).collect();
        let action = self.hasher.hash_one((method, resources, denial.message()));
        let mut counts = self.counts.lock();
        if counts.by_action.len() > MAX_REMEMBERED {
            counts.by_action.clear();
        }
        counts.total = counts.total.saturating_add(1);
        let total = counts.total;
        let repeats = counts.by_action.entry(action).or_default();
        *repeats = repeats.saturating_add(1);
        self.limit.total.is_some_and(|limit| total >= limit)
            || self.limit.repeated.is_some_and(|limit| *repeats >= limit)
    }
}

/// Counts a denied request against every limit from `scope` up, and closes those that it reaches.
pub(crate) fn count_denial(
    scope: &Arc<ScopeNode>,
    method: &str,
    resources: &[Resource],
    denial: &Error,
) {
    for scope in ScopeNode::lineage(scope) {
        if scope.denials.as_ref().is_some_and(|denials| denials.count(method, resources, denial)) {
            tracing::warn!(principal = &*scope.principal, "closed after too many denials");
            scope.revoke(Reason::Closed);
        }
    }
}
