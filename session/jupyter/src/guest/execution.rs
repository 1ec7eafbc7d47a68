//! One cell that the guest has been sent, as a state machine with no I/O.
//!
//! A cell has ended once its reply (on the shell channel) and its idle status (on IOPub) have both
//! come, in either order. An interrupt that lands in ipykernel's own code can cost it either one.
//! The shell serves requests in order, so a later probe's reply or idle status stands in for it.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::cell::CellSender;
use crate::wire::{Message, Outbox};
use crate::{Bundle, Exception, Finished, Output, RunningCell};

pub(super) struct Execution {
    pub(super) sender: CellSender,
    /// The id of its `execute_request`.
    pub(super) id: String,
    /// Until the guest has begun the cell, it ignores interrupts.
    has_begun: bool,
    is_idle: bool,
    /// What it raised, once the reply has come.
    reply: Option<Option<Exception>>,
    pub(super) is_interrupted: bool,
    owes_interrupt: bool,
    /// The ids of the probes that may still be answered.
    probes: Vec<String>,
    /// The id of the `interrupt_request` that has not been answered.
    interrupt: Option<String>,
}

/// The oldest probes are forgotten, since any one of them will do.
const MAX_PROBES: usize = 64;

impl Execution {
    /// Sends the cell, unless it was withdrawn.
    pub(super) fn send(
        mut sender: CellSender,
        running: &RunningCell,
        shell: &mut Outbox,
    ) -> Option<Self> {
        let request = json!({
            "code": &*sender.claim(running)?,
            "silent": false,
            "store_history": true,
            "user_expressions": {},
            "allow_stdin": false,
            "stop_on_error": false,
        });
        Some(Self {
            sender,
            id: shell.request("execute_request", &request.to_string()),
            has_begun: false,
            is_idle: false,
            reply: None,
            is_interrupted: false,
            owes_interrupt: false,
            probes: Vec::new(),
            interrupt: None,
        })
    }

    pub(super) fn interrupt(&mut self, control: &mut Outbox) {
        (self.is_interrupted, self.owes_interrupt) = (true, true);
        self.send_owed_interrupt(control);
    }

    /// It goes by message rather than by signal, so that it arrives before the replies to the
    /// requests that it revokes, and the next cell can wait until it has landed.
    fn send_owed_interrupt(&mut self, control: &mut Outbox) {
        if self.owes_interrupt && self.has_begun && self.interrupt.is_none() && !self.is_over() {
            self.owes_interrupt = false;
            self.interrupt = Some(control.request("interrupt_request", "{}"));
        }
    }

    pub(super) fn on_iopub(&mut self, message: &Message, control: &mut Outbox) {
        if let Some(output) = Output::parse(message) {
            self.sender.push(output, message.size);
        } else if message.kind == "execute_input" && message.parent == self.id {
            self.has_begun = true;
            self.send_owed_interrupt(control);
        } else if message.parent == self.id || self.probes.contains(&message.parent) {
            self.is_idle |= message.is_idle();
        }
    }

    pub(super) fn on_shell_reply(&mut self, reply: &Message) {
        #[derive(Deserialize)]
        struct Reply {
            status: String,
            payload: Option<Vec<Payload>>,
        }
        /// Help, as from `len?`, comes in the reply.
        #[derive(Deserialize)]
        struct Payload {
            data: Option<Map<String, Value>>,
        }

        if reply.parent == self.id {
            let Reply { status, payload } =
                reply.parse().unwrap_or(Reply { status: "too large".into(), payload: None });
            for page in payload.into_iter().flatten().filter_map(|payload| payload.data) {
                self.sender.push(Output::Display(Bundle(page)), reply.size);
            }
            let unknown = || Exception::presumed("Exception", &format!("the reply was {status}"));
            self.reply =
                Some((status != "ok").then(|| Exception::parse(reply).unwrap_or_else(unknown)));
        } else if self.probes.contains(&reply.parent) {
            let name = if self.is_interrupted { "KeyboardInterrupt" } else { "Exception" };
            self.reply.get_or_insert(Some(Exception::presumed(name, "IPython gave no reply")));
        }
    }

    /// Says whether the guest failed to signal itself, as the sandbox makes it before Linux 6.12.
    pub(super) fn on_control_reply(
        &mut self,
        reply: &Message,
        shell: &mut Outbox,
        control: &mut Outbox,
    ) -> bool {
        if self.interrupt.take_if(|id| *id == reply.parent).is_none() {
            return false;
        }
        // The signal alone does not wake a cell that is parked in `await`.
        self.probe(shell);
        self.send_owed_interrupt(control);
        !self.is_over() && reply.parse().is_some_and(|reply: Value| reply["status"] != "ok")
    }

    /// Whether only one of its reply and its idle status has come.
    pub(super) fn is_half_over(&self) -> bool {
        self.is_idle != self.reply.is_some()
    }

    /// Whether the guest has yet to take up an interrupt.
    pub(super) fn has_pending_interrupt(&self) -> bool {
        self.owes_interrupt || self.interrupt.is_some()
    }

    /// Whether the guest may be stuck, and need a probe.
    pub(super) fn is_overdue(&self) -> bool {
        self.is_half_over() || self.has_pending_interrupt()
    }

    pub(super) fn probe(&mut self, shell: &mut Outbox) {
        if self.probes.len() == MAX_PROBES {
            self.probes.remove(0);
        }
        if shell.unsent() == 0 {
            self.probes.push(shell.request("kernel_info_request", "{}"));
        }
    }

    fn is_over(&self) -> bool {
        self.is_idle && self.reply.is_some()
    }

    /// Whether it is over, and no interrupt is on its way that could hit the next cell.
    pub(super) fn is_settled(&self) -> bool {
        self.is_over() && self.interrupt.is_none()
    }

    pub(super) fn finish(self) {
        let (exception, interrupted) = (self.reply.flatten(), self.is_interrupted);
        self.sender.end(Ok(Finished { outputs: Vec::new(), exception, interrupted }));
    }
}
