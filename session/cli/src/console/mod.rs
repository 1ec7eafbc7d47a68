//! Prompts on the terminal, which then belongs to Tenure alone.
//!
//! Each standard stream of this process that leads to the terminal is replaced by one that leads
//! to a relay. So the relay sees all that is printed, by a guest that inherits the streams or by
//! our own code on a guest's behalf. It has a thread to itself, which such printing cannot block.

mod relay;
mod tty;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use tenure::approval::Attendant;
use tokio::sync::{mpsc, oneshot};

use crate::Failure;
use relay::Relay;
pub(crate) use tty::{AFTER_WITHDRAWAL, Question, Tty, parse_answer};

/// There is one, as there is one set of standard streams.
static CONSOLE: Mutex<Option<Console>> = Mutex::new(None);

type Replace = fn(BorrowedFd<'_>) -> rustix::io::Result<()>;

struct Console {
    /// The streams as they were, and how to put each back.
    originals: Vec<(OwnedFd, Replace)>,
    attendants: mpsc::UnboundedSender<Attendant>,
    stop: oneshot::Sender<()>,
    relay: JoinHandle<()>,
}

/// Whether this process runs in the foreground of a terminal.
pub(crate) fn is_available() -> bool {
    CONSOLE.lock().is_some()
        || tty::of_streams().is_some_and(|terminal| tty::is_foreground(&terminal))
}

/// Puts the relay between this process and its terminal, unless it is there already.
pub(crate) fn take_over() -> Result<(), Failure> {
    let mut console = CONSOLE.lock();
    if console.is_none() {
        let remedy = "to answer with `tenure approve` instead, pass --approver operator";
        let terminal = tty::of_streams().or_else(tty::controlling).ok_or_else(|| {
            Failure::usage(format!("there is no terminal to prompt on; {remedy}"))
        })?;
        *console = Some(Console::start(terminal).map_err(|error| {
            Failure::own(format!("cannot prompt on the terminal: {error}; {remedy}"))
        })?);
    }
    Ok(())
}

/// Shows `attendant`'s prompts on the terminal that was taken over.
pub(crate) fn attend(attendant: Attendant) {
    if let Some(console) = &*CONSOLE.lock() {
        drop(console.attendants.send(attendant));
    }
}

/// Gives the terminal back, once all that was printed has reached it.
pub(crate) fn release() {
    let Some(Console { originals, stop, relay, .. }) = CONSOLE.lock().take() else { return };
    drop(stop);
    drop(relay.join());
    for (original, replace) in originals {
        _ = replace(original.as_fd());
    }
    drop(io::stdout().flush());
}

impl Console {
    fn start(terminal: File) -> io::Result<Self> {
        let (output, output_end) = tty::imitation_of(&terminal)?;
        let (input_end, input) = io::pipe()?;
        let input = tty::leads_to(stdin(), &terminal).then(|| OwnedFd::from(input).into());
        let streams: [(_, _, Replace); 3] = [
            (stdin(), input_end.as_fd(), |to| dup2_stdin(to)),
            (stdout(), output_end.as_fd(), |to| dup2_stdout(to)),
            (stderr(), output_end.as_fd(), |to| dup2_stderr(to)),
        ];
        let streams = Vec::from_iter(streams.iter().filter(|it| tty::leads_to(it.0, &terminal)));
        let originals = streams.iter().map(|it| Ok((it.0.try_clone_to_owned()?, it.2)));
        let originals = originals.collect::<io::Result<_>>()?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let relay = {
            let _inside = runtime.enter();
            Relay::new(terminal, output, input)?
        };
        let (attendants, arrivals) = mpsc::unbounded_channel();
        let (stop, stopped) = oneshot::channel();
        // With no writer left, reading the output would fail rather than wait.
        let writer = output_end.try_clone()?;
        let relay = thread::Builder::new().name("console".into()).spawn(move || {
            runtime.block_on(relay.run(arrivals, stopped));
            drop(writer);
        })?;
        for (_, relayed, replace) in streams {
            replace(*relayed)?;
        }
        Ok(Self { originals, attendants, stop, relay })
    }
}
