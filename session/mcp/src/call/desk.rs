//! The approver of a client's scope, which hands each question to the call that it came from.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tenure::{Action, Gate, Outlet, Ruling};
use tokio::sync::{mpsc, oneshot};

use crate::lock;

pub(crate) struct Desk {
    /// Each call reports to a fork of this, under a tag from [`open`](Self::open).
    pub(super) outlet: Outlet,
    last_tag: AtomicU64,
    calls: Mutex<HashMap<u64, mpsc::Sender<Question>>>,
}

pub(super) struct Question {
    pub(super) action: Action,
    /// Closed once the request that asks is revoked.
    pub(super) answer: oneshot::Sender<Answer>,
}

pub(super) enum Answer {
    Given(Ruling),
    /// The client cannot be asked, so the operator is. If there is none, this is the ruling.
    Referred(Ruling),
}

impl Desk {
    pub(crate) fn new(outlet: Outlet) -> Self {
        Self { outlet, last_tag: AtomicU64::new(0), calls: Mutex::default() }
    }

    /// `operator` gets what no call takes, such as the questions of a lease.
    pub(crate) fn approver(self: Arc<Self>, operator: Option<impl Gate>) -> impl Gate {
        let operator = Arc::new(operator);
        move |action: Action| {
            let (desk, operator) = (self.clone(), operator.clone());
            async move {
                let unattended = match desk.put(&action).await {
                    Some(Answer::Given(ruling)) => return ruling,
                    Some(Answer::Referred(ruling)) => ruling,
                    None => Ruling::Ask,
                };
                let Some(operator) = operator.as_ref().as_ref().filter(|_| action.is_wanted())
                else {
                    return unattended;
                };
                match operator.check(action).await {
                    Ruling::Ask => unattended,
                    ruling => ruling,
                }
            }
        }
    }

    async fn put(&self, action: &Action) -> Option<Answer> {
        let tag = action.tag_at(&self.outlet)?;
        let call = lock(&self.calls).get(&tag)?.clone();
        let (answer, answered) = oneshot::channel();
        call.send(Question { action: action.clone(), answer }).await.ok()?;
        answered.await.ok()
    }

    pub(super) fn open(&self) -> Questions<'_> {
        let tag = self.last_tag.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel(1);
        lock(&self.calls).insert(tag, sender);
        Questions { desk: self, tag, receiver }
    }
}

/// The questions of one call.
pub(super) struct Questions<'a> {
    desk: &'a Desk,
    pub(super) tag: u64,
    pub(super) receiver: mpsc::Receiver<Question>,
}

impl Drop for Questions<'_> {
    fn drop(&mut self) {
        lock(&self.desk.calls).remove(&self.tag);
    }
}
