//! Opening the records, and putting in order what dead hosts have left in them.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, params};
use rustix::fs::OFlags;
use tenure_kernel::{BoxError, Error};

use super::database::supersede;
use super::sweep::folder_of;
use super::{Database, Folder, Folders, schema};
use crate::event::Status;
use crate::{Id, Limits, is_id, new_id};

/// How long to wait for another host's transaction. It fits in the default grace.
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to wait for another host to finish opening.
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

/// A child of a root that was in a killed host.
pub(crate) struct Leftover {
    pub(crate) id: Id,
    pub(crate) name: String,
    pub(crate) incarnation: u64,
    pub(crate) principal: String,
    pub(crate) status: Status,
    pub(crate) folder: Folder,
}

/// Records that cannot all be true, or that are over the limits.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Untrusted(String);

type Opened = (Database, Folders, Vec<Leftover>);

impl Database {
    /// It blocks.
    pub(crate) fn open(
        state: &Path,
        workspace: &str,
        retention: Duration,
    ) -> Result<Opened, Error> {
        let home = state.join("agents");
        open(&home, workspace, retention).map_err(|error| {
            let message = format!(
                "cannot use the records in {}: {error}. To start afresh, move that folder away or \
                 use another state folder",
                home.display()
            );
            if error.is::<Untrusted>() {
                Error::denied(message)
            } else {
                Error::failed("storage", message)
            }
        })
    }
}

fn open(home: &Path, workspace: &str, retention: Duration) -> Result<Opened, BoxError> {
    DirBuilder::new().recursive(true).mode(0o700).create(home.join("hosts"))?;
    let home = home.canonicalize()?;
    let folders = Folders::open(&home)?;

    // SQLite's own wait does not cover the switch to WAL, which two first hosts would race for.
    let opening = wait_for_lock(&home.join("opening.lock"))?;
    let mut connection = connect(&home.join("records.sqlite"))?;
    schema::migrate(&mut connection, schema::MIGRATIONS)?;
    let host = new_id("host")?;
    let liveness_lock = register_host(&mut connection, &home.join("hosts"), &host)?;
    drop(opening);

    let mut database = Database {
        connection,
        host,
        workspace: workspace.to_owned(),
        _liveness_lock: liveness_lock,
    };
    database.sweep_dead_hosts(&folders, retention)?;
    // In one transaction, so that another host's changes cannot look like a contradiction.
    let snapshot = database.begin()?;
    let leftovers = leftovers(&snapshot, workspace)?;
    snapshot.commit()?;
    Ok((database, folders, leftovers))
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits() as i32);
    options
}

/// The file with its lock taken, unless a live host has that.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = private().open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn wait_for_lock(path: &Path) -> Result<File, BoxError> {
    let start = Instant::now();
    while start.elapsed() < OPENING_TIMEOUT {
        match try_lock(path)? {
            Some(file) => return Ok(file),
            None => thread::sleep(Duration::from_millis(5)),
        }
    }
    Err("another host has been opening them for too long".into())
}

fn connect(path: &Path) -> Result<Connection, BoxError> {
    // SQLite gives its other files the mode of this one. A file that exists must not be opened
    // here: closing it would drop the locks of this process's other connections.
    match private().create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
        | OpenFlags::SQLITE_OPEN_NO_MUTEX
        | OpenFlags::SQLITE_OPEN_NOFOLLOW;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // The connection may be dropped on an async thread, which must not wait for the disk.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    Ok(connection)
}

/// Registers this host, and unregisters each whose lock is free. A process id could be reused, or be
/// from another namespace; the operating system frees a lock exactly when its holder is gone.
fn register_host(connection: &mut Connection, locks: &Path, host: &Id) -> Result<File, BoxError> {
    for entry in fs::read_dir(locks)? {
        let path = entry?.path();
        if let Ok(Some(_unowned)) = try_lock(&path) {
            fs::remove_file(path)?;
        }
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let hosts: Vec<String> = (transaction.prepare("SELECT id FROM hosts")?)
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for other in hosts {
        if !is_id(&other) || !fs::exists(locks.join(&other))? {
            transaction.execute("DELETE FROM hosts WHERE id = ?", [other])?;
        }
    }
    transaction.execute(
        "UPDATE agents SET state = 'left', updated = unixepoch(),
            status = iif(status = 'running', 'interrupted', status)
        WHERE state = 'open' AND host NOT IN (SELECT id FROM hosts)",
        [],
    )?;
    let liveness_lock = try_lock(&locks.join(&**host))?.ok_or("this host's lock is taken")?;
    transaction.execute("INSERT INTO hosts (id) VALUES (?)", [host])?;
    transaction.commit()?;
    Ok(liveness_lock)
}

/// Reads all that killed hosts left in this workspace, and accepts it only if it forms trees.
fn leftovers(connection: &Connection, workspace: &str) -> Result<Vec<Leftover>, BoxError> {
    type Row = (Id, Id, i64, String, i64, String, String);
    let most = Limits::MAX_AGENTS;
    let sql = "SELECT id, parent, level, name, incarnation, principal, status FROM agents
        WHERE state = 'left' AND workspace = ? ORDER BY incarnation LIMIT ?";
    let rows: Vec<Row> = (connection.prepare(sql)?)
        .query_map(params![workspace, most as i64 + 1], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    if rows.len() > most {
        return Err(Untrusted(format!("they hold over {most} agents, which is the limit")).into());
    }
    let mut newest = HashMap::new();
    for (id, parent, level, name, incarnation, principal, status) in rows {
        let folder = folder_of(connection, &id)?.filter(|_| level <= Limits::MAX_DEPTH as i64);
        let status = serde_json::from_value(status.into()).ok().filter(|it| *it != Status::Running);
        let (Some(folder), Some(status), true) = (folder, status, is_id(&parent)) else {
            let problem = format!("number {incarnation} contradicts the others, or lies too deep");
            return Err(Untrusted(problem).into());
        };
        if level == 1 {
            let (key, incarnation) =
                ((principal.clone(), name.clone()), incarnation.unsigned_abs());
            let older =
                newest.insert(key, Leftover { id, name, incarnation, principal, status, folder });
            supersede(connection, older.as_ref().map(|older| &older.id))?;
        }
    }
    Ok(newest.into_values().collect())
}
