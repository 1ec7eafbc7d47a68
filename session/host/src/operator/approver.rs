//! Keeping requests waiting while an operator may be about to answer them.

use std::fmt;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tenure_kernel::{Action, Gate, Ruling};
use tokio::task::AbortHandle;

use crate::approval::Approvals;

/// How long the host gives an operator to show up, once.
const FIRST_WAIT: Duration = Duration::from_secs(2);

/// How long an operator counts as present after looking at the host.
const PRESENT_FOR: Duration = Duration::from_secs(30);

/// [`Approvals`] that an operator can answer. Give it to the session as its approver, and to the
/// [`Server`](super::Server).
///
/// Besides while the queue has an attendant, requests wait for 2 s after the first ask, and for
/// 30 s after an operator has looked at the host.
#[derive(Clone)]
pub struct Approver(Arc<Shared>);

struct Shared {
    approvals: Approvals,
    first_ask: Once,
    on_first_ask: Box<dyn Fn() + Send + Sync>,
    presence: Mutex<Option<AbortHandle>>,
}

impl Approver {
    /// Calls `on_first_ask` once, as to tell the user how to answer.
    pub fn new(approvals: Approvals, on_first_ask: impl Fn() + Send + Sync + 'static) -> Self {
        let (first_ask, on_first_ask) = (Once::new(), Box::new(on_first_ask));
        Self(Arc::new(Shared { approvals, first_ask, on_first_ask, presence: Mutex::default() }))
    }

    /// The queue.
    pub fn approvals(&self) -> &Approvals {
        &self.0.approvals
    }

    pub(super) fn note_operator(&self) {
        if let Some(earlier) = self.0.presence.lock().replace(self.attend_for(PRESENT_FOR)) {
            earlier.abort();
        }
    }

    fn attend_for(&self, time: Duration) -> AbortHandle {
        let attendant = self.approvals().attend();
        let stay = async move {
            tokio::time::sleep(time).await;
            drop(attendant);
        };
        tokio::spawn(stay).abort_handle()
    }
}

impl Gate for Approver {
    fn check(&self, action: Action) -> impl Future<Output = Ruling> + Send {
        self.0.first_ask.call_once_force(|_| {
            self.attend_for(FIRST_WAIT);
            (self.0.on_first_ask)();
        });
        self.approvals().check(action)
    }
}

impl fmt::Debug for Approver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Approver").field(self.approvals()).finish()
    }
}
