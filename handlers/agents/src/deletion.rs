//! The end of a child: the one transaction that deletes it, its close, and the end of its lease.
//!
//! Whoever wants a child gone (a request, a retry, a failed spawn) joins its transaction and
//! queues for the records. The first that is still live when SQLite grants the write lock commits
//! for all; one that is not leaves the transaction to the next.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tenure_kernel::{BoxError, Reason, Scope};

use crate::catalog::{Agent, Commit, Lifecycle, Status};
use crate::shared::Shared;
use crate::store::{Folder, RecordState, Records, StatusUpdate, Tombstone};
use crate::{EventKind, Id};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// One child's deletion, which several callers may share. It never applies to another child.
pub(crate) struct PendingDeletion {
    id: Id,
    outcome: Arc<OnceLock<Commit>>,
}

impl PendingDeletion {
    pub(crate) fn to(agent: &Agent) -> Self {
        Self { id: agent.id.clone(), outcome: agent.deletion.clone() }
    }
}

impl Shared {
    /// The transaction's outcome, which this caller brings about unless another has. `None` if it
    /// was not live at the commit. It blocks.
    pub(crate) fn commit(
        self: &Arc<Self>,
        mut records: Records,
        PendingDeletion { id, outcome }: PendingDeletion,
        is_live: impl FnOnce() -> bool,
    ) -> Option<Commit> {
        if let Some(commit) = outcome.get() {
            return Some(commit.clone());
        }
        let incarnation = self.catalog().get(&id).map(|agent| agent.incarnation);
        let written = match incarnation {
            None | Some(0) => Ok(Tombstone::NoRecord),
            Some(incarnation) => records.run(|it| it.tombstone(&id, incarnation, is_live)),
        };
        let commit = match written {
            Ok(Tombstone::Written) => Commit::Deleted,
            Ok(Tombstone::NoRecord) => Commit::Absent,
            Ok(Tombstone::Withdrawn) => return None,
            Err(error) => Commit::Unknown(error.to_string()),
        };
        self.apply(&id, &commit);
        Some(outcome.get_or_init(|| commit).clone())
    }

    /// Hides the child and stops it. A quarantined one is stopped too, since it may be deleted.
    fn apply(self: &Arc<Self>, id: &Id, commit: &Commit) {
        let mut catalog = self.catalog();
        let Some(agent) = catalog.get_mut(id).filter(|it| it.lifecycle != Lifecycle::Tombstoned)
        else {
            return;
        };
        agent.lifecycle = Lifecycle::Tombstoned;
        if let Commit::Unknown(_) = commit {
            (agent.lifecycle, agent.deletion) = (Lifecycle::Quarantined, Arc::default());
        }
        let (folder, is_settled) = (agent.folder.clone(), agent.lifecycle == Lifecycle::Tombstoned);
        let Some(child) = agent.child_mut() else {
            if is_settled {
                catalog.remove(id, self.limits());
            }
            return;
        };
        child.budget_scope.revoke(Reason::Closed);
        if !std::mem::replace(&mut child.is_closing, true) {
            let (lease, budget_scope) = (child.lease.clone(), child.budget_scope.clone());
            let close = self.clone().close_deleted(id.clone(), lease, budget_scope, folder);
            // If the lease has ended, its own clean-up does the rest.
            drop(child.lease.spawn(close));
        }
        catalog.announce_close(id, self.limits());
    }

    /// Joins the transaction on the host's behalf, which is always live.
    async fn delete_as_host(self: &Arc<Self>, id: &Id) {
        let records = self.store.lock().await;
        let Some(pending) = self.catalog().get(id).map(PendingDeletion::to) else { return };
        let shared = self.clone();
        drop(tokio::task::spawn_blocking(move || shared.commit(records, pending, || true)).await);
    }

    fn lifecycle(&self, id: &Id) -> Option<Lifecycle> {
        self.catalog().get(id).map(|agent| agent.lifecycle)
    }

    /// Settles a quarantine, closes the child, and only then lets go of its lease.
    async fn close_deleted(
        self: Arc<Self>,
        id: Id,
        lease: Scope,
        guests: Scope,
        folder: Arc<Folder>,
    ) {
        self.settle_quarantine(&id).await;
        let mut pauses = backoff();
        loop {
            let closed = match guests.close().await {
                Ok(()) => self.remove_folder(&folder).await,
                Err(unfinished) => Err(io::Error::other(unfinished)),
            };
            let Err(error) = closed else { return lease.revoke(Reason::Closed) };
            tracing::warn!(agent = &*id, %error, "a deleted agent has not closed; trying again");
            if let Some(agent) = self.catalog().get_mut(&id) {
                agent.child_mut().into_iter().for_each(|child| child.close_failed = true);
                agent.wake_waiters();
            }
            pauses().await;
        }
    }

    /// Retries the transaction until it, or a caller's retry, has an outcome.
    async fn settle_quarantine(self: &Arc<Self>, id: &Id) {
        let Some(mut changes) = self.catalog().get(id).map(|it| it.changes.subscribe()) else {
            return;
        };
        let mut pauses = backoff();
        let mut pause = std::pin::pin!(pauses());
        while self.lifecycle(id) == Some(Lifecycle::Quarantined) {
            tokio::select! {
                _ = changes.changed() => {}
                () = &mut pause => {
                    self.delete_as_host(id).await;
                    pause.set(pauses());
                }
            }
        }
    }

    async fn remove_folder(&self, folder: &Arc<Folder>) -> io::Result<()> {
        let (Some(folders), folder) = (self.store.folders().cloned(), folder.clone()) else {
            return Ok(());
        };
        tokio::task::spawn_blocking(move || folders.remove(&folder)).await?
    }

    /// The last step of a child's lease, however that ends. It runs again if it fails.
    pub(crate) async fn retire(
        self: Arc<Self>,
        retirement: Arc<Retirement>,
    ) -> Result<(), BoxError> {
        let Retirement { id, folder, is_deleted } = &*retirement;
        let is_failed_spawn =
            self.catalog().get(id).and_then(Agent::child).is_some_and(|it| !it.is_admitted);
        if is_failed_spawn {
            self.catalog().retract_messages_of(id);
        }
        if is_failed_spawn || self.lifecycle(id) == Some(Lifecycle::Quarantined) {
            self.delete_as_host(id).await;
        }
        let removed = self.catalog().remove(id, self.limits());
        if let Some(mut agent) = removed {
            if agent.child().is_some_and(|child| child.run.scope.is_some()) {
                agent.status = Status::Cancelled;
                self.record(&mut agent, EventKind::Cancelled);
            }
            let state = match agent.lifecycle {
                Lifecycle::Starting | Lifecycle::Listed => Some(RecordState::Closed),
                Lifecycle::Quarantined => Some(RecordState::Deleted),
                Lifecycle::Tombstoned => None,
            };
            is_deleted.store(state != Some(RecordState::Closed), Ordering::Release);
            state.into_iter().for_each(|state| {
                self.store.note(id, StatusUpdate { status: agent.status, state })
            });
        }
        self.store.flush(id).await?;
        if is_deleted.load(Ordering::Acquire) {
            self.remove_folder(folder).await?;
        }
        Ok(())
    }
}

/// What the last step of a lease needs once the child has left the catalog.
pub(crate) struct Retirement {
    id: Id,
    folder: Arc<Folder>,
    is_deleted: AtomicBool,
}

impl Retirement {
    pub(crate) fn of(agent: &Agent) -> Arc<Self> {
        let (id, folder) = (agent.id.clone(), agent.folder.clone());
        Arc::new(Self { id, folder, is_deleted: AtomicBool::new(false) })
    }
}

fn backoff() -> impl FnMut() -> tokio::time::Sleep {
    let mut next = FIRST_RETRY;
    move || {
        let pause = tokio::time::sleep(next);
        next = LONGEST_RETRY.min(next * 2);
        pause
    }
}
