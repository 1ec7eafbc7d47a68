//! The end of a child: the one transaction that deletes it, its close, and the end of its lease.
//!
//! Whoever wants a child gone (a request, the reaper, a failed spawn) joins its transaction and
//! queues for the records. The first that is still live when SQLite grants the write lock commits
//! for all; one that is not leaves the transaction to the next.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tenure_kernel::{BoxError, Reason, Scope};

use crate::catalog::{Agent, Standing, Status};
use crate::family::Family;
use crate::store::{Folder, Note, RecordState, Records, Tombstone};
use crate::{EventKind, Id};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// How a transaction ended.
#[derive(Clone)]
pub(crate) enum Commit {
    Deleted,
    /// The records have no such agent.
    Absent,
    /// The records failed, in these words.
    Unknown(String),
}

/// A caller's place in one child's transaction. It can never reach another child.
pub(crate) struct Joined {
    id: Id,
    outcome: Arc<OnceLock<Commit>>,
}

impl Joined {
    pub(crate) fn to(agent: &Agent) -> Self {
        Self { id: agent.id.clone(), outcome: agent.deletion.clone() }
    }
}

impl Family {
    /// The transaction's outcome, which this caller brings about unless another has. `None` if it
    /// was not live at the commit. It blocks.
    pub(crate) fn commit(
        self: &Arc<Self>,
        mut records: Records,
        Joined { id, outcome }: Joined,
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
        let Some(agent) = catalog.get_mut(id).filter(|it| it.standing != Standing::Tombstoned)
        else {
            return;
        };
        agent.standing = Standing::Tombstoned;
        if let Commit::Unknown(_) = commit {
            (agent.standing, agent.deletion) = (Standing::Quarantined, Arc::default());
        }
        let (folder, is_settled) = (agent.folder.clone(), agent.standing == Standing::Tombstoned);
        let Some(child) = agent.child_mut() else {
            if is_settled {
                catalog.remove(id, self.limits());
            }
            return;
        };
        child.account.revoke(Reason::Closed);
        if !std::mem::replace(&mut child.has_reaper, true) {
            let (lease, account) = (child.lease.clone(), child.account.clone());
            let reaper = Reaper { id: id.clone(), lease, account, folder };
            // If the lease has ended, its own clean-up does the rest.
            drop(child.lease.spawn(self.clone().reap(reaper)));
        }
        catalog.announce_close(id, self.limits());
    }

    /// Joins the transaction on the host's behalf, which is always live.
    async fn delete_unasked(self: &Arc<Self>, id: &Id) {
        let records = self.store.lock().await;
        let Some(joined) = self.catalog().get(id).map(Joined::to) else { return };
        let family = self.clone();
        drop(tokio::task::spawn_blocking(move || family.commit(records, joined, || true)).await);
    }

    fn standing(&self, id: &Id) -> Option<Standing> {
        self.catalog().get(id).map(|agent| agent.standing)
    }

    /// Settles a quarantine, closes the child, and only then lets go of its lease.
    async fn reap(self: Arc<Self>, reaper: Reaper) {
        let Reaper { id, lease, account, folder } = reaper;
        self.settle_quarantine(&id).await;
        let mut pauses = backoff();
        loop {
            let closed = match account.close().await {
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
        while self.standing(id) == Some(Standing::Quarantined) {
            tokio::select! {
                _ = changes.changed() => {}
                () = &mut pause => {
                    self.delete_unasked(id).await;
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
    pub(crate) async fn retire(self: Arc<Self>, remains: Arc<Remains>) -> Result<(), BoxError> {
        let Remains { id, folder, is_deleted } = &*remains;
        let is_failed_spawn =
            self.catalog().get(id).and_then(Agent::child).is_some_and(|it| !it.is_admitted);
        if is_failed_spawn {
            self.catalog().retract_messages_of(id);
        }
        if is_failed_spawn || self.standing(id) == Some(Standing::Quarantined) {
            self.delete_unasked(id).await;
        }
        let removed = self.catalog().remove(id, self.limits());
        if let Some(mut agent) = removed {
            if agent.child().is_some_and(|child| child.run.scope.is_some()) {
                agent.status = Status::Cancelled;
                self.record(&mut agent, EventKind::Cancelled);
            }
            let state = match agent.standing {
                Standing::Starting | Standing::Listed => Some(RecordState::Closed),
                Standing::Quarantined => Some(RecordState::Deleted),
                Standing::Tombstoned => None,
            };
            is_deleted.store(state != Some(RecordState::Closed), Ordering::Release);
            state
                .into_iter()
                .for_each(|state| self.store.note(id, Note { status: agent.status, state }));
        }
        self.store.flush(id).await?;
        if is_deleted.load(Ordering::Acquire) {
            self.remove_folder(folder).await?;
        }
        Ok(())
    }
}

struct Reaper {
    id: Id,
    lease: Scope,
    account: Scope,
    folder: Arc<Folder>,
}

/// What the last step of a lease needs once the child has left the catalog.
pub(crate) struct Remains {
    id: Id,
    folder: Arc<Folder>,
    is_deleted: AtomicBool,
}

impl Remains {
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
