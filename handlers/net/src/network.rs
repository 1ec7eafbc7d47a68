//! What the handlers share.

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use tenure_kernel::{Error, ErrorKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::Settings;
use crate::relay::{Activity, MAX_STALL};

pub(crate) struct Network {
    pub(crate) settings: Settings,
    /// The host's own proxies.
    pub(crate) proxies: Matcher,
    slots: Arc<Semaphore>,
}

impl Network {
    pub(crate) fn new(settings: Settings) -> Self {
        let slots = Arc::new(Semaphore::new(settings.max_connections.min(Semaphore::MAX_PERMITS)));
        Self { settings, proxies: Matcher::from_env(), slots }
    }

    /// Counts one connection against the limit.
    pub(crate) fn take_slot(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.slots.clone().try_acquire_owned().map_err(|_| {
            let limit = self.settings.max_connections;
            let message = format!("{limit} connections are open, which is [net] max_connections");
            Error::new(ErrorKind::Busy, message).with("limit", limit)
        })
    }

    /// Waits until a connection has carried nothing for too long, which is sooner once its tree is
    /// `gone`.
    pub(crate) async fn time_out(&self, activity: &Activity, gone: &CancellationToken) -> Error {
        let limit = self.settings.idle_timeout;
        let stall = async {
            gone.cancelled().await;
            activity.note();
            activity.idle_for(MAX_STALL).await;
        };
        tokio::select! {
            () = activity.idle_for(limit) => {
                Error::failed("idle", format!("it was idle for [net] idle_timeout, {limit:?}"))
            }
            () = stall => {
                let message = format!("the command's last bytes were lost, as none was taken for {MAX_STALL:?}");
                Error::failed("stalled", message)
            }
        }
    }
}

/// A failure to reach `place`, with its root cause: the libraries' outer errors say little.
pub(crate) fn unreachable(place: impl std::fmt::Display, error: &dyn std::error::Error) -> Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Error::failed("unreachable", format!("{place} cannot be reached: {cause}"))
}
