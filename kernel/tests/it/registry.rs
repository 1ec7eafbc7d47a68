use crate::grants::SHELF;
use crate::support::*;

#[apply(paused_test)]
async fn a_handler_can_be_registered_while_the_kernel_runs_but_only_under_a_free_name() {
    let (kernel, root) = boot(builder());
    let refusal = root.call("test.new", json!(1)).await.unwrap_err();
    assert_error(&refusal, ErrorKind::UnknownMethod, "there is no method \"test.new\"");
    assert!(kernel.registration("test.new").is_none());

    assert_eq!(kernel.register(echo("test.new")).unwrap().handler().name(), "test.new");
    let duplicate = kernel.register(scripted("test.new")).unwrap_err();
    assert_eq!(duplicate.to_string(), "a handler named `test.new` is already registered");
    assert_eq!(root.call("test.new", json!("first")).await, Ok(json!("first")));

    let duplicate = builder().handler(echo("test.run")).build().unwrap_err();
    assert_eq!(duplicate, SetupError::DuplicateName("test.run".into()));
}

#[test]
fn a_handlers_name_must_be_one_that_rules_can_spell() {
    for name in ["", "a b", "a.*", "a:b", "a."] {
        let message = format!(
            "the handler `{name}` cannot be registered: \
             a name is words of letters, digits, `_` and `-`, joined by dots"
        );
        assert_eq!(builder().handler(echo(name)).build().unwrap_err().to_string(), message);
    }
}

#[apply(paused_test)]
async fn g03_g05_removal_revokes_the_handlers_requests_and_no_others() {
    let (kernel, root) = boot(builder());
    let scope = root.open(ScopeSpec::new()).unwrap();
    let other = scope.park_on(&["diary"]);
    let (direct, nested) = (scope.park(), other.cx.park());
    direct.cx.defer("slow", sleep(secs(2))).unwrap();

    let closing = kernel.registration("test.run").unwrap().remove();
    assert_eq!([direct.cx.revoked(), nested.cx.revoked()], [Some(Reason::Removed); 2]);
    let refusal = scope.start(|_| pending()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnknownMethod);
    assert_eq!(timed(closing).await, (Ok(()), 2));
    other.succeed().await.unwrap();
}

#[apply(paused_test)]
async fn g07_an_old_registration_does_not_touch_the_handler_that_took_its_name() {
    let (kernel, root) = boot(builder());
    let old = kernel.registration("test.run").unwrap();
    root.park().succeed().await.unwrap();
    old.remove().await.unwrap();
    kernel.register(old.handler().clone()).unwrap();
    let request = root.park();

    old.remove().await.unwrap();
    request.succeed().await.unwrap();
    root.park().succeed().await.unwrap();
}

#[test]
fn g10_a_rule_that_could_never_match_is_reported() {
    let shelve = Handler::define("diary.shelve")
        .covered_by(Permission::new("diary.all"))
        .also_uses(SHELF)
        .build(|_: Context, (): ()| async { Ok(()) });
    let (kernel, _root) = boot(builder().handler(shelve));
    let validate = |text| kernel.validate_rule(&Rule::new(Verdict::Allow, text).unwrap());
    for text in [
        "test.echo",
        "test.*",
        "diary.all",
        "notes.write",
        "notes.save:a",
        "notes.shelf",
        "notes.shelf:a",
        "notes.*:!",
    ] {
        assert_eq!(validate(text), Ok(()));
    }
    for (text, problem) in [
        ("test.ecko", "`test.ecko` names no known method (known: test.echo, test.run)"),
        ("tset.*", "`tset.*` names no known method (known: diary.*, notes.*, test.*)"),
        ("test.echo:a", "`test.echo` takes no resource; drop the colon"),
        ("diary.shelve:a", "`diary.shelve` takes no resource; drop the colon"),
        ("notes.shelf:!", "that is no prefix"),
    ] {
        assert_eq!(
            validate(text).unwrap_err().to_string(),
            format!("bad rule {text:?}: {problem}")
        );
    }
}

#[test]
fn g14_an_unknown_rule_lists_at_most_20_methods() {
    let (kernel, _root) = boot(builder().handlers((0..30).map(|n| echo(&format!("many.m{n}")))));
    let error = kernel.validate_rule(&Rule::new(Verdict::Deny, "many.x").unwrap()).unwrap_err();
    assert_eq!(error.to_string().matches("many.m").count(), 20);
}

#[apply(paused_test)]
async fn a_retired_handler_takes_no_requests_and_those_it_has_run_on_until_it_is_removed() {
    let (kernel, root) = boot(builder());
    let registration = kernel.registration("test.run").unwrap();
    let (finishing, lingering) = (root.park(), root.park());
    registration.retire();
    let refusal = root.start(|_| pending()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnknownMethod);
    finishing.succeed().await.unwrap();

    registration.remove().await.unwrap();
    assert_revoked(&lingering.error().await, Reason::Removed);
}

#[apply(paused_test)]
async fn a_handler_can_validate_a_rule_that_its_caller_wrote() {
    let (_kernel, root) = boot(builder());
    let parked = root.park();
    let validate = |text| parked.cx.validate_rule(&Rule::new(Verdict::Allow, text).unwrap());
    assert_eq!(validate("test.echo"), Ok(()));
    assert!(validate("test.ecko").unwrap_err().to_string().contains("names no known method"));
}
