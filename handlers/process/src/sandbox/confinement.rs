//! What goes into preparing a sandbox for one command, and what comes out.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use tokio::sync::oneshot;

use super::forward::forward;
use super::installation::Variables;
use super::refusal::Refusals;
use crate::launch::PoolHandle;
use crate::plan::{Restrictions, View};
use crate::{SandboxSettings, TempDir};

/// The command's program, working folder and descriptors, which its sandbox must allow for.
pub(crate) struct CommandInfo<'a> {
    pub(crate) program: &'a Path,
    /// Its real path.
    pub(crate) cwd: &'a Path,
    /// Set here if the back end needs one.
    pub(crate) temp_dir: &'a mut Option<TempDir>,
    pub(crate) streams: Vec<BorrowedFd<'a>>,
    pub(crate) passed: Vec<BorrowedFd<'a>>,
    pub(crate) null_streams: [bool; 3],
    pub(crate) shares_terminal: bool,
    /// The host's or its own.
    pub(crate) has_terminal: bool,
}

/// A sandbox that is ready to be entered.
pub(crate) struct Confinement {
    pub(crate) restrictions: Restrictions,
    pub(crate) fds: Vec<(RawFd, OwnedFd)>,
    pub(crate) env: Variables,
    /// Under namespaces: what a waiting reaper must have built in order to serve, and where one
    /// waits.
    pub(crate) view: Option<(View, PoolHandle)>,
    pub(crate) services: HostServices,
}

/// What the host does for a confined tree while it runs.
#[derive(Default)]
pub(crate) struct HostServices {
    #[cfg(target_os = "linux")]
    pub(super) broker: Option<super::broker::Broker>,
    /// A listener on the private loopback, and the host's port that it stands for.
    pub(super) port: Option<(tokio::net::TcpListener, u16)>,
    /// Set if the kernel does not keep all of these limits by itself.
    pub(crate) limits: Option<SandboxSettings>,
    pub(crate) refusals: Refusals,
}

impl HostServices {
    /// Has the broker serve `listener`. The result closes when its thread has ended.
    pub(crate) fn start_broker(
        &mut self,
        listener: OwnedFd,
    ) -> io::Result<Option<oneshot::Receiver<()>>> {
        #[cfg(target_os = "linux")]
        return self.broker.take().map(|broker| broker.start(listener)).transpose();
        #[cfg(not(target_os = "linux"))]
        Ok(None)
    }

    /// Runs until it is dropped.
    pub(crate) fn forward_port(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        self.port.take().map(|(listener, port)| forward(listener, port))
    }
}

#[cfg(not(target_os = "linux"))]
impl crate::Sandbox {
    pub(crate) fn prepare(&self, _: CommandInfo<'_>) -> Result<Confinement, crate::SpawnError> {
        Err(crate::Support::detect().refusal())
    }
}
