//! A task in the host that started it: from the queue to its recorded end.
//!
//! Three scopes nest. The lease marks the task as its parent's until that ends
//! or cleans it. The job's own scope holds the supervisor and the denial limit, and records the end
//! once all beneath it has gone. The worker's scope has the narrow grant. Which of them was revoked
//! first says why a task was cancelled.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tenure_kernel::{BoxError, CancellationToken, Error, Reason, Scope, ScopeId};
use tenure_support::command_log::{CommandLog, Seen};
use tenure_support::excerpt::Excerpt;
use tenure_support::runtime::{AnyRuntime, Assignment, Ended, Runtime, Transcript};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::OwnedSemaphorePermit;

use crate::store::{Cause, Lock, Ran, Record, Report, Status, Store, Summary, now_ms};
use crate::tasks::{Notice, Shared};

pub(crate) const MAX_COMMANDS: usize = 256;
pub(crate) const MAX_REPORT_BYTES: usize = 64 << 10;
/// For the line that says how much a transcript left out. A second cut would lose that count.
const GAP_LINE_BYTES: usize = 64;
/// How often new output is recorded, so that it can be followed, and outlives a crash of the host.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Job {
    pub(crate) owner: ScopeId,
    pub(crate) store: Store,
    pub(crate) lease: Scope,
    pub(crate) scope: Scope,
    pub(crate) worker: Scope,
    pub(crate) log: CommandLog,
    pub(crate) transcript: Transcript,
    /// Fires once `task.start` has succeeded.
    pub(crate) admitted: CancellationToken,
    /// Fires once the end is recorded.
    pub(crate) ended: CancellationToken,
    pub(crate) outcome: OnceLock<Outcome>,
    pub(crate) slot: Mutex<Option<OwnedSemaphorePermit>>,
    /// Held while the record is written, and taken by the last write.
    pub(crate) record: Mutex<Option<(Record, Lock)>>,
}

pub(crate) enum Outcome {
    Ran(Result<Ended, Error>),
    Cancelled(Cause),
}

impl Job {
    /// Revokes the worker before it returns. An earlier outcome stands.
    pub(crate) fn cancel(&self, cause: Cause) {
        self.set_outcome(Outcome::Cancelled(cause));
    }

    fn set_outcome(&self, outcome: Outcome) {
        if self.scope.revoked().is_none() {
            drop(self.outcome.set(outcome));
            self.scope.revoke(Reason::Closed);
        }
    }

    pub(crate) async fn supervise(
        self: Arc<Self>,
        shared: Arc<Shared>,
        runtime: AnyRuntime,
        assignment: Assignment,
        mut stop: pipe::Receiver,
    ) {
        let worker_revoked = self.worker.cancellation_token();
        let ran = tokio::select! {
            ran = self.run(&shared, runtime, assignment) => Some(ran),
            () = worker_revoked.cancelled() => None,
            Ok(_) = stop.read_u8() => return self.cancel(Cause::Requested),
        };
        // A revocation from above reaches the job first, and then `set_outcome` does nothing.
        self.set_outcome(match (self.worker.revoked(), ran) {
            (None, Some(ran)) => Outcome::Ran(ran),
            (Some(Reason::GrantChanged), _) => Outcome::Cancelled(Cause::GrantChanged),
            _ => Outcome::Cancelled(Cause::Requested),
        });
    }

    async fn run(
        self: &Arc<Self>,
        shared: &Shared,
        runtime: AnyRuntime,
        assignment: Assignment,
    ) -> Result<Ended, Error> {
        let was_queued = self.slot.lock().is_none();
        if was_queued {
            let slot = shared.slots.clone().acquire_owned().await;
            *self.slot.lock() = slot.ok();
        }
        self.admitted.cancelled().await;
        let (mut known, mut reported) = (Seen::default(), None);
        if was_queued {
            self.note_running(known.clone(), None).await?;
        }
        let scope = self.worker.clone();
        let mut running =
            self.worker.spawn(async move { runtime.start(scope, assignment).await?.await })?;
        loop {
            tokio::select! {
                biased;
                ended = &mut running => return ended?,
                () = self.log.changed(&known) => {}
                () = self.has_written_since(&reported) => {}
            }
            (known, reported) = (self.log.seen(), self.report_so_far(0));
            self.note_running(known.clone(), reported.clone()).await?;
        }
    }

    async fn has_written_since(&self, reported: &Option<Report>) {
        loop {
            tokio::time::sleep(REPORT_INTERVAL).await;
            if self.report_so_far(0) != *reported {
                return;
            }
        }
    }

    /// The report if the worker ended now with `code`, unless that would be empty.
    fn report_so_far(&self, code: i32) -> Option<Report> {
        let report = report(&self.transcript.ended(code));
        let has_errors = report.stderr.as_ref().is_some_and(|it| !it.is_empty());
        (has_errors || !report.text.is_empty()).then_some(report)
    }

    async fn note_running(
        self: &Arc<Self>,
        seen: Seen,
        report: Option<Report>,
    ) -> Result<(), Error> {
        let this = self.clone();
        let save = move || {
            let Some((record, _)) = &mut *this.record.lock() else { return Ok(()) };
            record.summary.status = Status::Running;
            (record.summary.commands, record.summary.report) = (commands(seen), report);
            this.store.save(record)
        };
        Ok(tokio::task::spawn_blocking(save).await.map_err(std::io::Error::other)??)
    }

    /// Records the end. By now the worker and all that it started are gone.
    pub(crate) async fn finish(self: Arc<Self>, shared: Arc<Shared>) -> Result<(), BoxError> {
        let this = self.clone();
        let save = move || {
            let mut held = this.record.lock();
            let (mut record, _running) = held.take()?;
            this.describe_end(&mut record.summary);
            Some((this.store.save(&record), record.summary))
        };
        let saved = tokio::task::spawn_blocking(save).await;
        self.slot.lock().take();
        self.ended.cancel();
        let Some((saved, Summary { id, status, .. })) = saved? else { return Ok(()) };
        if self.admitted.is_cancelled() {
            shared.notify_listeners(&Notice { id, status, parent: self.owner });
        }
        Ok(saved?)
    }

    fn describe_end(&self, task: &mut Summary) {
        let seen = self.log.seen();
        let all_ended = seen.commands.iter().all(|it| it.code.or(it.signal).is_some());
        task.commands_complete = all_ended && seen.omitted == 0;
        (task.commands, task.ended_ms) = (commands(seen), Some(now_ms()));
        task.report = self.report_so_far(1);
        (task.status, task.reason) = match self.outcome.get() {
            Some(Outcome::Ran(Ok(ended))) => {
                (task.code, task.report) = (Some(ended.code), Some(report(ended)));
                (if ended.code == 0 { Status::Completed } else { Status::Failed }, None)
            }
            Some(Outcome::Ran(Err(error))) => {
                task.error = Some(error.to_string());
                (Status::Failed, None)
            }
            Some(Outcome::Cancelled(cause)) => (Status::Cancelled, Some(*cause)),
            None => (Status::Cancelled, Some(self.cause_of_revocation())),
        };
    }

    fn cause_of_revocation(&self) -> Cause {
        match (self.scope.revoked(), self.lease.revoked()) {
            (Some(Reason::GrantChanged), _) => Cause::GrantChanged,
            (Some(Reason::Deadline), _) => Cause::ApprovalExpired,
            (Some(Reason::Closed), None) => Cause::DenialLimit,
            _ => Cause::SessionEnded,
        }
    }
}

fn commands(seen: Seen) -> Vec<Ran> {
    let commands = seen.commands.into_iter();
    commands.map(|it| Ran { command: it.command, code: it.code, signal: it.signal }).collect()
}

fn report(ended: &Ended) -> Report {
    let Ended { output, errors, .. } = ended;
    // A runtime may answer with a text of its own, which no transcript has bounded.
    let (mut excerpt, limit) = (Excerpt::default(), MAX_REPORT_BYTES + GAP_LINE_BYTES);
    excerpt.push(output, limit);
    let (text, is_cut) = excerpt.take(limit, usize::MAX);
    let tail = errors.ceil_char_boundary(errors.len().saturating_sub(MAX_REPORT_BYTES));
    let stderr = (ended.code != 0).then(|| errors[tail..].to_owned());
    Report { untrusted: true, truncated: ended.truncated || is_cut, text, stderr }
}
