//! The restart ladder, on a clock that the test moves.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use tenure_support::ladder::Standing::{BackingOff, Ready, Unhealthy};
use tenure_support::ladder::{Ladder, Rungs, Standing};
use tenure_testkit::Seeded;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn wait_of(standing: Standing) -> Duration {
    match standing {
        Ready => Duration::ZERO,
        BackingOff(wait) | Unhealthy(wait) => wait,
    }
}

/// Starts as soon as that is allowed, and fails after `run`.
fn crash(ladder: &mut Ladder, now: &mut Instant, run: Duration) -> Standing {
    *now += wait_of(ladder.standing(*now));
    assert_eq!(ladder.standing(*now), Ready);
    ladder.started(*now);
    *now += run;
    ladder.failed(*now);
    ladder.standing(*now)
}

#[test]
fn restarts_double_from_250_ms_to_a_cap_then_cool_down_and_begin_again() {
    let (mut ladder, mut now) = (Ladder::default(), Instant::now());
    for _ in 0..2 {
        for delay in [250, 500, 1000, 2000, 4000, 5000, 5000, 5000] {
            assert_eq!(crash(&mut ladder, &mut now, SECOND), BackingOff(delay * MILLISECOND));
        }
        assert_eq!(crash(&mut ladder, &mut now, SECOND), Unhealthy(60 * SECOND));
    }
}

#[test]
fn only_a_healthy_spell_resets_the_delay() {
    let (mut ladder, mut now) = (Ladder::default(), Instant::now());
    crash(&mut ladder, &mut now, SECOND);
    assert_eq!(crash(&mut ladder, &mut now, 29 * SECOND), BackingOff(500 * MILLISECOND));
    // Time in which it did not run is no such spell.
    now += 3600 * SECOND;
    ladder.failed(now);
    assert_eq!(ladder.standing(now), BackingOff(SECOND));
    assert_eq!(crash(&mut ladder, &mut now, 30 * SECOND), BackingOff(250 * MILLISECOND));
}

#[test]
fn a_fatal_failure_lasts_15_minutes_whatever_follows_and_then_it_recovers() {
    let (mut ladder, mut now) = (Ladder::default(), Instant::now());
    crash(&mut ladder, &mut now, SECOND);
    ladder.fatal(now);
    ladder.failed(now + SECOND);
    assert_eq!(ladder.standing(now + 899 * SECOND), Unhealthy(SECOND));
    assert_eq!(crash(&mut ladder, &mut now, SECOND), BackingOff(250 * MILLISECOND));
}

#[test]
fn faults_count_within_their_window_and_their_run() {
    let (mut ladder, start) = (Ladder::default(), Instant::now());
    let faults = [0, 30, 60, 89].map(|second| ladder.fault(start + second * SECOND));
    assert_eq!(faults, [false, false, false, true]);
    ladder.failed(start + 89 * SECOND);
    assert!(!ladder.fault(start + 89 * SECOND));
}

#[test]
fn extreme_rungs_do_not_overflow() {
    let mut rungs = Rungs::default();
    (rungs.max_delay, rungs.max_restarts) = (Duration::MAX, u32::MAX);
    rungs.fatal_cool_down = Duration::MAX;
    let (mut ladder, now) = (Ladder::new(rungs), Instant::now());
    (0..100).for_each(|_| ladder.failed(now));
    assert!(wait_of(ladder.standing(now)) > 1_000_000 * SECOND);
    ladder.fatal(now);
    assert_eq!(ladder.standing(now), Unhealthy(Duration::MAX));
}

#[test]
fn g14_under_any_history_a_failure_costs_a_bounded_wait_that_really_ends() {
    let events = prop::collection::vec((0..12_u8, 0..40_000_u32), 0..80);
    Seeded::cases(256).check(events, |events| {
        let (mut ladder, mut now, rungs) = (Ladder::default(), Instant::now(), Rungs::default());
        let (mut last_delay, mut in_a_row) = (Duration::ZERO, 0);
        for (kind, run) in events {
            let run = run * MILLISECOND / u32::from(kind + 1);
            let mut standing = crash(&mut ladder, &mut now, run);
            if kind == 11 {
                ladder.fatal(now);
                standing = ladder.standing(now);
            }
            if run >= rungs.healthy_after {
                (last_delay, in_a_row) = (Duration::ZERO, 0);
            }
            match standing {
                Ready => prop_assert!(false, "a failure cost nothing"),
                BackingOff(delay) => {
                    let doubled = (2 * last_delay).clamp(rungs.first_delay, rungs.max_delay);
                    prop_assert!(delay == doubled && in_a_row < rungs.max_restarts);
                    (last_delay, in_a_row) = (delay, in_a_row + 1);
                }
                Unhealthy(wait) => {
                    prop_assert!(kind == 11 || in_a_row == rungs.max_restarts);
                    prop_assert!(wait <= rungs.fatal_cool_down);
                    (last_delay, in_a_row) = (Duration::ZERO, 0);
                }
            }
            let just_before = now + wait_of(standing) - MILLISECOND;
            prop_assert_eq!(wait_of(ladder.standing(just_before)), MILLISECOND);
        }
        Ok(())
    });
}
