use std::cell::RefCell;
use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;
use tenure_kernel::{Context, Error, Handler, Verdict};
use tenure_testkit::{Harness, REASONS, Seeded, strategy};

use crate::world::pause;

const METHODS: &[&str] = &["notes.read", "notes.write", "mail.send"];

fn handlers() -> Vec<Handler> {
    let define = |name: &&str| Handler::define(*name).build(|_: Context, ()| async { Ok(()) });
    METHODS.iter().map(define).collect()
}

fn worker() -> Handler {
    Handler::define("test.work").build(|cx: Context, ()| async move {
        cx.defer("linger", pause(1))?;
        cx.spawn(pause(100))?;
        cx.effect(pause(1)).await?;
        cx.blocking(|| ()).await
    })
}

#[test]
fn g08_a_scope_without_a_principal_of_its_own_is_never_allowed_more_than_its_parent() {
    let handlers = handlers();
    Seeded::cases(128).check(strategy::scope_trees(METHODS), |tree| {
        let harness = Harness::new(handlers.clone());
        for (scope, parent) in tree.open(&harness.scope())? {
            for handler in handlers.iter().filter(|_| scope.principal() == parent.principal()) {
                let succeeds = |scope: &tenure_kernel::Scope| {
                    harness.block_on(scope.call(handler.name(), json!(null))).is_ok()
                };
                prop_assert!(succeeds(&parent) || !succeeds(&scope));
            }
        }
        Ok(())
    });
}

#[test]
fn g05_g06_any_events_give_each_request_one_audited_outcome_and_leave_no_task() {
    let worker = worker();
    Seeded::cases(128).check(strategy::events(40), |events| {
        let harness = Harness::new([worker.clone()]);
        let outcomes = harness.play(&events, "test.work", &json!(null));
        let mut ends = harness.audit();
        ends.retain(|record| record.ending.is_some());
        ends.sort_by_key(|record| record.request);
        let audited = ends.iter().map(|record| record.ending.as_ref().unwrap().error);
        let replied = outcomes.iter().map(|outcome| outcome.as_ref().err().map(Error::kind));
        prop_assert_eq!(audited.collect::<Vec<_>>(), replied.collect::<Vec<_>>());
        prop_assert_eq!(harness.live_tasks(), 0);
        Ok(())
    });
}

/// What a fixed sample of `strategy` reaches, whatever the environment's seed.
fn reached<S: Strategy, T: std::hash::Hash + Eq>(
    strategy: S,
    see: impl Fn(S::Value) -> Vec<T>,
) -> HashSet<T> {
    let config = Config { cases: 128, rng_seed: RngSeed::Fixed(0), ..Seeded::cases(1).config() };
    let seen = RefCell::new(HashSet::new());
    let note = |value| {
        seen.borrow_mut().extend(see(value));
        Ok(())
    };
    assert!(TestRunner::new(config).run(&strategy, note).is_ok());
    seen.into_inner()
}

#[test]
fn events_reach_success_and_every_reason() {
    let worker = worker();
    let reasons = reached(strategy::events(40), |events| {
        let outcomes = Harness::new([worker.clone()]).play(&events, "test.work", &json!(null));
        outcomes.into_iter().map(|outcome| outcome.err().and_then(|error| error.reason())).collect()
    });
    assert_eq!(reasons, REASONS.iter().copied().map(Some).chain([None]).collect());
}

#[test]
fn grants_reach_every_verdict_wildcards_and_own_only_rules() {
    let rules = reached(strategy::grants(&["notes.read:a.b"]), |grant| {
        grant
            .rules()
            .iter()
            .map(|rule| (rule.verdict(), rule.to_string(), rule.is_own_only()))
            .collect()
    });
    assert_eq!(rules.len(), 3 * 2 * 2, "{rules:?}");
    assert!(rules.contains(&(Verdict::Deny, "notes.*".to_owned(), true)));
}
