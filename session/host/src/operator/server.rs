//! The host's end of the control socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tenure_kernel::{BoxError, Scope};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::approver::Approver;
use super::folder::{Folder, new_host_id};
use super::handlers::{Target, handlers};
use super::peer;
use crate::{BuildError, DoorLimits, Listener, Session};

const MAX_CONNECTIONS: usize = 64;

/// How long the last replies may hold up the host's exit.
const LAST_REPLIES: Duration = Duration::from_secs(1);

/// A host's control socket. Dropping it removes the socket.
#[derive(Debug)]
#[must_use = "dropping it removes the socket"]
pub struct Server {
    task: JoinHandle<()>,
    stop: oneshot::Sender<()>,
    socket: SocketFile,
}

#[derive(Debug)]
struct SocketFile {
    folder: Folder,
    host: String,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        drop(std::fs::remove_file(self.folder.socket_of(&self.host)));
        self.folder.remove_if_empty();
    }
}

impl Server {
    /// Lets an operator see and revoke all that is beneath `scope`, and answer `approver`'s prompts.
    ///
    /// Whatever descends from this process is turned away, since it may be a guest.
    pub async fn start(scope: Scope, approver: Option<Approver>) -> io::Result<Self> {
        let (folder, host) = (Folder::locate(), new_host_id());
        let listener = folder.listen(&host).await.inspect_err(|_| folder.remove_if_empty())?;
        let (runtime, replying) = (Handle::current(), Arc::default());
        let target = Target { id: host.clone(), scope, approver, runtime, replying };
        let (stop, stopped) = oneshot::channel();
        let served = serve(listener, folder.clone(), target, stopped);
        let task = tokio::spawn(async move {
            if let Err(error) = served.await {
                tracing::warn!(%error, "the control socket failed");
            }
        });
        Ok(Self { task, stop, socket: SocketFile { folder, host } })
    }

    /// What `--host` takes: the process id, with `-2` after it for the process's second server.
    pub fn id(&self) -> &str {
        &self.socket.host
    }

    /// Removes the socket once the last replies are sent, or after a second. Call it after the
    /// session has closed, so that an operator who revoked it hears that it is quiet.
    pub async fn stop(self) {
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

fn operator_session(target: &Target) -> Result<Session, BuildError> {
    let limits = DoorLimits { max_frame_bytes: 256 << 20, ..DoorLimits::default() };
    Session::builder()
        .principal("operator")
        .handlers(handlers(target))
        .allow("operator.*")
        .door_limits(limits)
        .timeout(Duration::from_secs(365 * 24 * 3600))
        .build()
}
