//! What a yes covers in a listing and in the requests that follow up on a lease, and what needs one.

use std::future::ready;

use crate::support::*;

/// Calls `method` under `rules` with an approver that agrees, and counts the prompts.
async fn asked(rules: &[&str], method: &str, start: Option<&str>) -> (Option<Value>, usize) {
    let list = Handler::define("notes.list")
        .covered_by(NOTES)
        .resolve(|_: Probe, start: Option<String>| ready(Ok(Resolved::new(start).filtered())))
        .build(|cx: Context, start: Option<String>| async move {
            if let Some(start) = start {
                cx.authorize(NOTES.on(start)).await?;
            }
            Ok("abc".chars().filter(|note| cx.allows(&NOTES.on(*note))).collect::<String>())
        });
    let more = Handler::define("notes.more")
        .covered_by(NOTES)
        .resolve(|_: Probe, (): ()| ready(Ok(Resolved::new(()).follow_up())))
        .build(|_: Context, ()| ready(Ok("more")));
    let (_kernel, root) = boot(builder().handlers([list, more]));
    let log = Log::default();
    let prompts = log.clone();
    let approver = move |_: Action| {
        prompts.push("asked");
        ready(Ruling::Allow)
    };
    let scope = root.open(granting(rules).approver(approver)).unwrap();
    (scope.call(method, json!(start)).await.ok(), log.take().len())
}

#[apply(paused_test)]
async fn g08_an_approved_listing_shows_what_was_asked_about_and_no_more() {
    for (rules, start, listed, prompts) in [
        (&["ask notes.write"][..], None, "abc", 1),
        (&["ask notes.write"], Some("a"), "abc", 1),
        (&["ask notes.write", "ask notes.more:b", "allow notes.write:c"], None, "abc", 1),
        (&["ask notes.write", "ask notes.write:b", "deny notes.write:c"], None, "a", 1),
        (&["ask notes.write", "ask notes.write:b"], Some("b"), "abc", 2),
        (&["allow notes.write", "ask notes.write:b"], None, "ac", 0),
        (&["ask notes.write:a", "ask notes.write:b"], None, "", 0),
        (&["ask notes.write:a", "ask notes.write:b"], Some("a"), "a", 1),
    ] {
        let expected = (Some(json!(listed)), prompts);
        assert_eq!(asked(rules, "notes.list", start).await, expected, "{rules:?} {start:?}");
    }
}

#[apply(paused_test)]
async fn g08_a_yes_to_one_resource_opens_no_other_outside_a_listing() {
    let spec = granting(&["allow test.run", "ask notes.write"]);
    let (_kernel, root) = boot(builder().root(spec.approver(|_| ready(Ruling::Allow))));
    let request = root.park();
    request.cx.authorize(NOTES.on("a")).await.unwrap();
    assert!(!request.cx.allows(&NOTES.on("b")));
    request.succeed().await.unwrap();
}

#[apply(paused_test)]
async fn a_follow_up_asks_only_under_a_rule_that_names_its_own_method() {
    for (rules, passes, prompts) in [
        (&["ask notes.write"][..], true, 0),
        (&["ask notes.*"], true, 0),
        (&["ask notes.write:a"], true, 0),
        (&["ask notes.write", "ask notes.more"], true, 1),
        (&["allow notes.write", "ask notes.more"], true, 1),
        (&["ask notes.write", "deny notes.more"], false, 0),
        (&[], false, 0),
    ] {
        let (result, asked) = asked(rules, "notes.more", None).await;
        assert_eq!((result.is_some(), asked), (passes, prompts), "{rules:?}");
    }
}

#[apply(paused_test)]
async fn g10_a_confirmation_takes_the_approvers_yes_whatever_the_rules_say() {
    let (_kernel, root) = boot(builder());
    let answering = |ruling: Ruling| {
        move |action: Action| {
            assert_eq!(action.resources, [NOTES.on("diary")]);
            ready(ruling.clone())
        }
    };
    let agreed = root.open(granting(&["allow test.*"]).approver(answering(Ruling::Allow)));
    let agreed = agreed.unwrap();
    let request = agreed.park();
    assert_eq!(request.cx.confirm(NOTES.on("diary")).await, Ok(()));
    agreed.set_grant(grant(&["allow test.run"])).await.unwrap();
    let cx = request.cx.clone();
    request.succeed().await.unwrap();
    assert_revoked(&cx.confirm(NOTES.on("other")).await.unwrap_err(), Reason::Settled);

    for (spec, complaint) in [
        (allowing_all(), "there is no approver"),
        (allowing_all().approver(answering(Ruling::Ask)), "there is no approver"),
        (allowing_all().approver(answering(Ruling::Deny("not now".into()))), "not now"),
    ] {
        let request = root.open(spec).unwrap().park();
        let refusal = request.cx.confirm(NOTES.on("diary")).await.unwrap_err();
        assert!(refusal.kind() == ErrorKind::Denied && refusal.message().contains(complaint));
    }
}

#[apply(paused_test)]
async fn an_expired_approval_ends_only_the_scopes_above_it_that_asked_for_that() {
    let (_kernel, root) = boot(builder());
    let absent = |action: Action| {
        action.expire();
        ready(Ruling::Deny("nobody came".into()))
    };
    let session = root.open(allowing_all().approver(absent)).unwrap();
    let wary = || session.open(ScopeSpec::new().end_on_expired_approval()).unwrap();
    let (worker, other) = (wary(), wary());
    for scope in [&session, &worker.open(ScopeSpec::new()).unwrap()] {
        assert_eq!(worker.revoked(), None);
        let request = scope.park();
        request.cx.confirm(NOTES.on("diary")).await.unwrap_err();
    }
    assert_eq!(worker.revoked(), Some(Reason::Deadline));
    assert_eq!((session.revoked(), other.revoked()), (None, None));
}

#[apply(paused_test)]
async fn g07_an_approval_that_expires_after_its_request_has_ended_ends_nothing() {
    let (_kernel, root) = boot(builder());
    let worker = root.open(ScopeSpec::new().end_on_expired_approval()).unwrap();
    let (settled, cancelled) = (worker.park(), worker.park());
    // The contexts keep the requests in memory, where the actions can find them.
    let kept = [settled.cx.clone(), cancelled.cx.clone()];
    let actions = kept.each_ref().map(Context::action);
    settled.succeed().await.unwrap();
    cancelled.call.cancel();

    actions.iter().for_each(Action::expire);
    assert_eq!(worker.revoked(), None);
}

#[apply(paused_test)]
async fn a_confirmation_is_audited_with_its_resource_and_its_answer() {
    for (ruling, verdict) in [(Ruling::Allow, "ask"), (Ruling::Deny("no".into()), "deny")] {
        let log = Log::default();
        let spec = allowing_all().approver(move |_: Action| ready(ruling.clone()));
        let (_kernel, root) = boot(builder().root(spec).auditor(crate::audit::auditor(&log)));
        let request = root.park();
        assert_eq!(request.cx.confirm(NOTES.on("diary")).await.is_ok(), verdict == "ask");
        request.succeed().await.unwrap();
        let record = format!("1.1 host test.run on notes.write:diary {verdict} => ok 0s");
        assert_eq!(log.take(), [record]);
    }
}

#[apply(paused_test)]
async fn g10_no_rule_matches_a_resource_that_is_put_to_the_approver_for_confirmation() {
    let (_kernel, root) = boot(builder());
    let stored = root.authority();
    let verdict = move |resource: &Resource| stored.check_resource(resource).verdict;
    assert_eq!(verdict(&NOTES.on("diary")), Verdict::Allow);
    let by_rules = move |action: Action| match verdict(&action.resources[0]) {
        Verdict::Allow => ready(Ruling::Allow),
        _ => ready(Ruling::Ask),
    };
    let request = root.open(ScopeSpec::new().approver(by_rules)).unwrap().park();
    let refusal = request.cx.confirm(NOTES.on("diary")).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Denied);
}
