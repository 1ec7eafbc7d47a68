//! Removing the records and folders of agents that are long gone. Each call blocks.

use std::time::Duration;

use rusqlite::{Connection, Params, Result, params};

use super::database::SUBTREE;
use super::{Database, Folder, Folders};
use crate::{Id, is_id};

impl Database {
    /// Finishes dead hosts' deletions, and removes their agents that are past the retention.
    pub(super) fn sweep_dead_hosts(&self, folders: &Folders, retention: Duration) -> Result<()> {
        let due = "host NOT IN (SELECT id FROM hosts)
            AND (state = 'deleted' OR level = 1 AND unixepoch() - updated >= ?)";
        self.sweep(folders, due, [seconds(retention)])
    }

    /// Removes this host's agents that ended longer ago than the retention.
    pub(crate) fn sweep_own(&self, folders: &Folders, retention: Duration) -> Result<()> {
        let due = "host = ? AND state IN ('closed', 'deleted') AND unixepoch() - updated >= ?";
        self.sweep(folders, due, params![self.host, seconds(retention)])
    }

    /// A record goes only after its folder, so a sweep that is cut short is taken up by the next.
    fn sweep(&self, folders: &Folders, condition: &str, values: impl Params) -> Result<()> {
        let sql = format!("SELECT id FROM agents WHERE {condition} ORDER BY level");
        let due: Vec<String> = (self.connection.prepare(&sql)?)
            .query_map(values, |row| row.get(0))?
            .collect::<Result<_>>()?;
        for id in due {
            let removed = folder_of(&self.connection, &id)?.map_or(Ok(()), |folder| {
                folders.remove(&folder).inspect(|()| folders.remove_top_if_empty(&folder))
            });
            match removed {
                Ok(()) => {
                    let sql = format!("DELETE FROM agents WHERE id IN ({SUBTREE})");
                    self.connection.prepare_cached(&sql)?.execute([id])?;
                }
                Err(error) => tracing::warn!(%error, "the folder of an old agent is still there"),
            }
        }
        Ok(())
    }
}

fn seconds(time: Duration) -> i64 {
    i64::try_from(time.as_secs()).unwrap_or(i64::MAX)
}

/// A folder's place follows from its agent's ancestors. `None` if those make no sense.
pub(super) fn folder_of(connection: &Connection, id: &str) -> Result<Option<Folder>> {
    let sql = "WITH RECURSIVE up (id, parent, level) AS (
        SELECT id, parent, level FROM agents WHERE id = ?1 UNION ALL
        SELECT agents.id, agents.parent, agents.level FROM agents JOIN up
            ON agents.id = up.parent AND agents.level = up.level - 1
    ) SELECT id, parent, level FROM up ORDER BY level";
    let line: Vec<(Id, Id, i64)> = (connection.prepare_cached(sql)?)
        .query_map([id], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?
        .collect::<Result<_>>()?;
    let Some((_, root, 1)) = line.first().filter(|(_, root, _)| is_root(root)) else {
        return Ok(None);
    };
    let descend = |above: Folder, (id, ..): &(Id, Id, i64)| is_id(id).then(|| above.child(id));
    Ok(line.iter().try_fold(Folder::top(root), descend))
}

fn is_root(id: &str) -> bool {
    is_id(id) && id.starts_with("root-")
}
