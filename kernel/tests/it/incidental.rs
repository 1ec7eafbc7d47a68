//! Scopes for a program's own requests, and rules and conditions that bind single scopes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tenure_kernel::{
    Action, Authority, ErrorKind, Grant, Reason, Rule, Ruling, Scope, ScopeSpec, Verdict,
};
use tokio::time::sleep;

use crate::support::{boot, builder, echo, granting, run, secs};

type Answer = fn(&Action) -> Ruling;

/// An incidental scope whose approver takes a second to `answer`, and how often that was asked.
fn asking(root: &Scope, answer: Answer) -> (Scope, impl Fn() -> usize) {
    let asked = Arc::new(AtomicUsize::new(0));
    let counted = asked.clone();
    let approver = move |action: Action| {
        counted.fetch_add(1, Ordering::SeqCst);
        async move {
            sleep(secs(1)).await;
            answer(&action)
        }
    };
    let spec = granting(&["ask app.*"]).approver(approver).incidental();
    (root.open(spec).unwrap(), move || asked.load(Ordering::SeqCst))
}

#[test]
fn g10_only_the_approvers_own_answer_is_kept_and_a_no_not_for_long() {
    let by_stored_rule = |action: &Action| {
        action.note_stored_rule();
        Ruling::Allow
    };
    let cases: [(Answer, _); 5] = [
        (|_| Ruling::Allow, [1, 1]),
        (|_| Ruling::Deny("no".to_owned()), [1, 2]),
        (|_| Ruling::Ask, [2, 3]),
        (|action| action.busy("later"), [2, 3]),
        (by_stored_rule, [2, 3]),
    ];
    run(async {
        let (_kernel, root) =
            boot(builder().handlers([echo("app.a"), echo("app.b")]).root(granting(&["app.*"])));
        for (answer, [at_once, a_minute_later]) in cases {
            let (scope, asked) = asking(&root, answer);
            let (first, second) =
                tokio::join!(scope.call("app.a", json!(1)), scope.call("app.a", json!(1)));
            assert_eq!(
                (first.map_err(|it| it.kind()), asked()),
                (second.map_err(|it| it.kind()), at_once)
            );
            sleep(secs(60)).await;
            drop(scope.call("app.a", json!(1)).await);
            assert_eq!(asked(), a_minute_later);
            drop(scope.call("app.b", json!(1)).await);
            assert_eq!(asked(), a_minute_later + 1);
        }
    });
}

#[test]
fn g03_if_the_request_that_asks_is_revoked_the_next_in_line_asks() {
    run(async {
        let (_kernel, root) = boot(builder().handler(echo("app.a")).root(granting(&["app.*"])));
        let (scope, asked) = asking(&root, |_| Ruling::Allow);
        let [first, second] =
            [(); 2].map(|()| scope.dispatch(tenure_kernel::Request::value("app.a", json!(1))));
        drop(first);
        second.await.unwrap();
        assert_eq!(asked(), 2);
    });
}

#[test]
fn g08_a_rule_for_one_principal_holds_only_where_that_comes_first() {
    run(async {
        let grant =
            Grant::new().with(Rule::new(Verdict::Allow, "app.a").unwrap().only_for("helper"));
        let (_kernel, root) =
            boot(builder().handler(echo("app.a")).root(ScopeSpec::new().grant(grant)));
        let open =
            |above: &Scope, name: &str| above.open(ScopeSpec::new().principal(name)).unwrap();
        let (helper, other) = (open(&root, "helper"), open(&root, "other"));
        for scope in [&helper, &open(&helper, "child")] {
            scope.call("app.a", json!(1)).await.unwrap();
        }
        for scope in [&root, &other, &open(&other, "helper")] {
            assert_eq!(scope.call("app.a", json!(1)).await.unwrap_err().kind(), ErrorKind::Denied);
        }
    });
}

#[test]
fn g08_a_scope_ends_when_what_it_relies_on_is_taken_away() {
    run(async {
        let (_kernel, root) = boot(builder().handler(echo("app.a")).root(granting(&["app.a"])));
        let holds = |authority: &Authority| authority.could_allow(&echo("app.a"));
        let scope = root.open(ScopeSpec::new()).unwrap();
        scope.rely_on(holds).unwrap();
        drop(root.set_grant(Grant::new().allow("app.*").unwrap()));
        assert_eq!(scope.revoked(), None);
        drop(root.set_grant(Grant::new()));
        assert_eq!(scope.revoked(), Some(Reason::GrantChanged));
        let late = root.open(ScopeSpec::new()).unwrap().rely_on(holds).unwrap_err();
        assert_eq!(late.reason(), Some(Reason::GrantChanged));
    });
}
