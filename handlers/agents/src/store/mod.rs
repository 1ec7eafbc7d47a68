//! What outlasts the host: records in SQLite, and each agent's folder. Neither holds authority, a
//! prompt, an answer or a message.

mod database;
mod folders;
mod recover;
mod schema;
mod sweep;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use parking_lot::Mutex;
use tenure_kernel::Error;
use tokio::sync::OwnedMutexGuard;

use crate::Id;
use crate::event::Status;
pub(crate) use database::{Database, NewRecord, Tombstone};
pub(crate) use folders::{Folder, Folders};
pub(crate) use recover::Leftover;

#[derive(Default)]
pub(crate) struct Store {
    database: Arc<tokio::sync::Mutex<Option<Database>>>,
    /// Set once the records are open.
    folders: OnceLock<Arc<Folders>>,
    notes: Mutex<PendingUpdates>,
}

/// A change to a record that needs no answer, and so can be written along with others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct StatusUpdate {
    pub(crate) status: Status,
    pub(crate) state: RecordState,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RecordState {
    Open,
    Closed,
    Deleted,
}

#[derive(Default)]
struct PendingUpdates {
    /// An update stays here until it is written.
    unwritten: HashMap<Id, StatusUpdate>,
    /// How many times writing has begun.
    rounds: u64,
    last_failure: Option<Error>,
}

/// The lock on the database. It moves to the blocking thread, so that dropping a future cannot
/// let the next user in early.
pub(crate) struct Records(OwnedMutexGuard<Option<Database>>);

impl Records {
    /// It blocks.
    pub(crate) fn run<T>(
        &mut self,
        action: impl FnOnce(&mut Database) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let message = "this host has no state folder for its records of agents; pass --state DIR";
        let database = self.0.as_mut().ok_or_else(|| Error::failed("not_configured", message))?;
        action(database).map_err(failure)
    }
}

impl Store {
    pub(crate) async fn lock(&self) -> Records {
        Records(self.database.clone().lock_owned().await)
    }

    pub(crate) fn install(&self, records: &mut Records, database: Database, folders: Folders) {
        *records.0 = Some(database);
        self.folders.get_or_init(|| Arc::new(folders));
    }

    pub(crate) fn folders(&self) -> Option<&Arc<Folders>> {
        self.folders.get()
    }

    pub(crate) fn note(&self, id: &Id, note: StatusUpdate) {
        self.notes.lock().unwritten.insert(id.clone(), note);
    }

    /// Waits until the update for `id` is written. Callers that queue share one transaction, and one
    /// failure, so that closing many agents costs little and cannot wait many times for a lock.
    pub(crate) async fn flush(self: &Arc<Self>, id: &Id) -> Result<(), Error> {
        let rounds_before = self.notes.lock().rounds;
        let outcome = || {
            let notes = self.notes.lock();
            let failure = notes.last_failure.clone().filter(|_| notes.rounds > rounds_before);
            if notes.unwritten.contains_key(id) { failure.map(Err) } else { Some(Ok(())) }
        };
        let records = self.lock().await;
        if let Some(outcome) = outcome() {
            return outcome;
        }
        let store = self.clone();
        let records = tokio::task::spawn_blocking(move || store.write_notes(records)).await;
        let _records = records.map_err(failure)?;
        outcome().unwrap_or(Ok(()))
    }

    fn write_notes(&self, mut records: Records) -> Records {
        let batch = {
            let mut notes = self.notes.lock();
            notes.rounds += 1;
            mem::take(&mut notes.unwritten)
        };
        let (failed, last_failure) = match records.run(|it| it.write_notes(&batch)) {
            Ok(mut failed) => {
                let ids = failed.iter().map(|(id, _)| id.clone()).collect();
                (ids, failed.pop().map(|(_, error)| failure(error)))
            }
            Err(error) => (batch.keys().cloned().collect::<Vec<_>>(), Some(error)),
        };
        let mut notes = self.notes.lock();
        notes.last_failure = last_failure;
        for (id, note) in failed.iter().filter_map(|id| batch.get_key_value(id)) {
            notes.unwritten.entry(id.clone()).or_insert(*note);
        }
        records
    }
}

pub(crate) fn failure(error: impl fmt::Display) -> Error {
    Error::failed("storage", format!("the records of agents failed: {error}"))
}
