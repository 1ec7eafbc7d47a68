//! Prompts on the terminal, which then belongs to Tenure alone.
//!
//! Each standard stream of this process that leads to the terminal is replaced by one that leads
//! to a relay. So the relay sees all that is printed, by a guest that inherits the streams or by
//! our own code on a guest's behalf. It has a thread to itself, which such printing cannot block.
//! One guest at a time can be [seated](seat) at a terminal of its own, which the relay serves too.

mod dialog;
mod keys;
mod relay;
mod screen;
mod seat;
mod tty;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FileType, fstat};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};
use tenure::approval::Attendant;
use tenure::{Guest, Stdio, Terminal};
use tokio::sync::mpsc;

use crate::{Failure, terminal};
pub(crate) use dialog::{AFTER_WITHDRAWAL, Dialog, Question, Unanswered, parse_answer};
use relay::{Arrival, Input, Relay};
use seat::{NewSeat, Streams};
pub(crate) use tty::Tty;

/// How much output is held back during a prompt. Past it, whoever prints has to wait.
const MAX_HELD_BYTES: usize = 1 << 20;

const CHUNK_BYTES: usize = 4096;

/// There is one, as there is one set of standard streams.
static CONSOLE: Mutex<Option<Console>> = Mutex::new(None);

/// A standard stream, how to replace it, and how to set a guest's.
type Stream =
    (BorrowedFd<'static>, fn(BorrowedFd<'_>) -> rustix::io::Result<()>, fn(Guest, Stdio) -> Guest);

struct Console {
    terminal: File,
    /// The streams that led to the terminal, as they were.
    originals: Vec<(OwnedFd, Stream)>,
    streams: Streams,
    arrivals: mpsc::UnboundedSender<Arrival>,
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
        drop(console.arrivals.send(Arrival::Attendant(attendant)));
    }
}

/// Gives `guest`, which is about to start, a terminal of its own in place of ours, if we have
/// one. In the background the relay leaves the terminal's input and modes alone, until `fg`.
pub(crate) fn seat(guest: Guest) -> Guest {
    let mut console = CONSOLE.lock();
    let mut open = || {
        if let Some(terminal) = console.is_none().then(tty::of_streams).flatten() {
            *console = Some(Console::start(terminal)?);
        }
        console.as_ref().map(Console::open_seat).transpose()
    };
    match open() {
        Ok(Some((terminal, streams))) => {
            streams.into_iter().fold(guest.terminal(terminal), |guest, ((_, _, set), device)| {
                set(guest, Stdio::Fd(device.into()))
            })
        }
        Ok(None) => guest,
        Err(error) => {
            terminal::say(format!("the guest gets no terminal of its own: {error}"));
            guest
        }
    }
}

/// Gives the terminal back, once all that was printed has reached it.
pub(crate) fn release() {
    let Some(Console { originals, arrivals, relay, .. }) = CONSOLE.lock().take() else { return };
    drop(arrivals);
    drop(relay.join());
    for (original, (_, replace, _)) in originals {
        _ = replace(original.as_fd());
    }
    drop(io::stdout().flush());
}

impl Console {
    fn start(terminal: File) -> io::Result<Self> {
        let all: [Stream; 3] = [
            (stdin(), |to| dup2_stdin(to), Guest::stdin),
            (stdout(), |to| dup2_stdout(to), Guest::stdout),
            (stderr(), |to| dup2_stderr(to), Guest::stderr),
        ];
        let is_relayed = all.map(|it| tty::leads_to(it.0, &terminal));
        let relayed = || all.into_iter().zip(is_relayed).filter_map(|(it, is)| is.then_some(it));
        let originals = relayed().map(|stream| Ok((stream.0.try_clone_to_owned()?, stream)));
        let originals = originals.collect::<io::Result<_>>()?;
        let streams = Streams {
            input_is_terminal: is_relayed[0],
            output_is_piped: is_pipe(stdout()) || is_pipe(stderr()),
        };

        let (output, output_end) = tty::output_like(&terminal)?;
        let (input_end, input) = io::pipe()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let relay = {
            let _inside = runtime.enter();
            let writer = Tty::new(OwnedFd::from(input).into())?;
            let input = Input { writer, reader: OwnedFd::from(input_end.try_clone()?).into() };
            Relay::new(terminal.try_clone()?, output, is_relayed[0].then_some(input))?
        };
        let (arrivals, arriving) = mpsc::unbounded_channel();
        // With no writer left, reading the output would fail rather than wait.
        let writer = output_end.try_clone()?;
        let relay = thread::Builder::new().name("console".into()).spawn(move || {
            runtime.block_on(relay.run(arriving));
            drop(writer);
        })?;
        let ends = [input_end.as_fd(), output_end.as_fd(), output_end.as_fd()];
        for (((_, replace, _), end), _) in all.iter().zip(ends).zip(is_relayed).filter(|it| it.1) {
            replace(end)?;
        }
        Ok(Self { terminal, originals, streams, arrivals, relay })
    }

    /// A new terminal that the relay serves, and a copy of it for each stream that is to lead there.
    fn open_seat(&self) -> io::Result<(Terminal, Vec<(Stream, File)>)> {
        /// The relay may be waiting for a terminal that takes no output, and we must not.
        const PATIENCE: Duration = Duration::from_secs(1);

        let (pty, device) = tty::copy_of(&self.terminal)?;
        let copies = self.originals.iter().map(|(_, stream)| Ok((*stream, device.try_clone()?)));
        let copies = copies.collect::<io::Result<_>>()?;
        let (terminal, job) = Terminal::new(device);
        let seat = NewSeat { pty, job, streams: self.streams };
        let (shown, wait) = std::sync::mpsc::sync_channel(0);
        drop(self.arrivals.send(Arrival::Guest(seat, shown)));
        _ = wait.recv_timeout(PATIENCE);
        Ok((terminal, copies))
    }
}

fn is_pipe(stream: BorrowedFd<'_>) -> bool {
    let kind = fstat(stream).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}
