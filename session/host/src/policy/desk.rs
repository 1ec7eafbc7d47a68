//! What waits for the engine, and what it has been asked.
//!
//! 1. A check is in the queue, or in flight, or answered; it is answered at most once.
//! 2. Only [`Desk::answer`] can pass on an allow, and only to a check that is in flight.
//! 3. No id is used twice, and a failure denies all that is in flight. So no line of one process
//!    answers a check that was sent to another.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::time::Duration;

use humantime::format_duration;
use tenure_kernel::Ruling;
use tenure_support::restart::{Backoff, Standing};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::wire::{self, Body, HANDSHAKE_ID, denial};
use super::{Settings, Status};

const MAX_OBSERVATIONS: usize = 1024;
const MAX_STDERR_BYTES: usize = 8 << 10;
const SHUT_DOWN: &str = "has been shut down";

/// Why a process is given up. The cause goes on from the words "the policy engine".
pub(super) struct Failure {
    pub(super) cause: String,
    pub(super) is_fatal: bool,
}

impl Failure {
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_fatal: false }
    }

    pub(super) fn fatal(cause: String) -> Self {
        Self { cause, is_fatal: true }
    }
}

struct Check {
    id: u64,
    deadline: Instant,
    caller: oneshot::Sender<Ruling>,
}

pub(super) struct Desk {
    settings: Settings,
    ladder: Backoff,
    last_id: u64,
    /// Each with its line.
    queue: VecDeque<(Check, String)>,
    /// A check whose caller has gone stays here, since the engine still owes its answer.
    in_flight: BTreeMap<u64, Check>,
    observations: VecDeque<String>,
    process: Option<u32>,
    last_failure: Option<String>,
    stderr: Vec<u8>,
    is_closed: bool,
    pub(super) is_supervised: bool,
}

impl Desk {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            ladder: Backoff::new(settings.restart.clone()),
            last_id: HANDSHAKE_ID,
            queue: VecDeque::new(),
            in_flight: BTreeMap::new(),
            observations: VecDeque::new(),
            process: None,
            last_failure: None,
            stderr: Vec::new(),
            is_closed: false,
            is_supervised: false,
        }
    }

    pub(super) fn standing(&self) -> Standing {
        self.ladder.standing(now())
    }

    pub(super) fn status(&mut self) -> Status {
        Status {
            process: self.process,
            standing: self.standing(),
            queued: self.queued(),
            last_failure: self.last_failure.clone(),
            stderr: String::from_utf8_lossy(&self.stderr).into_owned(),
        }
    }

    /// How many checks are still waited for.
    pub(super) fn queued(&mut self) -> usize {
        self.queue.retain(|(check, _)| !check.caller.is_closed());
        self.queue.len()
    }

    pub(super) fn enqueue(
        &mut self,
        params: String,
        deadline: Instant,
    ) -> Result<(u64, oneshot::Receiver<Ruling>), Ruling> {
        let Settings { max_frame_bytes, max_in_flight, max_queued, .. } = self.settings;
        if self.is_closed {
            return Err(denial(SHUT_DOWN));
        }
        if let Standing::Unhealthy(wait) = self.standing() {
            let wait = format_duration(Duration::from_secs(wait.as_secs().saturating_add(1)));
            return Err(denial(&format!("is unhealthy for another {wait}{}", self.history())));
        }
        // A burst that the engine has room for only passes through the queue.
        let room = self.process.map_or(0, |_| max_in_flight - self.in_flight.len());
        if self.queued() >= max_queued.saturating_add(room) {
            return Err(denial(&format!("has a full queue of {max_queued} checks; try again")));
        }
        self.last_id += 1;
        let (id, line) = (self.last_id, wire::request(self.last_id, "policy/check", &params));
        if line.len() - 1 > max_frame_bytes {
            return Err(denial(&format!("takes no check of over {max_frame_bytes} bytes")));
        }
        let (caller, answer) = oneshot::channel();
        self.queue.push_back((Check { id, deadline, caller }, line));
        Ok((id, answer))
    }

    /// The ruling for a check whose deadline has passed.
    pub(super) fn give_up(&self, id: u64) -> Ruling {
        let late = self.overdue().cause;
        if self.in_flight.contains_key(&id) || self.process.is_some() {
            return denial(&late);
        }
        denial(&format!("{late}, and is not running{}", self.history()))
    }

    pub(super) fn overdue(&self) -> Failure {
        let timeout = format_duration(self.settings.timeout);
        Failure::new(format!("timed out: it gave no answer within {timeout}"))
    }

    fn history(&self) -> String {
        self.last_failure.as_ref().map(|cause| format!("; it {cause}")).unwrap_or_default()
    }

    pub(super) fn observe(&mut self, line: String) {
        if self.observations.len() < MAX_OBSERVATIONS && line.len() <= self.settings.max_frame_bytes
        {
            self.observations.push_back(line);
        }
    }

    /// Moves what can be sent now to `output`. Outcomes go first, so that a check is judged on all
    /// that ended before it; they are held back while the engine is not reading.
    pub(super) fn send(&mut self, output: &mut VecDeque<u8>) {
        if output.is_empty() {
            self.observations.drain(..).for_each(|line| output.extend(line.as_bytes()));
        }
        while self.in_flight.len() < self.settings.max_in_flight
            && let Some((check, line)) = self.queue.pop_front()
        {
            if !check.caller.is_closed() && check.deadline > Instant::now() {
                output.extend(line.as_bytes());
                self.in_flight.insert(check.id, check);
            }
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.in_flight.values().map(|check| check.deadline).min()
    }

    /// Passes on the engine's reply, unless its id is late or unknown.
    pub(super) fn answer(&mut self, id: u64, body: &Body<'_>) -> Result<(), Failure> {
        let Some(check) = self.in_flight.remove(&id) else { return Ok(()) };
        let ruling = body.ruling();
        let is_too_many = ruling.is_none() && self.ladder.fault(now());
        let malformed =
            || denial("gave a malformed result; its verdict must be allow, ask or deny");
        drop(check.caller.send(ruling.unwrap_or_else(malformed)));
        if is_too_many { Err(Failure::new("gave too many malformed results")) } else { Ok(()) }
    }

    pub(super) fn started(&mut self, process: u32) {
        self.process = Some(process);
        self.ladder.started(now());
    }

    /// Denies what the process had. What is queued waits for the next one, unless this one never
    /// came up or there will be no next one soon.
    pub(super) fn fail(&mut self, Failure { cause, is_fatal }: Failure) {
        if is_fatal {
            self.ladder.fatal(now());
        } else {
            self.ladder.failed(now());
        }
        let was_up = self.process.take().is_some();
        self.deny_in_flight(&cause);
        if !was_up || matches!(self.standing(), Standing::Unhealthy(_)) {
            self.deny_queued(&cause);
        }
        self.last_failure = Some(cause);
    }

    pub(super) fn close(&mut self) {
        (self.is_closed, self.process) = (true, None);
        self.deny_in_flight(SHUT_DOWN);
        self.deny_queued(SHUT_DOWN);
    }

    pub(super) fn note_stderr(&mut self, bytes: &[u8]) {
        self.stderr.extend_from_slice(bytes);
        self.stderr.drain(..self.stderr.len().saturating_sub(MAX_STDERR_BYTES));
    }

    fn deny_in_flight(&mut self, cause: &str) {
        for check in mem::take(&mut self.in_flight).into_values() {
            drop(check.caller.send(denial(cause)));
        }
    }

    fn deny_queued(&mut self, cause: &str) {
        for (check, _) in self.queue.drain(..) {
            drop(check.caller.send(denial(cause)));
        }
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}
