//! The restart policy, on a clock that the test moves.

use std::time::{Duration, Instant};

use proptest::prelude::*;
use tenure_support::restart::Standing::{BackingOff, Ready, Unhealthy};
use tenure_support::restart::{Backoff, RestartPolicy, Standing};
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
fn crash(backoff: &mut Backoff, now: &mut Instant, run: Duration) -> Standing {
    *now += wait_of(backoff.standing(*now));
    assert_eq!(backoff.standing(*now), Ready);
    backoff.started(*now);
    *now += run;
    backoff.failed(*now);
    backoff.standing(*now)
}

#[test]
fn restarts_double_from_250_ms_to_a_cap_then_cool_down_and_begin_again() {
    let (mut backoff, mut now) = (Backoff::default(), Instant::now());
    for _ in 0..2 {
        for delay in [250, 500, 1000, 2000, 4000, 5000, 5000, 5000] {
            assert_eq!(crash(&mut backoff, &mut now, SECOND), BackingOff(delay * MILLISECOND));
        }
        assert_eq!(crash(&mut backoff, &mut now, SECOND), Unhealthy(60 * SECOND));
    }
}

#[test]
fn only_a_healthy_spell_resets_the_delay() {
    let (mut backoff, mut now) = (Backoff::default(), Instant::now());
    crash(&mut backoff, &mut now, SECOND);
    assert_eq!(crash(&mut backoff, &mut now, 29 * SECOND), BackingOff(500 * MILLISECOND));
    // Time in which it did not run is no such spell.
    now += 3600 * SECOND;
    backoff.failed(now);
    assert_eq!(backoff.standing(now), BackingOff(SECOND));
    assert_eq!(crash(&mut backoff, &mut now, 30 * SECOND), BackingOff(250 * MILLISECOND));
}

#[test]
fn a_fatal_failure_lasts_15_minutes_whatever_follows_and_then_it_recovers() {
    let (mut backoff, mut now) = (Backoff::default(), Instant::now());
    crash(&mut backoff, &mut now, SECOND);
    backoff.fatal(now);
    backoff.failed(now + SECOND);
    assert_eq!(backoff.standing(now + 899 * SECOND), Unhealthy(SECOND));
    assert_eq!(crash(&mut backoff, &mut now, SECOND), BackingOff(250 * MILLISECOND));
}

#[test]
fn faults_count_within_their_window_and_their_run() {
    let (mut backoff, start) = (Backoff::default(), Instant::now());
    let faults = [0, 30, 60, 89].map(|second| backoff.fault(start + second * SECOND));
    assert_eq!(faults, [false, false, false, true]);
    backoff.failed(start + 89 * SECOND);
    assert!(!backoff.fault(start + 89 * SECOND));
}

#[test]
fn extreme_policies_do_not_overflow() {
    let mut policy = RestartPolicy::default();
    (policy.max_delay, policy.max_restarts) = (Duration::MAX, u32::MAX);
    policy.fatal_cool_down = Duration::MAX;
    let (mut backoff, now) = (Backoff::new(policy), Instant::now());
    (0..100).for_each(|_| backoff.failed(now));
    assert!(wait_of(backoff.standing(now)) > 1_000_000 * SECOND);
    backoff.fatal(now);
    assert_eq!(backoff.standing(now), Unhealthy(Duration::MAX));
}

#[test]
fn g14_under_any_history_a_failure_costs_a_bounded_wait_that_really_ends() {
    let events = prop::collection::vec((0..12_u8, 0..40_000_u32), 0..80);
    Seeded::cases(256).check(events, |events| {
        let (mut backoff, mut now, policy) =
            (Backoff::default(), Instant::now(), RestartPolicy::default());
        let (mut last_delay, mut in_a_row) = (Duration::ZERO, 0);
        for (kind, run) in events {
            let run = run * MILLISECOND / u32::from(kind + 1);
            let mut standing = crash(&mut backoff, &mut now, run);
            if kind == 11 {
                backoff.fatal(now);
                standing = backoff.standing(now);
            }
            if run >= policy.healthy_after {
                (last_delay, in_a_row) = (Duration::ZERO, 0);
            }
            match standing {
                Ready => prop_assert!(false, "a failure cost nothing"),
                BackingOff(delay) => {
                    let doubled = (2 * last_delay).clamp(policy.first_delay, policy.max_delay);
                    prop_assert!(delay == doubled && in_a_row < policy.max_restarts);
                    (last_delay, in_a_row) = (delay, in_a_row + 1);
                }
                Unhealthy(wait) => {
                    prop_assert!(kind == 11 || in_a_row == policy.max_restarts);
                    prop_assert!(wait <= policy.fatal_cool_down);
                    (last_delay, in_a_row) = (Duration::ZERO, 0);
                }
            }
            let just_before = now + wait_of(standing) - MILLISECOND;
            prop_assert_eq!(wait_of(backoff.standing(just_before)), MILLISECOND);
        }
        Ok(())
    });
}
