//! The loop that serves a running guest. IOPub is read whether or not a cell runs.

use std::time::Duration;

use futures_util::future::OptionFuture;
use tenure::{Reason, Scope};
use tenure_process::Signal;
use tokio::sync::mpsc;
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

use super::execution::Execution;
use super::launch::{Links, Process};
use super::{Done, Task};
use crate::cell::CellSender;
use crate::comms::Comms;
use crate::output::Backlog;
use crate::wire::Message;
use crate::{IPythonError, IPythonLimits, Output, RunningCell};

const PROBE_PERIOD: Duration = Duration::from_millis(500);

pub(super) struct Server {
    links: Links,
    comms: Comms,
    requests: Scope,
    cell: Option<Execution>,
    /// What background work has shown since the last cell. The next cell gets it.
    between_cells: Backlog,
    probe_time: Interval,
}

impl Server {
    pub(super) fn new(links: Links, comms: Comms, requests: Scope, limits: &IPythonLimits) -> Self {
        let mut probe_time = interval(PROBE_PERIOD);
        probe_time.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Half, so that a noisy thread leaves the next cell room for its own output.
        let between_cells = Backlog::new(limits.max_output_bytes / 2);
        Self { links, comms, requests, cell: None, between_cells, probe_time }
    }

    /// Serves the guest until it ends or must end, and waits until it is gone.
    pub(super) async fn serve(mut self, mut process: Process, task: &mut Task) -> Done {
        let (controls, revoked) = (task.controls.clone(), self.requests.cancellation_token());
        tokio::select! {
            biased;
            () = revoked.cancelled() => {}
            () = process.exited() => {}
            () = self.pump(&mut task.queue, &controls.running, &process) => {}
        }

        let was_stopped = controls.reason().is_some();
        controls.stop(Reason::Closed);
        if was_stopped {
            task.end(controls.stop_error());
            self.ask_to_exit(controls.stop_error());
        }
        let final_output = async {
            self.pump(&mut mpsc::channel(1).1, &controls.running, &process).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = controls.killed.cancelled() => {}
            _ = timeout(process.exit_timeout(), process.exited()) => {}
            () = final_output => {}
        }

        let (exit_timeout, exit) = (process.exit_timeout(), process.kill().await);
        drop(timeout(exit_timeout, self.read_to_the_end()).await);
        let why = match exit.status {
            Ok(status) => IPythonError::Exited { status, stderr: exit.stderr },
            Err(error) => error.into(),
        };
        task.end(why.clone());
        match self.cell {
            Some(cell) if cell.is_settled() => cell.finish(),
            Some(cell) => cell.sender.end(Err(why)),
            None => {}
        }
        exit.closed
    }

    fn ask_to_exit(&mut self, why: IPythonError) {
        if let Some(cell) = self.cell.take() {
            self.links.control.request("interrupt_request", "{}");
            cell.sender.end(Err(why));
        }
        self.links.control.request("shutdown_request", r#"{"restart":false}"#);
    }

    /// Runs until a connection ends. Cancel safe.
    async fn pump(
        &mut self,
        queue: &mut mpsc::Receiver<CellSender>,
        running: &RunningCell,
        process: &Process,
    ) {
        while self.step(queue, running, process).await.is_some() {
            if let Some(cell) = self.cell.take_if(|cell| cell.is_settled()) {
                cell.finish();
            }
        }
    }

    async fn step(
        &mut self,
        queue: &mut mpsc::Receiver<CellSender>,
        running: &RunningCell,
        process: &Process,
    ) -> Option<()> {
        let Links { iopub, shell_replies, control_replies, shell, control, .. } = &mut self.links;
        let (has_room, unsent) = (self.comms.has_room(control), control.unsent());
        let takes_cell = self.cell.is_none() && self.requests.revoked().is_none();
        let is_overdue = self.cell.as_ref().is_some_and(Execution::is_overdue);
        let interrupted =
            OptionFuture::from(self.cell.as_ref().map(|cell| cell.sender.interrupted()));
        tokio::select! {
            message = iopub.next(), if has_room => self.on_iopub(&message?),
            written = control.write() => written.ok()?,
            written = shell.write() => written.ok()?,
            () = self.comms.ready(unsent) => self.comms.deliver(control),
            reply = shell_replies.next() => {
                let reply = reply?;
                self.cell.iter_mut().for_each(|cell| cell.on_shell_reply(&reply));
            }
            reply = control_replies.next() => {
                let reply = reply?;
                if self.cell.as_mut().is_some_and(|cell| cell.on_control_reply(&reply, shell, control)) {
                    process.tree().signal(Signal::Interrupt);
                }
            }
            Some(()) = interrupted => {
                if let Some(cell) = &mut self.cell {
                    self.comms.revoke_those_of(&cell.id);
                    cell.interrupt(control);
                }
            }
            _ = self.probe_time.tick(), if is_overdue => {
                if self.cell.as_ref().is_some_and(Execution::has_pending_interrupt) {
                    process.yield_main_thread();
                }
                if let Some(cell) = self.cell.as_mut().filter(|cell| cell.is_half_over()) {
                    cell.probe(shell);
                }
            }
            Some(sender) = queue.recv(), if takes_cell => match self.requests.revoked() {
                Some(reason) => sender.refuse(IPythonError::Revoked(reason)),
                None => {
                    self.cell = Execution::send(sender, running, shell);
                    self.cell.iter().for_each(|cell| cell.sender.append(&mut self.between_cells));
                }
            },
        }
        if !is_overdue && self.cell.as_ref().is_some_and(Execution::is_overdue) {
            self.probe_time.reset();
        }
        Some(())
    }

    fn on_iopub(&mut self, message: &Message) {
        let control = &mut self.links.control;
        match (&*message.kind, &mut self.cell) {
            ("comm_open", cell) => {
                let maker = cell.as_ref().filter(|cell| cell.id == message.parent);
                self.comms.open(message, maker.is_some_and(|cell| cell.is_interrupted), control);
            }
            ("comm_close", _) => self.comms.close(message),
            ("comm_msg", _) => self.comms.message(message),
            (_, Some(cell)) => cell.on_iopub(message, control),
            (_, None) => {
                if let Some(output) = Output::parse(message) {
                    self.between_cells.push(output, message.size);
                }
            }
        }
    }

    /// A guest's last output may still be in its sockets when it has died.
    async fn read_to_the_end(&mut self) {
        let Some(cell) = &mut self.cell else { return };
        while let Some(message) = self.links.iopub.next().await {
            cell.on_iopub(&message, &mut self.links.control);
        }
        while let Some(reply) = self.links.shell_replies.next().await {
            cell.on_shell_reply(&reply);
        }
    }
}
