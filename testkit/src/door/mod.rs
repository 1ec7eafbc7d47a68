//! The conformance suite for doors: the protocols by which guests reach the kernel.
//!
//! A door only translates, so every door must show a guest the same kernel. Implement [`Door`] and
//! [`Guest`] to speak your protocol from the guest's side, and pass the door to [`check_door`].
//! `examples/door.rs` does so for a door made of channels.

mod cases;
mod fixture;

use std::fmt;

use serde_json::Value;
use tenure_kernel::{BoxError, Scope};

use crate::report_cases;

/// A door under test.
pub trait Door {
    /// The guest's end of a connection.
    type Guest: Guest;

    /// Serves a new connection in a scope of its own beneath `scope`, and connects to it.
    fn connect(&self, scope: &Scope) -> impl Future<Output = Result<Self::Guest, BoxError>>;

    /// What the protocol has no way to say. The checks that need it are left out, and listed.
    fn lacks(&self) -> &[Feature] {
        &[]
    }
}

/// The guest's end of one connection. It maps the suite's ids and names to the protocol's own, and
/// must do no more: a guest that hides a message hides a fault.
pub trait Guest {
    /// Sends a request, without waiting for its reply. `params` is always an object.
    fn send(
        &mut self,
        id: u64,
        method: &str,
        params: Value,
    ) -> impl Future<Output = Result<(), BoxError>>;

    /// Asks for the request `id` to be cancelled. There may be no such request.
    fn cancel(&mut self, id: u64) -> impl Future<Output = Result<(), BoxError>>;

    /// The next message, in the order of arrival; `None` once the door has hung up.
    fn receive(&mut self) -> impl Future<Output = Result<Option<Message>, BoxError>>;

    /// Goes away without warning, as a guest that is killed does.
    fn disconnect(self) -> impl Future<Output = ()>;
}

/// What a guest is told about one of its requests.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Message {
    /// A value from `Context::progress`.
    Progress(u64, Value),
    /// The result.
    Result(u64, Value),
    /// The error's `data`, such as `{"kind": "revoked", "reason": "cancelled"}`.
    Error(u64, Value),
}

/// Something that not every protocol has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// A guest can cancel one request.
    Cancel,
    /// A request that its guest cancelled is still answered.
    ReplyToCancelled,
    /// Progress reaches the guest.
    Progress,
    /// One connection can have several requests in flight.
    Overlap,
    /// The guest chooses the ids, and so can reuse one.
    GuestIds,
    /// An error has more than its `kind`: `reason`, `code`, `path` and `effect_started`.
    ErrorDetails,
}

/// How a door did in each check. `Display` lists them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Conformance {
    /// The checks that it passed.
    pub passed: Vec<&'static str>,
    /// The checks that need something that it [lacks](Door::lacks).
    pub left_out: Vec<&'static str>,
    /// The checks that it failed, each with what went wrong.
    pub failed: Vec<(&'static str, String)>,
}

impl fmt::Display for Conformance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (check, problem) in &self.failed {
            writeln!(f, "FAILED    {check}: {problem}")?;
        }
        for check in &self.left_out {
            writeln!(f, "left out  {check}")?;
        }
        write!(f, "{} of {} passed", self.passed.len(), self.passed.len() + self.failed.len())
    }
}

/// Runs `door` through the suite on the caller's runtime, and [reports](report_cases) the number
/// of checks. Each check has a kernel of its own, and gives up after 30 seconds.
///
/// # Panics
/// If a check fails. The message lists all that did.
pub async fn check_door(door: &impl Door) -> Conformance {
    match try_check_door(door).await {
        Ok(conformance) => {
            report_cases(conformance.passed.len());
            conformance
        }
        Err(conformance) => panic!("the door does not conform:\n{conformance}"),
    }
}

/// As [`check_door`], but leaves the failures to the caller.
///
/// # Errors
/// The whole report, if a check fails.
pub async fn try_check_door(door: &impl Door) -> Result<Conformance, Conformance> {
    let mut conformance = Conformance::default();
    for (name, needs, case) in cases::all() {
        if needs.iter().any(|feature| door.lacks().contains(feature)) {
            conformance.left_out.push(name);
            continue;
        }
        match fixture::run_case(door, case).await {
            Ok(()) => conformance.passed.push(name),
            Err(problem) => conformance.failed.push((name, problem.to_string())),
        }
    }
    if conformance.failed.is_empty() { Ok(conformance) } else { Err(conformance) }
}
