//! A controlling terminal for a tree, and the job control that a shell would do on it.

use std::os::fd::{AsFd, OwnedFd};
use std::{io, mem, ptr};

use rustix::io::{read, retry_on_intr, write};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, setpgid, waitpid};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::oneshot;

use crate::Tree;
use crate::reaper::{self, descriptors, signals};
use crate::wire::Order;

/// A pseudo-terminal that is to [control](crate::Command::terminal) a tree.
#[derive(Debug)]
pub struct Terminal {
    pub(crate) device: OwnedFd,
    pub(crate) job: oneshot::Sender<Job>,
}

impl Terminal {
    /// `device` is the side that programs use, and must control no session yet. The job comes
    /// when the tree starts.
    pub fn new(device: impl Into<OwnedFd>) -> (Self, oneshot::Receiver<Job>) {
        let (job, started) = oneshot::channel();
        (Self { device: device.into(), job }, started)
    }
}

/// The process group of a leader that has a [`Terminal`].
#[derive(Debug)]
pub struct Job {
    tree: Tree,
    stops_seen: u64,
}

impl Job {
    pub(crate) fn new(tree: Tree) -> Self {
        Self { tree, stops_seen: 0 }
    }

    /// The tree that it belongs to.
    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Waits until the leader has stopped since it was last [resumed](Self::resume). False if it
    /// has exited instead. This is cancel safe.
    pub async fn stopped(&self) -> bool {
        let state = self.tree.until(|it| it.stops > self.stops_seen || it.status.is_some()).await;
        state.stops > self.stops_seen && state.status.is_none()
    }

    /// Sends the group SIGINT, as Ctrl-C does.
    pub fn interrupt(&self) {
        self.tree.send(Order::Interrupt);
    }

    /// Sends the group SIGTSTP, as Ctrl-Z does.
    pub fn suspend(&self) {
        self.tree.send(Order::Suspend);
    }

    /// Sends the group SIGCONT, as `fg` does.
    pub fn resume(&mut self) {
        self.stops_seen = self.tree.state.borrow().stops;
        self.tree.send(Order::Resume);
    }
}

/// Stops this process and its group as Ctrl-Z does, even if it catches SIGTSTP, and returns when it
/// is continued. Where no shell could continue it, the system does not stop it.
pub fn suspend_host() {
    // SAFETY: An action is plain data, and the only handler installed is the one from before.
    unsafe {
        let (mut action, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = libc::SIG_IGN;
        libc::sigaction(libc::SIGTSTP, &action, &mut before);
        libc::kill(0, libc::SIGTSTP);
        // A signal to the group may reach another thread, and this one would run on meanwhile.
        libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &before, ptr::null_mut());
    }
}

/// A small process that puts the host's terminal back if the host dies, even by SIGKILL. Dropping
/// this ends it, and leaves the terminal alone.
#[derive(Debug)]
pub struct TerminalGuard {
    pid: Pid,
    lifeline: io::PipeWriter,
}

impl TerminalGuard {
    /// The longest text that [`set_farewell`](Self::set_farewell) takes. A pipe passes it whole.
    const MAX_FAREWELL_BYTES: usize = 511;

    /// Will give `terminal` the `modes`, unless a shell has set its own by then. Call it once the
    /// host's modes are in force.
    pub fn start(terminal: impl AsFd, modes: &Termios) -> io::Result<Self> {
        let hosts = tcgetattr(&terminal)?;
        let (reader, lifeline) = io::pipe()?;
        rustix::io::ioctl_fionbio(&lifeline, true)?;
        // Above the numbers that they are moved to.
        let terminal = rustix::io::fcntl_dupfd_cloexec(&terminal, 2)?;
        let reader = rustix::io::fcntl_dupfd_cloexec(&reader, 2)?;
        // SAFETY: The child has every signal blocked, owns its descriptors, neither allocates nor
        // locks, and never returns.
        let pid = signals::with_all_blocked(|| unsafe {
            let pid = libc::fork();
            if pid == 0 {
                let _never_return = reaper::enter();
                let _ = setpgid(None, None);
                let _ = rustix::stdio::dup2_stdin(&reader);
                let _ = rustix::stdio::dup2_stdout(&terminal);
                descriptors::close_range(2, i32::MAX);
                stand_guard(&hosts, modes);
            }
            Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
        })?;
        Ok(Self { pid, lifeline })
    }

    /// Sets what it will write to the terminal, such as the sequences that turn the mouse off. Text
    /// of over 511 bytes is ignored.
    pub fn set_farewell(&self, text: &str) {
        if text.len() <= Self::MAX_FAREWELL_BYTES {
            let _ = write(&self.lifeline, &[text.as_bytes(), &[0]].concat());
        }
    }
}

fn stand_guard(hosts: &Termios, modes: &Termios) {
    let (lifeline, terminal) = (descriptors::borrow(0), descriptors::borrow(1));
    let (mut farewell, mut chunk) = ([0; TerminalGuard::MAX_FAREWELL_BYTES], [0; 4096]);
    let (mut filled, mut length) = (0, 0);
    while let Ok(count @ 1..) = read(lifeline, &mut chunk) {
        for &byte in chunk.iter().take(count) {
            if byte == 0 {
                length = mem::take(&mut filled);
            } else if let Some(slot) = farewell.get_mut(filled) {
                (*slot, filled) = (byte, filled + 1);
            }
        }
    }
    let flags = |it: &Termios| (it.input_modes, it.output_modes, it.local_modes);
    if tcgetattr(terminal).is_ok_and(|now| flags(&now) == flags(hosts)) {
        let _ = tcsetattr(terminal, OptionalActions::Now, modes);
    }
    let _ = rustix::io::ioctl_fionbio(terminal, false);
    let _ = write(terminal, farewell.get(..length).unwrap_or_default());
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}
