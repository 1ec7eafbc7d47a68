//! What one run can only suggest, and the runs that confirm or clear it.
//!
//! A handler's leak comes back each time that the run is repeated, and never while the check sits
//! idle for as long. Another test's threads and descriptors are as likely to come in the one as in
//! the other.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenure_kernel::Reason;

use super::changes::{Edit, Verdict};
use super::fault::Finding;
use super::remnants::{Kind, Remnant, Tracker};
use super::run::{Plan, Ran, run};
use super::{Counterexample, Fault, Trial};
use crate::harness::Tag;

/// How often a run is repeated, and how often the result may speak for the handler.
const TRACED: (usize, usize) = (5, 1);
const UNTRACED: (usize, usize) = (16, 3);
/// A kind that other tests have drowned out this often is not tried again.
const MAX_NOISE: usize = 3;
const CHANGE_ROUNDS: usize = 3;
/// How long a thread or a process may take to notice that its owner was dropped.
const OWNER_PATIENCE: Duration = Duration::from_millis(200);
/// A descriptor that is open for this long has lasted.
const LASTING: Duration = Duration::from_secs(1);

/// Two checks that repeated their runs in step could each be blamed for the other's leak.
static TURN: Mutex<()> = Mutex::new(());

type Trials<'a> = &'a mut dyn FnMut() -> Trial;

#[derive(Default)]
pub(super) struct Suspects {
    /// For each kind, how many the world rightly keeps.
    allowances: BTreeMap<Kind, usize>,
    /// How often a kind was cleared because other tests were making it too.
    noise: BTreeMap<(Kind, bool), usize>,
    /// Descriptors that outlived their world. Another test's are mostly closed by the end.
    descriptors: Vec<(Plan, Vec<Remnant>)>,
    changes: Vec<(Plan, Verdict)>,
    by_cleanup: BTreeSet<Edit>,
}

impl Suspects {
    pub(super) fn note(
        &mut self,
        trials: Trials<'_>,
        plan: Plan,
        ran: Ran,
    ) -> Result<(), Counterexample> {
        let plan = Plan { lingers: false, ..plan };
        let Ran { mut changes, mut remnants, succeeded, .. } = ran;
        // A deadline is noticed late, so only a cancel shows just what clean-up does.
        if matches!(plan.revocation, Some((_, Reason::Cancelled))) {
            self.by_cleanup.append(&mut changes.by_cleanup);
        }
        if !changes.suspects.is_empty() {
            self.changes.push((plan, changes));
        }

        // A success may hand a process or a descriptor to its caller.
        remnants.retain(|it| !succeeded || matches!(it.kind, Kind::Thread(_)));
        let is_long_lived =
            |it: &mut Remnant| matches!(it.kind, Kind::Descriptor(_)) && it.is_there();
        self.descriptors.push((plan, remnants.extract_if(.., is_long_lived).collect()));
        self.judge(trials, plan, &remnants, false)
    }

    fn judge(
        &mut self,
        trials: Trials<'_>,
        plan: Plan,
        left: &[Remnant],
        last: bool,
    ) -> Result<(), Counterexample> {
        for kind in BTreeSet::from_iter(left.iter().map(|it| &it.kind)) {
            let of_kind = || left.iter().filter(|it| it.kind == *kind && (!last || it.is_there()));
            if of_kind().count() > self.allowances.get(kind).copied().unwrap_or(0) {
                let cleared = self.confirm(trials, plan, kind, last);
                cleared.inspect_err(|_| of_kind().for_each(Remnant::blame))?;
                // A name that was cleared is likely to be another test's next time too.
                if let Kind::Thread(Some(_)) = kind {
                    *self.noise.entry((kind.clone(), last)).or_default() += 1;
                }
            }
        }
        Ok(())
    }

    /// Judges what had to wait until every run was known.
    pub(super) fn conclude(mut self, trials: Trials<'_>) -> Result<(), Counterexample> {
        for (plan, descriptors) in std::mem::take(&mut self.descriptors) {
            self.judge(trials, plan, &descriptors, true)?;
        }
        let blamed = |verdict: &Verdict| {
            let mut suspects = verdict.suspects.iter();
            let (change, _) = suspects.find(|(_, edits)| !edits.is_subset(&self.by_cleanup))?;
            Some(Finding::new(Fault::OutsideEffect, change.clone()))
        };
        for (plan, _) in self.changes.iter().filter(|(_, verdict)| blamed(verdict).is_some()) {
            for round in 1..=CHANGE_ROUNDS {
                let ran = run(trials(), Plan { confirms_changes: true, ..*plan }, None)?;
                match blamed(&ran.changes) {
                    Some(finding) if round == CHANGE_ROUNDS => {
                        return Err(ran.story.shows(finding));
                    }
                    Some(_) => {}
                    None => break,
                }
            }
        }
        Ok(())
    }

    /// Repeats a run that left a `kind`. Descriptors that `last` beyond their world are told from
    /// other tests' by staying open to the end, and the rest by closing with their world.
    fn confirm(
        &mut self,
        trials: Trials<'_>,
        plan: Plan,
        kind: &Kind,
        last: bool,
    ) -> Result<(), Counterexample> {
        let key = (kind.clone(), last);
        if self.noise.get(&key).is_some_and(|noise| *noise >= MAX_NOISE) {
            return Ok(());
        }
        let (rounds, most_doubts) = if kind.is_traced() { TRACED } else { UNTRACED };
        let is_sought =
            |it: &Remnant| !matches!(kind, Kind::Descriptor(_)) || it.is_there() == last;
        let hits = |rounds: &[Vec<Remnant>]| {
            rounds.iter().filter(|left| left.iter().any(|it| !last || it.is_there())).count()
        };
        let (mut by_runs, mut while_idle, mut all) = (Vec::new(), Vec::new(), Vec::new());
        let (mut turn, mut blamed) = (None, None);
        // Given time, another test's descriptor would seem to close with this world.
        let patience =
            if matches!(kind, Kind::Descriptor(_)) { Duration::ZERO } else { OWNER_PATIENCE };
        for round in 1..=rounds {
            let Ran { mut remnants, story, duration, ended, .. } = run(trials(), plan, Some(kind))?;
            let teardown = ended.elapsed();
            all.extend(remnants.iter().cloned());
            remnants.retain(is_sought);
            if !remnants.is_empty()
                && remnants.len() <= self.allowance(trials, plan, kind, patience, &mut all)
            {
                remnants.clear();
            }
            match remnants.first() {
                Some(it) => {
                    blamed = Some(story.shows(Finding::new(kind.fault(), it.description.clone())))
                }
                None if round == 1 => return Ok(()),
                None => {}
            }
            by_runs.push(remnants);
            if !kind.is_traced() {
                // Most of what is another test's is cleared before it has to wait for a turn.
                if round > most_doubts + 2 {
                    turn.get_or_insert_with(|| TURN.lock());
                }
                let mut arisen = arising_while_idle(kind, duration);
                thread::sleep(teardown);
                arisen.retain(is_sought);
                while_idle.push(arisen);
            }
            // Another test's descriptors are seldom open for long.
            if last && round == 2 && soon(LASTING, || hits(&by_runs) == 0) {
                return Ok(());
            }
            let noise = if last { 0 } else { hits(&while_idle) };
            if round - hits(&by_runs) + noise > most_doubts {
                *self.noise.entry(key).or_default() += usize::from(noise > 0);
                return Ok(());
            }
        }
        let doubts = || rounds - hits(&by_runs) + hits(&while_idle);
        if last && !soon(LASTING, || doubts() <= most_doubts) {
            *self.noise.entry(key).or_default() += 1;
            return Ok(());
        }
        // The allowance is too low if a thread of the world was slow to close a descriptor, or if
        // another test reopened its number. So it is measured again before anything is blamed.
        if !last && matches!(kind, Kind::Descriptor(_)) {
            self.allowances.remove(kind);
            let patience = if hits(&while_idle) == 0 { OWNER_PATIENCE } else { patience };
            let allowance = self.allowance(trials, plan, kind, patience, &mut all);
            if by_runs.iter().filter(|left| left.len() <= allowance).count() > most_doubts {
                return Ok(());
            }
        }
        all.iter().for_each(Remnant::blame);
        blamed.map_or(Ok(()), Err)
    }

    /// How many of a kind the world keeps for itself, as a database that it opens on first use: a
    /// request that is left alone leaves them too, and they are opened once, or end within
    /// `patience` of the world.
    fn allowance(
        &mut self,
        trials: Trials<'_>,
        plan: Plan,
        kind: &Kind,
        patience: Duration,
        all: &mut Vec<Remnant>,
    ) -> usize {
        let alone = Plan { revocation: None, ..plan };
        let mut left_by = |plan| {
            let left = run(trials(), plan, Some(kind)).ok()?.remnants;
            all.extend(left.iter().cloned());
            Some(left)
        };
        let count_lasting = |left: &[Remnant]| {
            soon(LASTING, || !left.iter().any(Remnant::is_there));
            left.iter().filter(|it| it.is_there()).count()
        };
        let count_ended = |left: &[Remnant]| {
            soon(patience, || !left.iter().any(Remnant::is_there));
            left.iter().filter(|it| it.has_gone()).count()
        };
        *self.allowances.entry(kind.clone()).or_insert_with(|| {
            // What ends by itself, or is another test's, does not end with the world both times.
            let first = left_by(alone);
            let mut kept = first.as_deref().map_or(0, count_ended);
            if kept > 0 {
                let later = Plan { delay: 2 * OWNER_PATIENCE, ..alone };
                kept = kept.min(left_by(later).as_deref().map_or(0, count_ended));
            }
            // A worker is started once. A thread for each request is the request's.
            let is_for_each = kept > 0
                && matches!(kind, Kind::Thread(_))
                && left_by(Plan { is_second: true, ..alone }).is_none_or(|left| !left.is_empty());
            if is_for_each {
                return 0;
            } else if kept > 0 || !matches!(kind, Kind::Descriptor(_)) {
                return kept;
            }
            // Something may keep the world itself from being dropped.
            let once = first.as_deref().map_or(0, count_lasting);
            let second = Plan { is_second: true, ..alone };
            let is_once = once > 0 && left_by(second).as_deref().map_or(0, count_lasting) < once;
            if is_once { once.min(left_by(alone).as_deref().map_or(0, count_lasting)) } else { 0 }
        })
    }
}

fn arising_while_idle(kind: &Kind, duration: Duration) -> Vec<Remnant> {
    let tracker = Tracker::start(&Tag::new(), Some(kind));
    thread::sleep(duration);
    tracker.remnants(|| {})
}

fn soon(patience: Duration, holds: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while began.elapsed() < patience && !holds() {
        thread::sleep(Duration::from_millis(5));
    }
    holds()
}
