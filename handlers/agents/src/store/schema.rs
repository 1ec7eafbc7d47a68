//! The tables, and the way from each version of them to the next.

use rusqlite::{Connection, TransactionBehavior};
use tenure_kernel::BoxError;

/// Entry `n` takes version `n` to `n + 1`. One that has been released never changes.
pub(super) const MIGRATIONS: &[&str] = &["
    CREATE TABLE hosts (id TEXT PRIMARY KEY) STRICT;
    CREATE TABLE agents (
        incarnation INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        parent TEXT NOT NULL,    -- a root, which has no record, if the level is 1
        level INTEGER NOT NULL,
        name TEXT NOT NULL,
        host TEXT NOT NULL,
        workspace TEXT NOT NULL,
        principal TEXT NOT NULL, -- its parent's
        status TEXT NOT NULL,
        state TEXT NOT NULL,     -- open, closed, deleted, or left by a killed host
        updated INTEGER NOT NULL DEFAULT (unixepoch())
    ) STRICT;
    CREATE INDEX agents_by_parent ON agents (parent);
    CREATE INDEX agents_by_host ON agents (host);
"];

/// Brings the database to the last version, wholly or not at all.
pub(super) fn migrate(connection: &mut Connection, migrations: &[&str]) -> Result<(), BoxError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found: i64 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = migrations.len();
    let Some(due) = usize::try_from(found).ok().and_then(|found| migrations.get(found..)) else {
        let problem = format!(
            "they have version {found}, and this Tenure knows versions up to {known}; upgrade it"
        );
        return Err(problem.into());
    };
    if !due.is_empty() {
        due.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", i64::try_from(known)?)?;
    }
    Ok(transaction.commit()?)
}
