//! A running session, until its job or a signal ends it with an exit status.

use std::pin::pin;

use tenure::Session;
use tenure_config::Config;
use tenure_process::{Tracking, tracking};

use crate::signals::Signals;
use crate::{Failure, terminal};

/// A running host, and the signals that end it.
pub(crate) struct Host {
    running: tenure_config::Host,
    signals: Signals,
}

impl Host {
    pub(crate) async fn start(config: Config) -> Result<Self, Failure> {
        if tracking() != Tracking::Subreaper {
            terminal::say(format!("on this system {}", tracking()));
        }
        Ok(Self { signals: Signals::catch()?, running: config.start().await? })
    }

    /// Runs `job`, then closes the session. A signal closes it early, which must make `job` end;
    /// a second signal does not wait for that.
    pub(crate) async fn supervise(
        self,
        job: impl AsyncFnOnce(&Session) -> Result<u8, Failure>,
    ) -> Result<u8, Failure> {
        self.supervise_with(job, async || ()).await
    }

    /// As [`supervise`](Self::supervise), but after SIGINT `job` may end by itself for as long as
    /// `interrupt` runs.
    pub(crate) async fn supervise_with(
        mut self,
        job: impl AsyncFnOnce(&Session) -> Result<u8, Failure>,
        interrupt: impl AsyncFnOnce(),
    ) -> Result<u8, Failure> {
        let outcome = self.run(job, interrupt).await;
        if let Some(operator) = self.running.operator.take() {
            operator.stop().await;
        }
        outcome
    }

    async fn run(
        &mut self,
        job: impl AsyncFnOnce(&Session) -> Result<u8, Failure>,
        interrupt: impl AsyncFnOnce(),
    ) -> Result<u8, Failure> {
        let session = &self.running.session;
        let mut whole = pin!(async {
            let outcome = job(session).await;
            (outcome, session.close().await)
        });
        let status = tokio::select! {
            (outcome, closed) = &mut whole => return outcome.and_then(|status| Ok(closed.map(|()| status)?)),
            status = self.signals.next() => status,
        };
        if status == Signals::INTERRUPTED {
            tokio::select! {
                biased;
                () = interrupt() => {}
                (_, closed) = &mut whole => {
                    closed.unwrap_or_else(terminal::say);
                    return Ok(status);
                }
                _ = self.signals.next() => return Ok(status),
            }
        }
        let _closing = session.close();
        tokio::select! {
            (_, closed) = whole => closed.unwrap_or_else(terminal::say),
            _ = self.signals.next() => {}
        }
        Ok(status)
    }
}
