//! Why a request or a lease may run, kept so that it can be judged again when a grant changes.

use std::sync::Arc;

use super::{Authority, Subject, Verdict};
use crate::Handler;
use crate::tree::catch_panic;

/// Something that a request wants, and what the grants said to it.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(crate) subject: Subject,
    pub(crate) verdict: Verdict,
    /// The approver has said yes to it.
    pub(crate) is_approved: bool,
}

impl Claim {
    pub(crate) const WHOLE_ALLOWED: Self = Self::new(Subject::Whole, Verdict::Allow);

    pub(crate) const fn new(subject: Subject, verdict: Verdict) -> Self {
        Self { subject, verdict, is_approved: false }
    }
}

/// A test that the grants must go on passing. See [`Context::rely_on`](crate::Context::rely_on).
pub(crate) type Condition = Arc<dyn Fn(&Authority) -> bool + Send + Sync>;

pub(crate) struct Justification {
    pub(crate) handler: Handler,
    pub(crate) claims: Vec<Claim>,
    pub(crate) conditions: Vec<Condition>,
}

impl Justification {
    /// Whether `authority` is no stricter than before on any claim, and passes every condition.
    pub(crate) fn holds_under(&self, authority: &Authority) -> bool {
        let stands = |it: &Claim| authority.judge(&self.handler, &it.subject).verdict <= it.verdict;
        let holds =
            || self.claims.iter().all(stands) && self.conditions.iter().all(|it| it(authority));
        // A matcher that panics must not cut short the walk that asks.
        catch_panic(holds).unwrap_or(false)
    }
}
