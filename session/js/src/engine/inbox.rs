//! Lines from the host. A thread always reads them, or a script that sent many requests at once
//! would wait for the host while the host waited for it.

use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

pub(super) enum Arrival {
    Line(String),
    Closed,
}

pub(super) struct Inbox {
    lines: Receiver<Arrival>,
    /// Bytes that were read and not yet taken.
    held: Arc<AtomicUsize>,
    limit: usize,
}

/// More was waiting than the limit allows, so lines were dropped.
pub(super) struct Overflow;

impl Inbox {
    pub(super) fn open(door: BufReader<UnixStream>, limit: usize) -> io::Result<Self> {
        let (sender, lines) = channel();
        let held = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&held);
        thread::Builder::new().spawn(move || {
            for line in door.lines().map_while(Result::ok) {
                let before = count.fetch_add(line.len(), Ordering::Relaxed);
                // Past the limit, the first line still goes through, to wake the script.
                if before <= limit {
                    drop(sender.send(Arrival::Line(line)));
                }
            }
            drop(sender.send(Arrival::Closed));
        })?;
        Ok(Self { lines, held, limit })
    }

    /// The next arrival, if there is one within `patience`.
    pub(super) fn next(&self, patience: Duration) -> Result<Option<Arrival>, Overflow> {
        match self.lines.recv_timeout(patience) {
            Ok(Arrival::Line(line)) => {
                let take = |held| (held <= self.limit).then(|| held - line.len());
                let taken = self.held.try_update(Ordering::Relaxed, Ordering::Relaxed, take);
                taken.map(|_| Some(Arrival::Line(line))).map_err(|_| Overflow)
            }
            Ok(Arrival::Closed) => Ok(Some(Arrival::Closed)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                thread::sleep(patience);
                Ok(None)
            }
        }
    }
}
