//! One run of a trial, and the story of what happened in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tenure_kernel::{Action, Error, Limits, Reason, Ruling, Unfinished};

use super::judge::{Seen, describe};
use super::trial::Probes;
use super::{Counterexample, Fault, Trial};
use crate::{Flight, Harness};

/// The check takes time in proportion to the square of a request's steps.
const MAX_STEPS: usize = 1000;
/// Far more than the jump that brings a deadline about, which must not use up a grace that has
/// begun. Slowness is judged against the default grace instead.
const GRACE: Duration = Duration::from_secs(3600);
/// How long work that escaped is given to show what it does.
const AFTERMATH: Duration = Duration::from_secs(3600);
const REAL_AFTERMATH: Duration = Duration::from_millis(200);

/// What a request had come to when it was revoked.
pub(super) struct Reached {
    pub(super) body: bool,
    pub(super) effect: bool,
}

/// Runs `trial`, revoking it after some steps. Returns `None` unless it ended for that reason.
///
/// A run that `lingers` in real time goes on watching after the reply, for threads and processes,
/// which cannot be counted.
#[track_caller]
pub(super) fn run(
    trial: Trial,
    revocation: Option<(usize, Reason)>,
    lingers: bool,
) -> Result<Option<Reached>, Counterexample> {
    let Trial { method, harness, spec, params, probes, expected, real_time, leases, kept: _kept } =
        trial;
    let mut limits = Limits::default();
    limits.grace = GRACE;
    let passed = Arc::new(AtomicBool::new(false));
    let at_gate = passed.clone();
    let gate = move |_: Action| pause_once(at_gate.clone());
    let harness = harness.scope(spec.gate(gate)).limits(limits).build();
    let params = params(&harness);
    passed.store(false, Ordering::Relaxed);
    // Those belong to leases, which have to end before any task counts as escaped.
    let has_prepared_tasks = harness.live_tasks() > 0;
    let mut run = Run::new(&harness, &probes);
    let world_before = run.world.clone();

    let scope = harness.scope();
    let mut flight = harness.start(&method, params);
    run.look();
    let mut cause = None;
    if let Some((steps, reason)) = revocation
        && run.until(&mut flight, steps).is_none()
    {
        flight.revoke(reason);
        run.tell(format!("revoked: {reason}"));
        cause = Some((reason, harness.stepper.now()));
    }
    let fault = match run.until(&mut flight, MAX_STEPS) {
        None => {
            Some((Fault::WrongOutcome, format!("it has no outcome after {} steps", run.steps())))
        }
        Some(outcome) => {
            run.tell(format!("replied: {}", describe(&outcome)));
            let wind_down = cause.filter(|_| !real_time).map(|(_, at)| harness.stepper.now() - at);
            let mut unclosed = Vec::new();
            if leases && outcome.is_ok() {
                unclosed = run.wait_for(scope.close());
                run.tell("its scope was closed".to_owned());
            }
            let (world_at_reply, mut leftovers) = ((probes.world)(), (probes.leftovers)());
            if has_prepared_tasks {
                unclosed.extend(run.wait_for(scope.close()));
            }
            let (escaped_tasks, escaped_jobs) = run.escaped();
            if escaped_tasks + escaped_jobs > 0 {
                run.aftermath(if real_time { REAL_AFTERMATH } else { AFTERMATH });
            } else if lingers && real_time && !world_before.is_empty() {
                harness.wait(REAL_AFTERMATH);
            }
            run.look();
            unclosed.extend(run.wait_for(harness.kernel().shutdown()));
            leftovers.extend((probes.survivors)());
            let own = harness.audit().into_iter().skip(run.records_before);
            let seen = Seen {
                expected,
                cause: cause.map(|(reason, _)| reason),
                outcome,
                ends: own.filter(|it| it.caller.is_none()).filter_map(|it| it.ending).collect(),
                wind_down,
                world_before,
                world_at_reply,
                world_after: run.world.clone(),
                escaped_tasks,
                escaped_jobs,
                leftovers,
                unclosed,
            };
            seen.fault()
        }
    };
    if let Some((fault, evidence)) = fault {
        let revocation = revocation.filter(|_| cause.is_some());
        return Err(Counterexample { method, fault, evidence, revocation, story: run.story });
    }
    let error = flight.outcome().and_then(|outcome| outcome.as_ref().err());
    let revoked =
        error.filter(|error| cause.is_some_and(|(cause, _)| error.reason() == Some(cause)));
    Ok(revoked.map(|error| Reached {
        body: passed.load(Ordering::Relaxed),
        effect: error.effect_started() == Some(true),
    }))
}

/// A gate that waits once, so that there is a point between the resolve step and the body.
async fn pause_once(passed: Arc<AtomicBool>) -> Ruling {
    tokio::task::yield_now().await;
    passed.store(true, Ordering::Relaxed);
    Ruling::Allow
}

struct Run<'a> {
    harness: &'a Harness,
    probes: &'a Probes,
    steps_before: usize,
    records_before: usize,
    effect_begun: bool,
    world: String,
    story: Vec<(usize, String)>,
}

impl<'a> Run<'a> {
    fn new(harness: &'a Harness, probes: &'a Probes) -> Self {
        Self {
            harness,
            probes,
            steps_before: harness.stepper.steps(),
            records_before: harness.audit().len(),
            effect_begun: false,
            world: (probes.world)(),
            story: vec![(0, "dispatched".to_owned())],
        }
    }

    fn steps(&self) -> usize {
        self.harness.stepper.steps() - self.steps_before
    }

    fn tell(&mut self, event: String) {
        self.story.push((self.steps(), event));
    }

    /// Adds to the story whatever has changed.
    fn look(&mut self) {
        let records = self.harness.audit();
        if !self.effect_begun
            && records.iter().skip(self.records_before).any(|it| it.ending.is_none())
        {
            self.effect_begun = true;
            self.tell("an effect began".to_owned());
        }
        let world = (self.probes.world)();
        if world != self.world {
            self.tell(format!("the world became {world}"));
            self.world = world;
        }
    }

    /// Steps until the request has its outcome, or has taken `steps` in all.
    fn until(&mut self, flight: &mut Flight<'_>, steps: usize) -> Option<Result<Value, Error>> {
        while flight.outcome().is_none() && self.steps() < steps {
            let in_flight = flight.step();
            self.look();
            if !in_flight {
                break;
            }
        }
        flight.outcome().cloned()
    }

    /// Counts the tasks and blocking jobs that remain once those that are only exiting have gone.
    fn escaped(&self) -> (usize, usize) {
        let stepper = &self.harness.stepper;
        (0..MAX_STEPS).find(|_| !stepper.poll_task());
        (stepper.live_tasks(), stepper.held_jobs())
    }

    fn aftermath(&mut self, duration: Duration) {
        let stepper = &self.harness.stepper;
        let (end, last_step) = (stepper.now() + duration, stepper.steps() + MAX_STEPS);
        stepper.run_until(|| {
            self.look();
            let jobs = stepper.held_jobs() + stepper.running_jobs();
            jobs + stepper.live_tasks() == 0 || stepper.now() >= end || stepper.steps() >= last_step
        });
    }

    fn wait_for(&self, closing: impl Future<Output = Result<(), Unfinished>>) -> Vec<String> {
        match self.harness.try_block_on(closing) {
            Some(Ok(())) => Vec::new(),
            Some(Err(left)) => left.items().to_vec(),
            None => vec!["closing never finished".to_owned()],
        }
    }
}
