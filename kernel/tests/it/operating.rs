//! What an operator and an approver get: the live tree, denial limits and params.

use crate::gates::prompter;
use crate::support::*;

fn limit(repeated: Option<u32>, total: Option<u32>) -> ScopeSpec {
    let mut limit = DenialLimit::default();
    (limit.repeated, limit.total) = (repeated, total);
    granting(&["allow test.*", "allow notes.write:open"]).denial_limit(limit)
}

#[apply(paused_test)]
async fn the_tree_shows_scopes_requests_leases_and_labels_in_order() {
    let (_kernel, root) = boot(builder());
    let job = root.open(ScopeSpec::new().principal("job")).unwrap();
    job.label("guest 7");
    let (first, second) = (job.park_on(&["diary"]), job.park());
    first.cx.label("process 8");
    first.cx.effect(async {}).await.unwrap();
    let lease = second.cx.lease(ScopeSpec::new()).unwrap();
    lease.revoke(Reason::Budget);
    let kept = second.cx.lease(ScopeSpec::new()).unwrap();

    let [branch] = &root.inspect().children[..] else { panic!() };
    assert_eq!(branch.labels, ["guest 7"]);
    assert!(matches!(&branch.owner, Owner::Scope { id, principal, leased_by: None, .. }
        if *id == job.id() && &**principal == "job"));
    let [one, two, leased] = &branch.children[..] else { panic!("{branch:#?}") };
    assert!(
        matches!(&one.owner, Owner::Request { id, method, resources, effect_started: true, .. }
        if *id == first.cx.id() && &**method == "notes.save" && *resources == [NOTES.on("diary")])
    );
    assert_eq!((&one.labels[..], one.revoked), (&["process 8".to_owned()][..], None));
    assert!(
        matches!(two.owner, Owner::Request { effect_started: false, .. })
            && two.children.is_empty()
    );
    assert!(matches!(&leased.owner, Owner::Scope { id, leased_by: Some(by), .. }
        if *id == kept.id() && &**by == "test.run"));
}

#[apply(paused_test)]
async fn g03_g07_revoking_a_branch_cuts_it_alone_and_waits_for_it() {
    let (_kernel, root) = boot(builder());
    let (cut, spared) = (root.park(), root.park());
    cut.cx.defer("slow", sleep(secs(2))).unwrap();
    let branch = root.inspect().children.remove(0);
    let quiet = branch.revoke(Reason::Cancelled);
    assert_eq!((cut.cx.revoked(), spared.cx.revoked()), (Some(Reason::Cancelled), None));
    assert_eq!(root.inspect().children[0].revoked, Some(Reason::Cancelled));
    assert_eq!(timed(quiet).await, (Ok(()), 2));

    let successor = root.park();
    branch.revoke(Reason::Cancelled).await.unwrap();
    assert_eq!(successor.cx.revoked(), None);
}

#[apply(paused_test)]
async fn a_scope_closes_at_its_limit_of_repeated_or_total_denials() {
    let (_kernel, root) = boot(builder());
    for (spec, notes) in
        [(limit(Some(2), None), ["a", "b", "a"]), (limit(Some(9), Some(3)), ["a", "b", "c"])]
    {
        let scope = root.open(spec).unwrap();
        let connection = scope.open(ScopeSpec::new()).unwrap();
        for note in notes {
            connection.save(&["open"]).await.unwrap();
            connection.park().fail().await;
            let tolerant = connection.park();
            tolerant.cx.save(&[note]).await.unwrap_err();
            assert_eq!(scope.revoked(), None);
            assert_eq!(connection.save(&[note]).await.unwrap_err().kind(), ErrorKind::Denied);
        }
        assert_eq!((scope.revoked(), root.revoked()), (Some(Reason::Closed), None));
    }
}

#[apply(paused_test)]
async fn g14_only_so_many_denials_are_remembered() {
    let (_kernel, root) = boot(builder());
    for (others, closes) in [(1023, true), (1024, false)] {
        let scope = root.open(limit(Some(2), None)).unwrap();
        for note in (0..=others).chain([0]) {
            scope.save(&[&note.to_string()]).await.unwrap_err();
        }
        assert_eq!(scope.revoked().is_some(), closes);
    }
}

#[apply(paused_test)]
async fn g14_an_approver_sees_the_params_cut_visibly() {
    let (_kernel, root) = boot(builder());
    let (shown, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let approver = move |action: Action| {
        shown.send(action.params).unwrap();
        async { Ruling::Allow }
    };
    let scope = root.open(granting(&["ask test.echo"]).approver(approver)).unwrap();
    scope.dispatch(Request::text("test.echo", "[1, 2]")).await.unwrap();
    assert_eq!(&*seen.recv().await.unwrap(), "[1, 2]");
    scope.call("test.echo", json!("é".repeat(5000))).await.unwrap();
    assert_eq!(*seen.recv().await.unwrap(), format!("\"{}… [1811 more bytes]", "é".repeat(4095)));
}

#[test]
fn g10_a_broad_ask_holds_back_a_sensitive_resource_and_does_not_open_one() {
    let (_kernel, root) = boot(builder());
    let vault = NOTES.on("vault").only_by_rules_that(|pattern| pattern == "vault");
    for (rules, verdict) in [
        (&["ask notes.write", "allow notes.write:vault"][..], Verdict::Ask),
        (&["ask notes.write:vault"], Verdict::Ask),
        (&["ask notes.write", "allow notes.*"], Verdict::Deny),
    ] {
        root.set_grant(grant(rules));
        assert_eq!(root.authority().check_resource(&vault).verdict, verdict, "{rules:?}");
    }
}

#[apply(paused_test)]
async fn g03_an_action_is_wanted_until_its_request_is_revoked() {
    let (_kernel, root) = boot(builder());
    let (gate, mut prompts) = prompter();
    let scope = root.open(ScopeSpec::new().gate(gate)).unwrap();
    let (call, (action, _answer)) = (scope.ping(), prompts.recv().await.unwrap());
    assert!(action.is_wanted());
    scope.revoke(Reason::Closed);
    assert!(!action.is_wanted());
    call.await.unwrap_err();
    assert!(!action.is_wanted());
}

#[apply(paused_test)]
async fn denials_of_different_resources_are_no_repeats_whoever_denies_them() {
    let mut limit = DenialLimit::default();
    limit.repeated = Some(3);
    let gate = |action: Action| async move {
        let is_secret = action.resources.iter().any(|it| it.as_str().starts_with("secret"));
        if is_secret { Ruling::Deny("no".to_owned()) } else { Ruling::Allow }
    };
    let (_kernel, root) = boot(builder().root(allowing_all().gate(gate).denial_limit(limit)));
    for number in 0..3 {
        let [secret, open] = ["secret", "open"].map(|it| format!("{it} {number}"));
        root.save(&["shared", &secret]).await.unwrap_err();
        root.park_on(&[&open]).end_with(Err(Error::denied("no"))).await.unwrap_err();
        let passed_on = |cx: Context| async move { cx.save(&[&secret]).await?.into_value() };
        assert_eq!(root.start(passed_on).await.unwrap_err().kind(), ErrorKind::Denied);
    }
    for _ in 0..3 {
        assert_eq!(root.revoked(), None);
        root.save(&["secret"]).await.unwrap_err();
    }
    assert_eq!(root.revoked(), Some(Reason::Closed));
}

#[apply(paused_test)]
async fn g10_a_gate_or_an_approver_that_is_busy_lets_nothing_through_and_denies_nothing() {
    let mut limit = DenialLimit::default();
    limit.total = Some(1);
    let busy = |action: Action| async move { action.busy("too many wait") };
    let asking = granting(&["ask test.echo"]).approver(busy);
    for spec in [allowing_all().gate(busy), asking] {
        let (_kernel, root) = boot(builder().root(spec.denial_limit(limit)));
        assert_error(&root.ping().await.unwrap_err(), ErrorKind::Busy, "too many wait");
        assert_eq!(root.revoked(), None);
    }
}

#[apply(paused_test)]
async fn g10_being_busy_is_said_of_one_ruling_also_when_gates_are_only_consulted() {
    let (_kernel, root) = boot(builder());
    let busy = root.open(ScopeSpec::new().gate(|it: Action| async move { it.busy("full") }));
    let consulted = busy.unwrap().consult_gates("test.echo", Vec::new()).await;
    assert_error(&consulted.unwrap_err(), ErrorKind::Busy, "full");

    let recovers = |action: Action| async move {
        drop(action.busy("full"));
        Ruling::Allow
    };
    let spec = ScopeSpec::new().gate(recovers).gate(|_| async { Ruling::Deny("no".into()) });
    assert_eq!(root.open(spec).unwrap().ping().await.unwrap_err().kind(), ErrorKind::Denied);
}
