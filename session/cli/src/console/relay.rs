//! Passes output to the terminal and what is typed back, and stops both for a prompt.

use std::fs::File;
use std::future::pending;
use std::io;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use rustix::process::{Signal, kill_current_process_group};
use tenure::approval::{Answer, Attendant, Prompt};
use tenure_process::suspend_host;
use tenure_support::terminal::Filter;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::dialog::{AFTER_WITHDRAWAL, Dialog, Question, Unanswered};
use super::seat::{Event, NewSeat, Seat};
use super::tty::{self, Tty};
use super::{CHUNK_BYTES, MAX_HELD_BYTES};
use crate::signals::Signals;

/// How long after the last key to a guest a prompt may appear, so that it cuts no sentence short.
const AFTER_TYPING: Duration = Duration::from_secs(1);

/// How often to look for what nothing tells us of: `fg` on a running job, and a change of modes.
const POLL: Duration = Duration::from_millis(100);

pub(super) enum Arrival {
    Attendant(Attendant),
    /// The sender is dropped once all that the host printed before has been shown.
    Guest(NewSeat, SyncSender<()>),
}

/// The far ends of the pipe that stands for the host's input.
pub(super) struct Input {
    pub(super) writer: Tty,
    pub(super) reader: File,
}

pub(super) struct Relay {
    terminal: Tty,
    /// What the host prints, and guests that have no terminal of their own.
    output: Tty,
    /// Where typed lines go, until the input ends or a guest takes it.
    input: Option<Input>,
    seat: Option<Seat>,
    filter: Filter,
    /// Output that is not yet shown.
    held: Vec<u8>,
    /// Input that is not yet passed on.
    typed: Vec<u8>,
    resizes: unix::Signal,
    suspensions: unix::Signal,
    continuations: unix::Signal,
    no_prompt_before: Instant,
    /// A signal has come, so the prompts that are left are about to be withdrawn.
    is_ending: bool,
    /// The terminal has hung up.
    is_lost: bool,
}

/// What took a prompt off the terminal.
enum Ending {
    Answered(Answer),
    Closed,
    Signalled,
    Key(Signal),
    /// It is to be shown anew.
    Disturbed,
}

impl Relay {
    pub(super) fn new(terminal: File, output: File, input: Option<Input>) -> io::Result<Self> {
        Ok(Self {
            terminal: Tty::new(terminal)?,
            output: Tty::new(output)?,
            input,
            seat: None,
            filter: Filter::default(),
            held: Vec::new(),
            typed: Vec::new(),
            resizes: unix::signal(SignalKind::window_change())?,
            suspensions: unix::signal(SignalKind::from_raw(Signal::TSTP.as_raw()))?,
            continuations: unix::signal(SignalKind::from_raw(Signal::CONT.as_raw()))?,
            no_prompt_before: Instant::now(),
            is_ending: false,
            is_lost: false,
        })
    }

    /// Runs until `arrivals` is closed.
    pub(super) async fn run(mut self, mut arrivals: mpsc::UnboundedReceiver<Arrival>) {
        let (mut attendant, mut early) = (None, None);
        // Not caught before there is a guest, so that Ctrl-C still ends a host that is starting.
        let mut interrupts: Option<unix::Signal> = None;
        let (mut printed, mut keys) = ([0; CHUNK_BYTES], [0; CHUNK_BYTES]);
        loop {
            let is_foreground = tty::is_foreground(self.terminal.file());
            let is_busy = self.is_ending || early.is_some() || arrivals.is_closed();
            let may_prompt = is_foreground && !is_busy;
            let typing = self.seat.as_ref().and_then(Seat::last_key).map(|at| at + AFTER_TYPING);
            let not_before = self.no_prompt_before.max(typing.unwrap_or(self.no_prompt_before));
            let (is_raw, may_type) = match &self.seat {
                Some(seat) => (Some(seat.is_raw()), seat.wants_input(&self.terminal)),
                None => (None, self.input.is_some() && self.typed.is_empty()),
            };
            let is_ours = || {
                tty::is_foreground(self.terminal.file())
                    && (is_raw != Some(false) || tty::is_plain(self.terminal.file()))
            };
            tokio::select! {
                arrival = async { if early.is_some() { early.take() } else { arrivals.recv().await } } => {
                    match arrival {
                        Some(Arrival::Attendant(arrived)) => attendant = Some(arrived),
                        Some(Arrival::Guest(seat, _shown)) => {
                            interrupts = unix::signal(SignalKind::interrupt()).ok();
                            self.seat_guest(seat).await;
                        }
                        None => break,
                    }
                }
                prompt = next_prompt(attendant.as_mut(), not_before), if may_prompt => {
                    let arrival = async { early = arrivals.recv().await };
                    self.is_lost = self.prompt(&prompt, arrival).await.is_err();
                }
                Ok(length @ 1..) = self.output.read(&mut printed) => {
                    self.held.extend(&printed[..length]);
                }
                read = self.terminal.read_if(is_ours, &mut keys), if may_type && !self.is_lost => {
                    self.take_input(read.map(|length| &keys[..length]));
                }
                Some(written) = pass_on(self.input.as_ref(), &self.typed) => match written {
                    Ok(length) => drop(self.typed.drain(..length)),
                    Err(_) => self.input = None,
                },
                Some(event) = async { Some(self.seat.as_mut()?.next().await) } => match event {
                    Event::Other => {}
                    Event::Stopped => self.suspend().await,
                    Event::Ended => self.unseat().await,
                },
                _ = self.resizes.recv() => self.resize(),
                _ = self.continuations.recv() => self.resize(),
                _ = self.suspensions.recv() => self.press(Signal::TSTP),
                Some(()) = async { interrupts.as_mut()?.recv().await } => {
                    if is_foreground && is_raw == Some(false) {
                        self.press(Signal::INT);
                    }
                }
                () = sleep(POLL), if !is_foreground || is_raw == Some(false) => {}
            }
            // Without a terminal, nobody attends here any more.
            attendant = attendant.filter(|_| !self.is_lost);
            self.show_held().await;
        }
        self.unseat().await;
        self.catch_up().await;
        drop(self.terminal.write_text(&self.filter.finish()).await);
    }

    fn take_input(&mut self, read: io::Result<&[u8]>) {
        match (&mut self.seat, read) {
            (Some(seat), Ok(bytes)) if !bytes.is_empty() || self.terminal.is_open() => {
                seat.type_in(bytes);
            }
            (Some(_), _) => self.is_lost = true,
            (None, Ok(bytes @ [_, ..])) => self.typed.extend(bytes),
            (None, _) => self.input = None,
        }
    }

    async fn seat_guest(&mut self, seat: NewSeat) {
        self.unseat().await;
        self.catch_up().await;
        // The lines that were typed ahead are the guest's, and those after its end are the shell's.
        let mut typed = Vec::new();
        if let Some(Input { writer, mut reader }) = self.input.take() {
            let length = rustix::io::ioctl_fionread(&reader).unwrap_or(0);
            drop((io::copy(&mut io::Read::take(&mut reader, length), &mut typed), writer));
        }
        typed.append(&mut self.typed);
        self.seat = Seat::new(seat, &self.terminal, typed).ok();
    }

    async fn unseat(&mut self) {
        if let Some(seat) = self.seat.take() {
            seat.finish(&self.terminal).await;
        }
    }

    async fn suspend(&mut self) {
        if let Some(seat) = &mut self.seat {
            seat.suspend(&self.terminal).await;
        }
    }

    /// Ctrl-C and Ctrl-Z are for the guest if it has a terminal, and otherwise for our own job.
    fn press(&mut self, signal: Signal) {
        match &mut self.seat {
            Some(seat) => seat.press(signal),
            None if signal == Signal::TSTP => suspend_host(),
            None => _ = kill_current_process_group(signal),
        }
    }

    fn resize(&mut self) {
        tty::copy_size(self.terminal.file(), self.output.file());
        self.seat.iter_mut().for_each(|seat| seat.resize(&self.terminal));
    }

    /// Shows `prompt` until it is settled, or until something else needs the terminal, such as an
    /// `arrival`. It is then still on offer.
    async fn prompt(&mut self, prompt: &Prompt, arrival: impl Future) -> io::Result<()> {
        self.catch_up().await;
        let takes_screen = match &mut self.seat {
            Some(seat) => seat.make_way(&self.terminal).await,
            None => false,
        };
        let text = prompt.to_string();
        let question = Question { text: &text, offers_always: !prompt.rules().is_empty() };
        let mut dialog = Dialog::open(&self.terminal, takes_screen).await?;
        let ending = tokio::select! {
            biased;
            _ = prompt.closed() => Ending::Closed,
            // The rest of the host may be stuck printing, and must get to see the signal.
            () = signalled() => Ending::Signalled,
            _ = arrival => Ending::Disturbed,
            _ = self.resizes.recv(), if takes_screen => Ending::Disturbed,
            _ = self.suspensions.recv() => Ending::Key(Signal::TSTP),
            answer = dialog.ask(&question) => match answer {
                Ok(answer) => Ending::Answered(answer),
                Err(Unanswered::Key(signal)) => Ending::Key(signal),
                Err(Unanswered::Lost(error)) => return Err(error),
            },
            never = self.output.hold_back(&mut self.held) => match never {},
            Some(never) = async { Some(self.seat.as_mut()?.hold_back().await) } => match never {},
        };
        let is_interrupt = matches!(ending, Ending::Key(Signal::INT));
        self.is_ending = matches!(ending, Ending::Signalled) || is_interrupt && self.seat.is_none();
        let answer = match ending {
            Ending::Answered(answer) => Some(answer),
            // The guest may live on, and the same prompt must not come straight back.
            _ => (is_interrupt && !self.is_ending).then_some(Answer::No),
        };
        let outcome = match (answer, &ending) {
            (Some(answer), _) if let Ok(closed) = prompt.answer(answer).await => closed.to_string(),
            (Some(_), _) | (_, Ending::Closed) => {
                self.no_prompt_before = Instant::now() + AFTER_WITHDRAWAL;
                format!("{} (not by an answer here)", prompt.closed().await)
            }
            _ => "interrupted".to_owned(),
        };
        let replies = dialog.close(&outcome).await?;
        self.seat.iter_mut().for_each(|seat| seat.reply(&replies));
        match ending {
            Ending::Key(signal) => self.press(signal),
            Ending::Disturbed => self.resize(),
            _ => {}
        }
        Ok(())
    }

    /// Shows what has been printed so far, without waiting for more.
    async fn catch_up(&mut self) {
        self.output.read_ready(&mut self.held);
        self.seat.iter_mut().for_each(|seat| _ = seat.catch_up());
        self.show_held().await;
    }

    /// If the terminal is gone, output is dropped, so that nobody waits to print.
    async fn show_held(&mut self) {
        // What the host says after a guest's end belongs on the terminal as it was before.
        if !self.held.is_empty() && self.seat.as_mut().is_some_and(|seat| !seat.catch_up()) {
            self.unseat().await;
        }
        if let Some(seat) = &mut self.seat {
            seat.update(&self.terminal).await;
            // On the alternate screen it would spoil the guest's drawing, and then be lost.
            if seat.hides_main_screen() && self.held.len() < MAX_HELD_BYTES {
                return;
            }
        }
        let text = self.filter.pass(&std::mem::take(&mut self.held));
        drop(self.terminal.write_text(&text).await);
    }
}

async fn next_prompt(attendant: Option<&mut Attendant>, not_before: Instant) -> Prompt {
    let Some(attendant) = attendant else { return pending().await };
    if Instant::now() < not_before {
        sleep_until(not_before).await;
    }
    attendant.next().await
}

async fn pass_on(input: Option<&Input>, typed: &[u8]) -> Option<io::Result<usize>> {
    Some(input.filter(|_| !typed.is_empty())?.writer.write(typed).await)
}

async fn signalled() {
    match Signals::catch() {
        Ok(mut signals) => _ = signals.next().await,
        Err(_) => pending().await,
    }
}
