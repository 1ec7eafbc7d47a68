//! What a tree was refused.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tenure_kernel::{Error, ErrorKind, Reason};

/// Later ones are only audited, so that a tree cannot fill the host's memory with them.
const MAX_REFUSED: usize = 64;

/// A connection or a port that a tree was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refused {
    /// What it tried, such as `connect to pypi.org:443`.
    pub action: String,
    /// Why, if not just for a rule or the lack of one.
    pub reason: Option<String>,
    /// The allow rule that would let it.
    pub rule: Option<String>,
    /// The deny rule that stands in the way.
    pub denied_by: Option<String>,
}

/// What a [`Router`](super::Router) has refused so far. Clones share it, and outlive the router.
#[derive(Clone, Debug, Default)]
pub struct RefusalLog(Arc<Mutex<Vec<Refused>>>);

impl RefusalLog {
    /// The entries, oldest first. Later ones are only ever added at the end.
    pub fn to_vec(&self) -> Vec<Refused> {
        self.0.lock().clone()
    }

    /// Keeps `error` if it is the host's doing, and not the network's.
    pub(super) fn note(&self, action: String, error: &Error) {
        let is_ours =
            matches!(error.kind(), ErrorKind::Denied | ErrorKind::Busy | ErrorKind::OverBudget)
                || matches!(error.code(), Some("idle" | "stalled"))
                || matches!(error.reason(), Some(Reason::GrantChanged | Reason::Cancelled));
        let detail = |name| error.detail(name).and_then(Value::as_str).map(str::to_owned);
        let (rule, denied_by) = (detail("rule"), detail("denied_by"));
        let reason = match rule.is_some() || denied_by.is_some() {
            true => error.detail("private").map(|_| "it has a private address".to_owned()),
            false => Some(error.message().to_owned()),
        };
        if is_ours {
            self.add(Refused { action, reason, rule, denied_by });
        }
    }

    pub(super) fn add(&self, refused: Refused) {
        let mut all = self.0.lock();
        if all.len() < MAX_REFUSED && !all.contains(&refused) {
            all.push(refused);
        }
    }
}
