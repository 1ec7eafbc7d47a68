//! One process of the engine: its handshake, its checks, and its end.

use std::collections::VecDeque;
use std::time::Duration;

use humantime::format_duration;
use tenure_process::Child;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep_until, timeout};

use super::desk::Failure;
use super::wire::{self, HANDSHAKE_ID, Message};
use super::{Settings, Shared};

/// How long the engine gets to take its last input and exit, or to report an exit.
const COURTESY: Duration = Duration::from_millis(500);
/// How long to wait for a process that has been signalled.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Run<'a> {
    shared: &'a Shared,
    child: Child,
    stdin: pipe::Sender,
    stdout: BufReader<pipe::Receiver>,
    stderr: pipe::Receiver,
    /// Written as the engine takes it, so that one which does not read blocks nothing.
    output: VecDeque<u8>,
    is_greeted: bool,
}

impl<'a> Run<'a> {
    pub(super) fn new(shared: &'a Shared, mut child: Child) -> Result<Self, Failure> {
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or_else(|| Failure::new("has no pipes"))?;
        let (stdout, output) = (BufReader::new(stdout), wire::initialize().into_bytes().into());
        Ok(Self { shared, child, stdin, stdout, stderr, output, is_greeted: false })
    }

    /// Serves checks until the process fails.
    pub(super) async fn serve(&mut self, handshake_deadline: Instant) -> Failure {
        let Shared { settings, news, .. } = self.shared;
        let (mut line, mut noise) = (Vec::new(), vec![0; 8 << 10]);
        let (mut is_reading, mut has_stderr) = (true, true);
        loop {
            let deadline = if self.is_greeted {
                let mut desk = self.shared.desk();
                if desk.next_deadline().is_some_and(|deadline| deadline <= Instant::now()) {
                    return desk.overdue();
                }
                desk.send(&mut self.output);
                desk.next_deadline()
            } else {
                Some(handshake_deadline)
            };
            let room = (settings.max_frame_bytes - line.len()).saturating_add(1);
            let mut input = (&mut self.stdout).take(room as u64);
            let unsent = self.output.as_slices().0;
            tokio::select! {
                read = input.read_until(b'\n', &mut line) => {
                    let heard = match read {
                        Ok(_) if line.ends_with(b"\n") => self.hear(&line),
                        Ok(_) if line.len() > settings.max_frame_bytes => Err(oversize(settings)),
                        // A line without its end may be half of what was meant.
                        _ => Err(self.why_it_left().await),
                    };
                    match heard {
                        Ok(()) => line.clear(),
                        Err(failure) => return failure,
                    }
                }
                written = self.stdin.write(unsent), if is_reading && !unsent.is_empty() => {
                    // If it has closed its input, its exit or a deadline will say so.
                    is_reading = written.is_ok();
                    self.output.drain(..written.unwrap_or(0));
                }
                read = self.stderr.read(&mut noise), if has_stderr => {
                    let count = read.unwrap_or(0);
                    has_stderr = count > 0;
                    self.shared.desk().note_stderr(&noise[..count]);
                }
                () = news.notified() => {}
                () = sleep_until(deadline.unwrap_or(handshake_deadline)), if deadline.is_some() => {
                    if !self.is_greeted {
                        return slow_handshake(settings);
                    }
                }
            }
            if self.output.len() > self.max_unsent() {
                return Failure::new("answers checks that it has not read");
            }
            // A flood of buffered lines must not keep the thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// More than the checks in flight and one batch of outcomes can come to.
    fn max_unsent(&self) -> usize {
        let Settings { max_frame_bytes, max_in_flight, .. } = self.shared.settings;
        max_frame_bytes.saturating_mul(max_in_flight).saturating_add(32 << 20)
    }

    fn hear(&mut self, line: &[u8]) -> Result<(), Failure> {
        let violation = |what| Failure::new(format!("broke the protocol with {what}"));
        match wire::parse(line).map_err(violation)? {
            Message::Reply { id: HANDSHAKE_ID, body } if !self.is_greeted => {
                body.handshake_problem().map_or(Ok(()), |problem| Err(Failure::new(problem)))?;
                self.is_greeted = true;
                self.shared.desk().started(self.child.id());
            }
            Message::Reply { id, body } => self.shared.desk().answer(id, &body)?,
            Message::Fatal(words) => {
                return Err(Failure::fatal(format!("reported a fatal error: {words}")));
            }
            Message::Event(event) => {
                tracing::info!("the policy engine reports {:?}", event.to_string());
                drop(self.shared.events.send(event));
            }
            Message::Ignored => {}
        }
        Ok(())
    }

    async fn why_it_left(&self) -> Failure {
        match timeout(COURTESY, self.child.tree().leader_exit()).await {
            Ok(Ok(status)) => Failure::new(format!("exited ({status})")),
            Ok(Err(_)) | Err(_) => Failure::new("closed its output"),
        }
    }

    /// Ends a process that has failed, and keeps what it last said.
    pub(super) async fn kill(mut self) {
        self.child.tree().kill();
        let last_words = async {
            let mut noise = vec![0; 8 << 10];
            while let Ok(count @ 1..) = self.stderr.read(&mut noise).await {
                self.shared.desk().note_stderr(&noise[..count]);
            }
            self.child.tree().gone().await;
        };
        drop(timeout(PATIENCE, last_words).await);
    }

    /// Sends the last outcomes and closes the input. Then come TERM and KILL.
    pub(super) async fn finish(self) {
        let Self { shared, child, mut stdin, mut output, is_greeted, .. } = self;
        let mut outcomes = VecDeque::new();
        shared.desk().send(&mut outcomes);
        output.append(&mut outcomes);
        let leave = async {
            drop(stdin.write_all(output.make_contiguous()).await);
            drop(stdin);
            child.tree().gone().await;
        };
        if is_greeted {
            drop(timeout(COURTESY, leave).await);
        }
        child.tree().terminate();
        drop(timeout(PATIENCE, child.tree().gone()).await);
    }
}

pub(super) fn slow_handshake(settings: &Settings) -> Failure {
    let timeout = format_duration(settings.start_timeout);
    Failure::new(format!("timed out: it did not answer the handshake within {timeout}"))
}

fn oversize(settings: &Settings) -> Failure {
    let limit = settings.max_frame_bytes;
    Failure::new(format!("broke the protocol with a line of over {limit} bytes"))
}
