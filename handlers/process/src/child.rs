//! The host's side of a running tree.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, Weak};

use rustix::net::{SendFlags, Shutdown};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::TempDir;
use crate::launch::{PoolHandle, Reaper};
use crate::wire::{Order, Report};

/// A signal for a tree's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`.
    Hangup,
    /// `SIGINT`.
    Interrupt,
    /// `SIGQUIT`.
    Quit,
    /// `SIGTERM`.
    Terminate,
}

/// The owner of a process tree. Dropping it [terminates](Tree::terminate) the tree.
#[derive(Debug)]
#[must_use = "dropping a child ends its tree"]
pub struct Child {
    /// The command's input, if it is [piped](crate::Stdio::Piped). Drop it to end the input.
    pub stdin: Option<pipe::Sender>,
    /// The command's output, if it is piped.
    pub stdout: Option<pipe::Receiver>,
    /// The command's error output, if it is piped.
    pub stderr: Option<pipe::Receiver>,
    id: u32,
    tree: Tree,
}

impl Child {
    /// The leader's process id, to show to people. Send signals through [`tree`](Self::tree),
    /// because the id is reused once the leader has exited.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// A handle that controls the tree. Its clones do not keep the tree alive.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// The same as [`Tree::wait`].
    pub async fn wait(&self) -> io::Result<ExitStatus> {
        self.tree.wait().await
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.tree.terminate();
    }
}

/// A cheap handle to a process tree, which does nothing once the tree is gone.
///
/// Orders never block and can be given from any thread. Every wait is cancel safe.
#[derive(Clone, Debug)]
pub struct Tree {
    link: Weak<UnixStream>,
    state: watch::Receiver<State>,
}

impl Tree {
    /// Sends every process TERM, and those that are left after the grace KILL. Asking again
    /// changes nothing.
    pub fn terminate(&self) {
        self.send(Order::Terminate);
    }

    /// Sends every process KILL, cutting short a grace that has begun.
    pub fn kill(&self) {
        self.send(Order::Kill);
    }

    /// Sends `signal` to the leader alone, if it is still running.
    pub fn signal(&self, signal: Signal) {
        let number = match signal {
            Signal::Hangup => libc::SIGHUP,
            Signal::Interrupt => libc::SIGINT,
            Signal::Quit => libc::SIGQUIT,
            Signal::Terminate => libc::SIGTERM,
        };
        self.send(Order::SignalLeader(number as u8));
    }

    /// Waits for the leader alone. The rest of the tree is then being ended.
    ///
    /// Fails if the reaper was killed first.
    pub async fn leader_exit(&self) -> io::Result<ExitStatus> {
        self.until(|state| state.status.is_some()).await.status.ok_or_else(reaper_lost)
    }

    /// Waits until the whole tree is gone, and returns the leader's status.
    ///
    /// Fails if the reaper was killed, in which case some processes may have survived.
    pub async fn wait(&self) -> io::Result<ExitStatus> {
        let state = self.until(|state| state.finished).await;
        state.status.filter(|_| state.emptied).ok_or_else(reaper_lost)
    }

    /// Waits until no process of the tree is left, nor its temporary folder. Its reaper has then
    /// exited too, or gone back to its [pool](crate::ReaperPool).
    pub async fn gone(&self) {
        self.until(|state| state.finished).await;
    }

    /// Whether [`gone`](Self::gone) would return at once.
    pub fn is_gone(&self) -> bool {
        self.state.borrow().finished || self.state.has_changed().is_err()
    }

    /// The state once `reached` holds, or the last one if it never will.
    async fn until(&self, reached: impl FnMut(&State) -> bool) -> State {
        let mut state = self.state.clone();
        let _ = state.wait_for(reached).await;
        *state.borrow()
    }

    fn send(&self, order: Order) {
        #[cfg(not(target_vendor = "apple"))]
        let flags = SendFlags::NOSIGNAL;
        #[cfg(target_vendor = "apple")]
        let flags = SendFlags::empty();
        let Some(link) = self.link.upgrade().filter(|_| !self.is_gone()) else { return };
        let sent = rustix::net::send(&*link, &[order.encode()], flags);
        if sent.is_err() && !matches!(order, Order::SignalLeader(_)) {
            // Cutting the lifeline needs no room in the socket.
            let _ = rustix::net::shutdown(&*link, Shutdown::Write);
        }
    }
}

fn reaper_lost() -> io::Error {
    io::Error::other("the command's reaper was killed, so some of its processes may still run")
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    leader: Option<u32>,
    failure: Option<(Report, i32)>,
    status: Option<ExitStatus>,
    /// The reaper saw the last process end.
    emptied: bool,
    /// The reaper is done with this tree.
    finished: bool,
}

pub(crate) type Pipes = (Option<pipe::Sender>, Option<pipe::Receiver>, Option<pipe::Receiver>);

/// A tree whose reaper runs, but whose leader may not yet.
pub(crate) struct Starting(Child);

impl Starting {
    /// Starts the task that follows `reaper` until it ends or has another tree.
    pub(crate) fn watch(
        reaper: Reaper,
        pool: PoolHandle,
        link: UnixStream,
        temp_dir: Option<TempDir>,
        (stdin, stdout, stderr): Pipes,
    ) -> Self {
        let link = Arc::new(link);
        let (publish, state) = watch::channel(State::default());
        let tree = Tree { link: Arc::downgrade(&link), state };
        tokio::spawn(follow(reaper, pool, link, temp_dir.map(TempDir::hand_over), publish));
        Self(Child { stdin, stdout, stderr, id: 0, tree })
    }

    /// Waits for the leader to run. The error is the step that failed, unless the reaper was lost.
    pub(crate) async fn started(self) -> Result<Child, Option<(Report, i32)>> {
        let mut child = self.0;
        let state = child.tree.until(|state| state.leader.is_some()).await;
        if let (Some(id), None) = (state.leader, state.failure) {
            child.id = id;
            return Ok(child);
        }
        child.tree.gone().await;
        Err(state.failure)
    }
}

async fn follow(
    reaper: Reaper,
    pool: PoolHandle,
    link: Arc<UnixStream>,
    temp_dir: Option<PathBuf>,
    publish: watch::Sender<State>,
) {
    while let Some((report, value)) = next_report(&link).await {
        if report == Report::Idle {
            let _offer = pool.offer(reaper, &link);
            publish.send_modify(|state| state.finished = true);
            // The reaper closes this link when it takes another tree, or exits.
            next_report(&link).await;
            return;
        }
        publish.send_modify(|state| match report {
            Report::Started => state.leader = Some(value.unsigned_abs()),
            Report::Exited => state.status = Some(ExitStatus::from_raw(value)),
            Report::Gone => state.emptied = true,
            step => state.failure = Some((step, value)),
        });
    }
    drop(link);
    reaper.collect();
    if let Some(left_behind) = temp_dir.filter(|_| !publish.borrow().emptied) {
        let _ = tokio::task::spawn_blocking(|| std::fs::remove_dir_all(left_behind)).await;
    }
    publish.send_modify(|state| state.finished = true);
}

async fn next_report(link: &UnixStream) -> Option<(Report, i32)> {
    let mut report = [0; Report::SIZE];
    let mut filled = 0;
    while filled < report.len() {
        link.readable().await.ok()?;
        match link.try_read(&mut report[filled..]) {
            Ok(count @ 1..) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return None,
        }
    }
    Report::decode(report)
}
