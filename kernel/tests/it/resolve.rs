use std::sync::{Arc, Mutex};

use crate::gates::prompter;
use crate::support::*;

/// `notes.follow` writes to wherever `link` points when it is resolved.
fn follow(link: &Arc<Mutex<&'static str>>, log: &Log) -> Handler {
    let (link, log) = (link.clone(), log.clone());
    let resolve = move |_: Probe, (): ()| {
        let target = *link.lock().unwrap();
        log.push("resolved");
        let input = (target, log.on_drop("input dropped"));
        async move { Ok(Resolved::new(input).using(NOTES.on(target))) }
    };
    let definition = Handler::define("notes.follow").covered_by(NOTES).resolve(resolve);
    definition.build(|_: Context, (target, _)| async move { Ok(target) })
}

#[apply(paused_test)]
async fn the_body_gets_what_was_judged_and_only_an_approval_has_it_resolved_again() {
    let (link, log) = (Arc::new(Mutex::new("a")), Log::default());
    let (approver, mut prompts) = prompter();
    let spec = granting(&["allow notes.write:a", "ask notes.write:b"]).approver(approver);
    let (_kernel, root) = boot(builder().root(spec).handler(follow(&link, &log)));
    assert_eq!(root.call("notes.follow", json!(null)).await, Ok(json!("a")));
    assert_eq!(log.take(), ["resolved", "input dropped"]);

    *link.lock().unwrap() = "b";
    let call = root.dispatch(Request::text("notes.follow", "null"));
    prompts.recv().await.unwrap().1.send(Ruling::Allow).unwrap();
    assert_eq!(call.await.unwrap().into_value(), Ok(json!("b")));
    assert_eq!(log.take(), ["resolved", "input dropped", "resolved", "input dropped"]);
}

#[apply(paused_test)]
async fn g10_an_approval_does_not_cover_what_changed_during_the_wait() {
    let link = Arc::new(Mutex::new("harmless"));
    let (approver, mut prompts) = prompter();
    let spec = granting(&["ask notes.write"]).approver(approver);
    let (_kernel, root) = boot(builder().root(spec).handler(follow(&link, &Log::default())));
    let call = root.dispatch(Request::text("notes.follow", "null"));
    *link.lock().unwrap() = "diary";
    prompts.recv().await.unwrap().1.send(Ruling::Allow).unwrap();
    let message = "what was approved changed during the wait; ask again";
    assert_error(&call.await.unwrap_err(), ErrorKind::Denied, message);
}

#[apply(paused_test)]
async fn g10_a_caller_who_could_never_be_allowed_does_not_see_a_resolve_error() {
    let missing = Handler::define("notes.open")
        .covered_by(NOTES)
        .resolve(|_: Probe, (): ()| async { Err(Error::failed("not_found", "no such note")) })
        .build(|_: Context, ()| async { Ok(()) });
    let (_kernel, root) = boot(builder().handler(missing));
    for (rules, message) in [
        (&["allow notes.write:a"][..], "no such note"),
        (&["ask notes.write:a"], "no such note"),
        (&[], "`notes.open` is denied: no rule allows it; the rule `notes.write` would"),
    ] {
        let scope = root.open(granting(rules)).unwrap();
        assert_eq!(scope.call("notes.open", json!(null)).await.unwrap_err().message(), message);
    }
}

#[apply(paused_test)]
async fn g08_g10_a_request_needs_its_own_rule_as_well_as_one_for_each_resource() {
    const NETWORK: Permission = Permission::new("net.connect");
    let sync = Handler::define("notes.sync")
        .covered_by(NOTES)
        .also_uses(NETWORK)
        .resolve(|_: Probe, (): ()| async { Ok(Resolved::new(()).using(NETWORK.into())) })
        .build(|_: Context, ()| async { Ok(()) });
    let (_kernel, root) = boot(builder().handler(sync));
    for (rules, missing) in [
        (&["allow net.connect"][..], Some("notes.write")),
        (&["allow net.connect", "allow notes.write:a"], Some("notes.write")),
        (&["allow notes.sync"], Some("net.connect")),
        (&["allow notes.sync", "allow net.*"], None),
    ] {
        root.set_grant(grant(rules)).await.unwrap();
        let denial = root.call("notes.sync", json!(null)).await.err();
        assert_eq!(
            denial.map(|denial| denial.detail("rule").unwrap().clone()),
            missing.map(Value::from)
        );
    }
}

#[apply(paused_test)]
async fn g10_a_request_that_resolves_to_nothing_needs_a_rule_without_a_resource() {
    let (_kernel, root) = boot(builder());
    root.save(&[]).await.unwrap();
    let narrow = root.open(granting(&["allow notes.write:a"])).unwrap();
    narrow.save(&["a"]).await.unwrap();
    assert_eq!(narrow.save(&[]).await.unwrap_err().kind(), ErrorKind::Denied);
}

#[apply(paused_test)]
async fn g08_a_listing_runs_if_anything_could_be_allowed_and_leaves_out_the_rest() {
    let list = Handler::define("notes.list")
        .covered_by(NOTES)
        .resolve(|_: Probe, (): ()| async { Ok(Resolved::new(()).filtered()) })
        .build(|cx: Context, ()| async move {
            Ok("abc".chars().filter(|note| cx.allows(&NOTES.on(*note))).collect::<String>())
        });
    let (_kernel, root) = boot(builder().handler(list));
    for (rules, listed) in [
        (&["allow notes.write:a"][..], Some("a")),
        (&["allow notes.write", "deny notes.write:a", "ask notes.write:b"], Some("c")),
        (&["allow notes.write:a", "deny notes.write"], None),
        (&["ask notes.write:a"], Some("")),
        (&["ask notes.write"], None),
        (&[], None),
    ] {
        let outcome = root.open(granting(rules)).unwrap().call("notes.list", json!(null)).await;
        let expected = listed.map(Value::from).ok_or(ErrorKind::Denied);
        assert_eq!(outcome.map_err(|error| error.kind()), expected, "{rules:?}");
    }
}

#[apply(paused_test)]
async fn g04_g09_a_probe_sees_its_request_and_dies_with_it() {
    let kept = Arc::new(Mutex::new(None));
    let keep = kept.clone();
    let look = Handler::define("test.look")
        .resolve(move |probe: Probe, (): ()| {
            *keep.lock().unwrap() = Some(probe.clone());
            async move {
                probe.ensure_live()?;
                let verdict = probe.authority().check_resource(&NOTES.on("a")).verdict;
                let number = probe.blocking(|| 6).await? + probe.data::<i32>().unwrap();
                Ok(Resolved::new(format!(
                    "{} {} {verdict} {number}",
                    probe.id(),
                    probe.principal()
                )))
            }
        })
        .build(|_: Context, seen: String| async { Ok(seen) });
    let (_kernel, root) = boot(builder().handler(look).root(allowing_all().data(1_i32)));
    assert_eq!(root.call("test.look", json!(null)).await, Ok(json!("1.1 host allow 7")));
    let probe = kept.lock().unwrap().take().unwrap();
    assert_revoked(&probe.ensure_live().unwrap_err(), Reason::Settled);
}
