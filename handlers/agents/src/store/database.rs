//! The statements of a running host. Each call blocks.

use std::collections::HashMap;
use std::fs::File;

use rusqlite::{Connection, OptionalExtension, Result, Transaction, TransactionBehavior, params};

use super::{RecordState, StatusUpdate};
use crate::Id;

/// The ids of the agent `?1` and of all beneath it. `UNION` ends even on a cycle.
pub(super) const SUBTREE: &str = "WITH RECURSIVE subtree (id) AS (
    SELECT ?1 UNION SELECT agents.id FROM agents JOIN subtree ON agents.parent = subtree.id
) SELECT id FROM subtree";

pub(crate) struct Database {
    pub(super) connection: Connection,
    pub(super) host: Id,
    pub(super) workspace: String,
    /// Locked for as long as this host lives, which is how other hosts know that it does.
    pub(super) _liveness_lock: File,
}

pub(crate) struct NewRecord {
    pub(crate) id: Id,
    pub(crate) parent: Id,
    pub(crate) level: usize,
    pub(crate) name: String,
    pub(crate) principal: String,
}

pub(crate) enum Tombstone {
    Written,
    NoRecord,
    /// The caller was no longer live.
    Withdrawn,
}

impl Database {
    pub(super) fn begin(&mut self) -> Result<Transaction<'_>> {
        self.connection.transaction_with_behavior(TransactionBehavior::Immediate)
    }

    /// Records a running agent and gives its incarnation. It `replaces` a leftover of its name.
    pub(crate) fn insert(&mut self, record: &NewRecord, replaces: Option<&Id>) -> Result<u64> {
        let NewRecord { id, parent, level, name, principal } = record;
        let (host, workspace) = (self.host.clone(), self.workspace.clone());
        let transaction = self.begin()?;
        supersede(&transaction, replaces)?;
        let sql = "INSERT INTO agents (id, parent, level, name, host, workspace, principal, status, state)
            VALUES (?, ?, ?, ?, ?, ?, ?, 'running', 'open')";
        let values = params![id, parent, *level as i64, name, host, workspace, principal];
        let incarnation = transaction.prepare_cached(sql)?.insert(values)?;
        transaction.commit()?;
        Ok(incarnation.unsigned_abs())
    }

    pub(crate) fn rename(&mut self, id: &Id, name: &str, replaces: Option<&Id>) -> Result<()> {
        let transaction = self.begin()?;
        supersede(&transaction, replaces)?;
        transaction.execute("UPDATE agents SET name = ?2 WHERE id = ?1", params![id, name])?;
        transaction.commit()
    }

    /// The name and incarnation that `parent`'s child `id` has, or last had.
    pub(crate) fn find_child(&mut self, parent: &Id, id: &str) -> Result<Option<(String, u64)>> {
        let sql = "SELECT name, incarnation FROM agents WHERE id = ? AND parent = ?";
        let read =
            |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get::<_, i64>(1)?.unsigned_abs()));
        self.connection.query_row(sql, params![id, parent], read).optional()
    }

    /// Marks the agent and its subtree as deleted, on the disk itself, if the caller `is_live`
    /// once the write lock is ours.
    pub(crate) fn tombstone(
        &mut self,
        id: &Id,
        incarnation: u64,
        is_live: impl FnOnce() -> bool,
    ) -> Result<Tombstone> {
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        let outcome = self.begin().and_then(|transaction| {
            let sql =
                "SELECT 1 FROM agents WHERE id = ? AND incarnation = ? AND state != 'deleted'";
            if !transaction.prepare_cached(sql)?.exists(params![id, incarnation as i64])? {
                return Ok(Tombstone::NoRecord);
            }
            mark_deleted(&transaction, id)?;
            if !is_live() {
                return Ok(Tombstone::Withdrawn);
            }
            transaction.commit().map(|()| Tombstone::Written)
        });
        // If this fails, later commits are only slower.
        drop(self.connection.pragma_update(None, "synchronous", "NORMAL"));
        outcome
    }

    /// Writes all that it can, and returns the rest. A record that has ended stays ended.
    pub(super) fn write_notes(
        &mut self,
        notes: &HashMap<Id, StatusUpdate>,
    ) -> Result<Vec<(Id, rusqlite::Error)>> {
        let transaction = self.begin()?;
        let mut failed = Vec::new();
        for (id, StatusUpdate { status, state }) in notes {
            let sql = "UPDATE agents SET status = ?2, state = ?3, updated = unixepoch()
                WHERE id = ?1 AND state = 'open'";
            let update = |state: &str| {
                transaction.prepare_cached(sql)?.execute(params![id, status.to_string(), state])
            };
            let written = match state {
                RecordState::Open => update("open"),
                RecordState::Closed => update("closed"),
                RecordState::Deleted => mark_deleted(&transaction, id),
            };
            match written {
                // Some errors, such as a full disk, end the whole transaction.
                Err(error) if transaction.is_autocommit() => return Err(error),
                Err(error) => failed.push((id.clone(), error)),
                Ok(_) => {}
            }
        }
        transaction.commit().map(|()| failed)
    }
}

fn mark_deleted(connection: &Connection, id: &Id) -> Result<usize> {
    let sql = format!(
        "UPDATE agents SET state = 'deleted', updated = unixepoch() WHERE id IN ({SUBTREE})"
    );
    connection.prepare_cached(&sql)?.execute([id])
}

/// Hides a leftover. Its folder stays, like that of any agent that has closed.
pub(super) fn supersede(connection: &Connection, leftover: Option<&Id>) -> Result<()> {
    let Some(id) = leftover else { return Ok(()) };
    let sql =
        format!("UPDATE agents SET state = 'closed' WHERE state = 'left' AND id IN ({SUBTREE})");
    connection.execute(&sql, [id]).map(drop)
}
