//! The host's own record of the commands that a scope ran.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use tenure_kernel::Context;
use tokio::sync::watch;

const MAX_COMMAND_BYTES: usize = 2048;

/// The commands that start in a scope and beneath it. Give a clone to the scope with
/// [`ScopeSpec::data`](tenure_kernel::ScopeSpec::data).
///
/// Once the scope has been closed, every command in it has its status, unless its reaper was lost.
#[derive(Clone, Debug)]
pub struct CommandLog {
    limit: usize,
    seen: watch::Sender<Seen>,
}

/// What a [`CommandLog`] holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Seen {
    /// The first commands, in the order that they started.
    pub commands: Vec<SeenCommand>,
    /// How many more started once the log was full.
    pub omitted: u64,
}

/// One command. While it runs it has neither a code nor a signal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SeenCommand {
    /// Its words, quoted as in a rule, or its shell line. Past 2 KiB it is cut, and ends in `…`.
    pub command: String,
    /// Its exit code.
    pub code: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
}

impl CommandLog {
    /// A log that keeps `limit` commands, and counts the rest.
    pub fn new(limit: usize) -> Self {
        Self { limit, seen: watch::Sender::default() }
    }

    /// What it holds now.
    pub fn seen(&self) -> Seen {
        self.seen.borrow().clone()
    }

    /// Waits until it holds something other than `known`. This is cancel safe.
    pub async fn changed(&self, known: &Seen) {
        drop(self.seen.subscribe().wait_for(|seen| seen != known).await);
    }
}

/// A command's place in its scope's log, if there is a log and it has room.
#[derive(Debug, Default)]
pub struct LogEntry(Option<(CommandLog, usize)>);

impl LogEntry {
    /// Notes that `command` has started.
    pub fn begin(cx: &Context, mut command: String) -> Self {
        let Some(log) = cx.data::<CommandLog>() else { return Self(None) };
        if command.len() > MAX_COMMAND_BYTES {
            command.replace_range(command.floor_char_boundary(MAX_COMMAND_BYTES).., "…");
        }
        let mut place = None;
        log.seen.send_modify(|seen| {
            if seen.commands.len() < log.limit {
                place = Some((log.clone(), seen.commands.len()));
                seen.commands.push(SeenCommand { command, ..SeenCommand::default() });
            } else {
                seen.omitted += 1;
            }
        });
        Self(place)
    }

    /// Notes how the command ended.
    pub fn end(&self, status: ExitStatus) {
        let Some((log, place)) = &self.0 else { return };
        log.seen.send_modify(|seen| {
            let command = &mut seen.commands[*place];
            (command.code, command.signal) = (status.code(), status.signal());
        });
    }
}
