//! Passes output to the terminal and typed lines back, and stops both for a prompt.

use std::fs::File;
use std::future::pending;
use std::io::{self, Read};

use tenure::approval::{Attendant, Prompt};
use tenure_support::terminal::Filter;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use super::tty::{AFTER_WITHDRAWAL, Question, Tty, copy_size};
use crate::signals::Signals;

/// How much output is held back during a prompt. Past it, whoever prints has to wait.
const MAX_HELD_BYTES: usize = 1 << 20;

const CHUNK_BYTES: usize = 4096;

pub(super) struct Relay {
    terminal: Tty,
    output: Tty,
    /// Where typed lines go, until the input ends.
    input: Option<Tty>,
    filter: Filter,
    /// Output that is not yet shown.
    held: Vec<u8>,
    /// Input that is not yet passed on.
    typed: Vec<u8>,
    no_prompt_before: Instant,
    /// A signal has come, so the prompts that are left are about to be withdrawn.
    is_ending: bool,
}

impl Relay {
    pub(super) fn new(terminal: File, output: File, input: Option<File>) -> io::Result<Self> {
        Ok(Self {
            terminal: Tty::new(terminal)?,
            output: Tty::new(output)?,
            input: input.map(Tty::new).transpose()?,
            filter: Filter::default(),
            held: Vec::new(),
            typed: Vec::new(),
            no_prompt_before: Instant::now(),
            is_ending: false,
        })
    }

    pub(super) async fn run(
        mut self,
        mut arrivals: mpsc::UnboundedReceiver<Attendant>,
        mut stop: oneshot::Receiver<()>,
    ) {
        let mut attendant = None;
        let mut resizes = signal(SignalKind::window_change()).ok();
        let (mut printed, mut keys) = ([0; CHUNK_BYTES], [0; CHUNK_BYTES]);
        loop {
            let may_type = self.input.is_some() && self.typed.is_empty();
            let next_prompt = next_prompt(attendant.as_mut(), self.no_prompt_before);
            tokio::select! {
                _ = &mut stop => break,
                Some(arrived) = arrivals.recv() => attendant = Some(arrived),
                prompt = next_prompt, if !self.is_ending => tokio::select! {
                    biased;
                    // Without a terminal, nobody attends here any more.
                    shown = self.prompt(&prompt) => attendant = attendant.filter(|_| shown.is_ok()),
                    _ = &mut stop => break,
                },
                Ok(length @ 1..) = self.output.read(&mut printed) => {
                    self.held.extend(&printed[..length]);
                }
                read = self.terminal.read_in_foreground(&mut keys), if may_type => match read {
                    Ok(length @ 1..) => self.typed.extend(&keys[..length]),
                    _ => self.input = None,
                },
                Some(written) = pass_on(self.input.as_ref(), &self.typed) => match written {
                    Ok(length) => drop(self.typed.drain(..length)),
                    Err(_) => self.input = None,
                },
                Some(()) = async { resizes.as_mut()?.recv().await } => {
                    copy_size(self.terminal.file(), self.output.file());
                }
            }
            self.show_held().await;
        }
        self.catch_up().await;
        drop(self.terminal.write_all(self.filter.finish().as_bytes()).await);
    }

    async fn prompt(&mut self, prompt: &Prompt) -> io::Result<()> {
        self.catch_up().await;
        let text = prompt.to_string();
        let question = Question { text: &text, offers_always: !prompt.rules().is_empty() };
        let answer = tokio::select! {
            biased;
            _ = prompt.closed() => None,
            // The rest of the host may be stuck printing, and must get to see the signal.
            () = signalled() => {
                self.is_ending = true;
                return self.terminal.conclude("interrupted", false).await;
            }
            answer = self.terminal.ask(&question) => Some(answer?),
            () = hold_back(&self.output, &mut self.held) => None,
        };
        let counted = match answer {
            Some(answer) => prompt.answer(answer).await.is_ok(),
            None => false,
        };
        if !counted {
            self.no_prompt_before = Instant::now() + AFTER_WITHDRAWAL;
        }
        let place = if counted { "" } else { " (not by an answer here)" };
        let outcome = format!("{}{place}", prompt.closed().await);
        self.terminal.conclude(&outcome, answer.is_some()).await
    }

    /// Shows what has been printed so far, without waiting for more.
    async fn catch_up(&mut self) {
        drop(self.output.file().take(MAX_HELD_BYTES as u64).read_to_end(&mut self.held));
        self.show_held().await;
    }

    /// If the terminal is gone, output is dropped, so that nobody waits to print.
    async fn show_held(&mut self) {
        let text = self.filter.pass(&std::mem::take(&mut self.held));
        drop(self.terminal.write_all(text.as_bytes()).await);
    }
}

async fn next_prompt(attendant: Option<&mut Attendant>, not_before: Instant) -> Prompt {
    let Some(attendant) = attendant else { return pending().await };
    if Instant::now() < not_before {
        sleep_until(not_before).await;
    }
    attendant.next().await
}

async fn pass_on(input: Option<&Tty>, typed: &[u8]) -> Option<io::Result<usize>> {
    Some(input.filter(|_| !typed.is_empty())?.write(typed).await)
}

/// Never ends.
async fn hold_back(output: &Tty, held: &mut Vec<u8>) {
    let mut chunk = [0; CHUNK_BYTES];
    while held.len() < MAX_HELD_BYTES
        && let Ok(length @ 1..) = output.read(&mut chunk).await
    {
        held.extend(&chunk[..length]);
    }
    pending().await
}

async fn signalled() {
    match Signals::catch() {
        Ok(mut signals) => _ = signals.next().await,
        Err(_) => pending().await,
    }
}
