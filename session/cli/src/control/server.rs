//! The host's end of the control socket.

use std::sync::Arc;
use std::time::Duration;

use tenure::{BoxError, DoorLimits, Listener, Scope, Session};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::handlers::{Target, handlers};
use super::{Folder, peer};
use crate::approver::Approver;
use crate::terminal;

const MAX_CONNECTIONS: usize = 64;

/// How long the last replies may hold up the host's exit.
const LAST_REPLIES: Duration = Duration::from_secs(1);

/// Dropping it removes the socket.
pub(crate) struct Server {
    task: JoinHandle<()>,
    stop: oneshot::Sender<()>,
    _socket: SocketFile,
}

struct SocketFile(Folder);

impl Drop for SocketFile {
    fn drop(&mut self) {
        drop(std::fs::remove_file(self.0.socket_of(std::process::id())));
        self.0.remove_if_empty();
    }
}

impl Server {
    /// Serves the operator of `scope`. If it cannot, it says so, and the host runs on.
    pub(crate) async fn start(
        folder: Folder,
        scope: Scope,
        approver: Option<Approver>,
    ) -> Option<Self> {
        let place = folder.path().display().to_string();
        let complain = move |error: &dyn std::fmt::Display| {
            terminal::say(format!(
                "`tenure ps`, `approve` and `revoke` cannot reach this host: no control socket \
                 in {place}: {error}"
            ));
        };
        let listening = folder.listen().await.inspect_err(|_| folder.remove_if_empty());
        let listener = listening.map_err(|error| complain(&error)).ok()?;
        let target =
            Target { scope, approver, runtime: Handle::current(), replying: Arc::default() };
        let (stop, stopped) = oneshot::channel();
        let served = serve(listener, folder.clone(), target, stopped);
        let task = tokio::spawn(async move { served.await.unwrap_or_else(|e| complain(&e)) });
        Some(Self { task, stop, _socket: SocketFile(folder) })
    }

    /// Lets an operator who has revoked the whole host hear that it is quiet.
    pub(crate) async fn stop(self) {
        drop(self.stop);
        drop(tokio::time::timeout(LAST_REPLIES, self.task).await);
    }
}

async fn serve(
    listener: Listener,
    folder: Folder,
    target: Target,
    mut stop: oneshot::Receiver<()>,
) -> Result<(), BoxError> {
    // Made for the first operator, so that a host which has none pays nothing.
    let mut session = None;
    let mut connections = JoinSet::new();
    loop {
        let peer = tokio::select! {
            _ = &mut stop => break,
            Some(_) = connections.join_next() => continue,
            peer = listener.accept(), if connections.len() < MAX_CONNECTIONS => peer,
        };
        if peer::is_operator(&peer, &folder) {
            let session = match &session {
                Some(session) => session,
                None => session.insert(operator_session(&target)?),
            };
            let door = session.door()?;
            connections.spawn(async move { door.serve_socket(peer).await });
        }
    }
    drop(target.replying.write().await);
    if let Some(session) = session {
        session.close().await?;
    }
    while connections.join_next().await.is_some() {}
    Ok(())
}

fn operator_session(target: &Target) -> Result<Session, tenure::BuildError> {
    let mut limits = DoorLimits::default();
    limits.max_frame_bytes = 256 << 20;
    Session::builder()
        .principal("operator")
        .handlers(handlers(target))
        .allow("operator.*")
        .door_limits(limits)
        .timeout(Duration::from_secs(365 * 24 * 3600))
        .build()
}
