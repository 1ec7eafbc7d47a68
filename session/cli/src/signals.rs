use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Failure;

/// SIGINT and SIGTERM, from the moment that this is made.
pub(crate) struct Signals {
    interrupt: Signal,
    terminate: Signal,
}

impl Signals {
    /// What [`next`](Self::next) gives for SIGINT.
    pub(crate) const INTERRUPTED: u8 = 130;

    pub(crate) fn catch() -> Result<Self, Failure> {
        let catch =
            |kind| signal(kind).map_err(|e| Failure::own(format!("cannot catch signals: {e}")));
        Ok(Self {
            interrupt: catch(SignalKind::interrupt())?,
            terminate: catch(SignalKind::terminate())?,
        })
    }

    /// Waits for the next one, and gives the exit status that stands for it.
    pub(crate) async fn next(&mut self) -> u8 {
        let kind = tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
        };
        status_after(kind.as_raw_value())
    }
}

pub(crate) fn status_after(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}
