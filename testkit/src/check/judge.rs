//! From what was seen in one run to the fault that it shows.

use std::time::Duration;

use serde_json::Value;
use tenure_kernel::{Error, ErrorKind, Limits, Reason};

use super::Fault;
use crate::AuditedEnding;

/// What was seen in one run.
pub(super) struct Seen {
    pub(super) expected: Option<ErrorKind>,
    /// The cause that was brought about, unless the request ended first.
    pub(super) cause: Option<Reason>,
    pub(super) outcome: Result<Value, Error>,
    /// The request's end records.
    pub(super) ends: Vec<AuditedEnding>,
    /// From the cause to the reply, if the clock was paused.
    pub(super) wind_down: Option<Duration>,
    pub(super) world_before: String,
    pub(super) world_at_reply: String,
    /// Once all that escaped has had its time.
    pub(super) world_after: String,
    pub(super) escaped_tasks: usize,
    pub(super) escaped_jobs: usize,
    pub(super) leftovers: Vec<String>,
    /// What closing the scope or the kernel left.
    pub(super) unclosed: Vec<String>,
}

impl Seen {
    /// The gravest fault, with its evidence.
    pub(super) fn fault(&self) -> Option<(Fault, String)> {
        let found = |fault, evidence: Option<String>| Some((fault, evidence?));
        found(Fault::SecondOutcome, self.second_outcome())
            .or_else(|| found(Fault::WrongOutcome, self.wrong_outcome()))
            .or_else(|| found(Fault::Unfinished, self.unfinished()))
            .or_else(|| found(Fault::EffectAfterRevocation, self.late_effect()))
            .or_else(|| found(Fault::EscapedTask, self.escape()))
            .or_else(|| found(Fault::MissedCleanup, self.leftover()))
            .or_else(|| found(Fault::UnreportedEffect, self.unreported_effect()))
    }

    fn error(&self) -> Option<&Error> {
        self.outcome.as_ref().err()
    }

    fn second_outcome(&self) -> Option<String> {
        let replied = (self.error().map(Error::kind), self.error().and_then(Error::reason));
        match &self.ends[..] {
            [end] if (end.error, end.reason) == replied => None,
            ends => {
                Some(format!("it replied {}, and was audited as {ends:?}", describe(&self.outcome)))
            }
        }
    }

    fn wrong_outcome(&self) -> Option<String> {
        let kind = self.error().map(Error::kind);
        let is_right = kind == self.expected
            || match (self.cause, kind) {
                (None, _) | (_, Some(ErrorKind::Internal)) => false,
                (cause, Some(ErrorKind::Revoked)) => self.error().and_then(Error::reason) == cause,
                // It had settled already, or met the cause in another way, as by being denied.
                _ => true,
            };
        let expected = self.expected.map_or("success", ErrorKind::as_str);
        (!is_right).then(|| format!("expected {expected}, got {}", describe(&self.outcome)))
    }

    fn unfinished(&self) -> Option<String> {
        let mut named = self.ends.iter().flat_map(|end| &end.unfinished).chain(&self.unclosed);
        let grace = Limits::default().grace;
        named.next().cloned().or_else(|| {
            let taken = self.wind_down.filter(|taken| *taken > grace)?;
            Some(format!("the reply took {taken:.0?}, and the default grace is {grace:?}"))
        })
    }

    fn late_effect(&self) -> Option<String> {
        (self.world_after != self.world_at_reply)
            .then(|| format!("{} became {} after the reply", self.world_at_reply, self.world_after))
    }

    fn unreported_effect(&self) -> Option<String> {
        let reported = self.ends.iter().any(|end| end.effect_started);
        (!reported && self.world_at_reply != self.world_before)
            .then(|| format!("{} became {}", self.world_before, self.world_at_reply))
    }

    fn escape(&self) -> Option<String> {
        let (tasks, jobs) = (self.escaped_tasks, self.escaped_jobs);
        (tasks + jobs > 0)
            .then(|| format!("{tasks} task(s) and {jobs} blocking job(s) outlived it"))
    }

    fn leftover(&self) -> Option<String> {
        (!self.leftovers.is_empty()).then(|| format!("it left {}", self.leftovers.join(", ")))
    }
}

pub(super) fn describe(outcome: &Result<Value, Error>) -> String {
    match outcome {
        Ok(_) => "success".to_owned(),
        Err(error) => format!("{} ({error})", error.kind()),
    }
}

/// No handler can make a real kernel give a second outcome or the wrong reason, so these tests
/// alter what a real run showed.
#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Harness;

    fn cancelled_run() -> Seen {
        let harness = Harness::new([]);
        let (_, mut flight) = harness.context();
        flight.revoke(Reason::Cancelled);
        Seen {
            expected: None,
            cause: Some(Reason::Cancelled),
            outcome: flight.finish(),
            ends: harness.audit().into_iter().filter_map(|record| record.ending).collect(),
            wind_down: None,
            world_before: String::new(),
            world_at_reply: String::new(),
            world_after: String::new(),
            escaped_tasks: 0,
            escaped_jobs: 0,
            leftovers: Vec::new(),
            unclosed: Vec::new(),
        }
    }

    fn fault_after(change: fn(&mut Seen)) -> Option<Fault> {
        let mut seen = cancelled_run();
        change(&mut seen);
        seen.fault().map(|(fault, _)| fault)
    }

    #[test]
    fn any_audit_trail_but_one_end_that_matches_the_reply_is_a_second_outcome() {
        assert_eq!(fault_after(|_| {}), None);
        let second = Some(Fault::SecondOutcome);
        assert_eq!(fault_after(|seen| seen.ends.extend(seen.ends.clone())), second);
        assert_eq!(fault_after(|seen| seen.ends.clear()), second);
        assert_eq!(fault_after(|seen| seen.outcome = Ok(json!(1))), second);
    }

    #[test]
    fn a_reason_other_than_the_cause_is_a_wrong_outcome() {
        let fault = fault_after(|seen| seen.cause = Some(Reason::Restart));
        assert_eq!(fault, Some(Fault::WrongOutcome));
    }
}
