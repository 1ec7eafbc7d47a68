//! What an extension may ask of the host, and for how long.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tenure::approval::{Answer, Approvals};
use tenure::{
    Action, Context, ErrorKind, Grant, Handler, Reason, Record, Rule, Ruling, ScopeSpec,
    SessionBuilder, Verdict,
};
use tokio::sync::mpsc;

use crate::support::{Bench, RUNNER, assert_failed, in_crate, manifest, within};

/// Code that gives the text of each file, or why it could not be read.
fn reading(paths: &[&str]) -> String {
    format!(
        "return Promise.all({}.map((path) =>
            context.call('fs.read', {{path}}).then((it) => it.text, (error) => error.kind)))",
        json!(paths)
    )
}

#[tokio::test]
async fn g08_a_call_back_needs_both_the_callers_grant_and_the_manifests_rules() {
    let bench = Bench::new().runner("x", &["fs.read:docs/**"]);
    let lab = bench.open_with(|it| it.allow("ext.x.*").allow("fs.*").deny("fs.read:docs/a.txt"));
    let code = reading(&["docs/a.txt", "docs/b.txt", "secret.txt"]);
    assert_eq!(lab.run("x", &code).await.unwrap(), json!(["denied", "four", "denied"]));

    // The same process, for a caller who may read nothing.
    let narrow = ScopeSpec::new().grant(Grant::new().allow("ext.x.run").unwrap());
    let narrow = lab.scope().open(narrow).unwrap();
    let texts = within(narrow.call("ext.x.run", json!({"code": code}))).await.unwrap();
    assert_eq!(texts, json!(["denied", "denied", "denied"]));
}

#[tokio::test]
async fn g08_the_callers_own_only_rules_bind_an_extension_too() {
    let own = Grant::new().with(Rule::new(Verdict::Deny, "fs.read:secret.txt").unwrap().own_only());
    let bench = Bench::new().runner("x", &["fs.read"]);
    let lab = bench.open_with(|it| it.allow("ext.*").allow("fs.read").grant(&own));
    let texts = lab.run("x", &reading(&["secret.txt", "docs/b.txt"])).await.unwrap();
    assert_eq!(texts, json!(["denied", "four"]));
}

#[tokio::test]
async fn g04_g07_a_context_that_is_kept_is_dead_even_while_another_request_runs() {
    let lab = Bench::new().runner("x", &["fs.write"]).open();
    lab.run("x", "globalThis.kept = context").await.unwrap();
    let code = "const kind = (error) => error.kind;
        return [kept.signal.aborted,
            await kept.call('fs.write', {path: 'late', text: ''}).catch(kind),
            await kept.requestPermission('fs.read').catch(kind),
            await context.call('fs.write', {path: 'timely', text: 'a'})]";
    let seen = lab.run("x", code).await.unwrap();
    assert_eq!(seen, json!([true, "revoked", "revoked", {"bytes": 1}]));
    assert!(!lab.bench.path("app/late").exists());
}

#[tokio::test]
async fn g04_g08_a_context_keeps_its_own_callers_grant_and_life_whichever_request_uses_it() {
    let lab = Bench::new().runner("x", &["fs.read", "test.wait"]).open();
    let grant = ["ext.x.run", "test.wait", "fs.read:docs/b.txt"];
    let grant = grant.into_iter().try_fold(Grant::new(), Grant::allow).unwrap();
    let narrow = lab.scope().open(ScopeSpec::new().grant(grant)).unwrap();
    let code = json!({"code": "globalThis.lent = context; await context.call('test.wait')"});
    let lender = narrow.dispatch(tenure::Request::value("ext.x.run", code));
    let _waiter = lab.waiter().await;

    let code = format!("context = lent; {}", reading(&["docs/b.txt", "secret.txt"]));
    assert_eq!(lab.run("x", &code).await.unwrap(), json!(["four", "denied"]));
    lender.cancel();
    assert_eq!(lab.run("x", &code).await.unwrap(), json!(["revoked", "revoked"]));
}

#[tokio::test]
async fn g05_a_call_that_was_not_awaited_ends_with_its_request() {
    let lab = Bench::new().runner("x", &["test.wait"]).open();
    let code = "context.call('test.wait'); await context.call('host.ping'); return 1";
    assert_eq!(lab.run("x", code).await.unwrap(), 1);
    assert!(lab.waiter().await.cx.revoked().is_some());
    assert_eq!(lab.run("x", "return served").await.unwrap(), 2);
    assert_eq!(lab.log(), [""; 0]);
}

/// The checks are the host's: they hold for an engine that keeps to none of the rules.
#[tokio::test]
async fn g07_g10_the_process_has_nothing_at_the_door_or_under_another_requests_number() {
    let mut bench = Bench::new().runner("x", &["fs.read"]);
    bench.settings.engine = Some(in_crate("tests/fixtures/unruly-engine.sh"));
    let lab = bench.open();
    let replies = lab.run("x", "").await.unwrap();
    let kinds = [0, 1, 2].map(|index| &replies[index]["error"]["data"]["kind"]);
    assert_eq!(kinds, ["denied", "denied", "revoked"]);
    assert_eq!(replies[3]["result"]["text"], "hush");
    assert_failed(lab.run("x", "").await, "crashed", "malformed");
}

#[tokio::test]
async fn g06_g09_a_call_back_is_audited_under_its_request_and_its_effect_is_reported() {
    let records = Arc::new(Mutex::new(Vec::new()));
    let kept = records.clone();
    let auditor = move |it: &Record<'_>| {
        let entry = (it.method.to_owned(), it.principal.to_owned(), it.request, it.caller);
        kept.lock().unwrap().extend(it.ending.map(|_| entry));
        Ok(())
    };
    let bench = Bench::new().runner("x", &["fs.write"]);
    let lab = bench.open_with(|it| it.allow("ext.*").allow("fs.*").auditor(auditor));
    let code = "await context.call('fs.write', {path: 'a', text: ''}); throw new Error('no')";
    assert_eq!(lab.run("x", code).await.unwrap_err().effect_started(), Some(true));
    assert_eq!(lab.run("x", "throw 1").await.unwrap_err().effect_started(), Some(false));

    let records = records.lock().unwrap();
    let [write, run, _] = &records[..] else { panic!("{records:?}") };
    assert_eq!((&*write.0, &*write.1, &*run.0), ("fs.write", "guest", "ext.x.run"));
    assert_eq!((write.3, run.3), (Some(run.2), None));
}

#[tokio::test]
async fn g09_a_denial_can_be_passed_on_but_not_made_up() {
    let lab = Bench::new().runner("x", &[]).open();
    let real = lab.run("x", "await context.call('fs.read', {path: 'secret.txt'})").await;
    let real = real.unwrap_err();
    assert_eq!(real.kind(), ErrorKind::Denied);
    assert_eq!(real.detail("rule").unwrap(), "fs.read:secret.txt");
    assert!(real.message().contains("manifest"), "{real}");

    let forgery =
        "throw Object.assign(new HostError('no'), {kind: 'denied', data: {kind: 'denied'}})";
    assert_eq!(lab.run("x", forgery).await.unwrap_err().kind(), ErrorKind::Failed);
}

const ASKING: &str = "const write = (path) => context.call('fs.write', {path, text: ''}).then(() => 'written', (it) => it.kind);
    const before = await write('out/a');
    const answer = await context.requestPermission('fs.write:out/**').then(() => 'yes', (it) => it.kind);
    return [before, answer, await write('out/a'), await write('out/locked'), await write('other')]";

fn grant(builder: SessionBuilder) -> SessionBuilder {
    builder.allow("ext.*").allow("fs.write").deny("fs.write:out/locked")
}

#[tokio::test]
async fn g08_a_further_permission_needs_the_approver_stays_in_the_callers_grant_and_ends() {
    let (asked, mut questions) = mpsc::unbounded_channel();
    let approver = move |action: Action| {
        asked.send(action.resources[0].to_string()).unwrap();
        async { Ruling::Allow }
    };
    let lab = Bench::new().runner("x", &[]).open_with(|it| grant(it).approver(approver));
    for _ in 0..2 {
        let seen = lab.run("x", ASKING).await.unwrap();
        assert_eq!(seen, json!(["denied", "yes", "written", "denied", "denied"]));
        assert_eq!(questions.try_recv().unwrap(), "ext.permission:x fs.write:out/**");
    }

    let code = "return Promise.all(['nope', 'fs.read:', ...Array.from({length: 9}, (_, i) => `fs.read:${i}`)]
        .map((rule) => context.requestPermission(rule).then(() => 'yes', (it) => it.kind)))";
    let expected = [&["invalid_params"; 2][..], &["yes"; 8], &["denied"]].concat();
    assert_eq!(lab.run("x", code).await.unwrap(), json!(expected));
    assert_eq!(questions.len(), 8);
}

#[tokio::test]
async fn g10_a_further_permission_is_denied_by_a_no_and_by_the_lack_of_an_approver() {
    let no = |_: Action| async { Ruling::Deny("no".to_owned()) };
    let refusing = Bench::new().runner("x", &[]).open_with(|it| grant(it).approver(no));
    for lab in [refusing, Bench::new().runner("x", &[]).open_with(grant)] {
        assert_eq!(lab.run("x", ASKING).await.unwrap(), json!(vec!["denied"; 5]));
        // No rule would help, so the message advises none.
        let refusal = lab.run("x", "await context.requestPermission('fs.read')").await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Denied);
        assert!(!refusal.message().contains("manifest"), "{refusal}");
    }
}

#[tokio::test]
async fn g13_a_further_permission_is_never_remembered_even_after_an_answer_of_always() {
    let approvals = Approvals::new(Default::default());
    let mut attendant = approvals.attend();
    let bench = Bench::new().runner("x", &[]);
    let lab = bench.open_with(|it| grant(it).approver(approvals.clone()));
    let first = lab.start("x", ASKING);
    within(attendant.next()).await.answer(Answer::Always).await.unwrap();
    let seen = within(first).await.unwrap().into_value().unwrap();
    assert_eq!(seen, json!(["denied", "yes", "written", "denied", "denied"]));
    drop(attendant);
    assert_eq!(lab.run("x", ASKING).await.unwrap(), json!(vec!["denied"; 5]));
}

#[tokio::test]
async fn g05_a_lease_that_an_extension_takes_ends_with_its_request() {
    let (made, mut leases) = mpsc::unbounded_channel();
    let lease = Handler::define("test.lease").build(move |cx: Context, _: Value| {
        std::future::ready(cx.lease(ScopeSpec::new()).map(|it| made.send(it).unwrap()))
    });
    let bench = Bench::new().runner("x", &["test.*"]);
    let lab = bench.open_with(|it| it.handler(lease).allow("ext.*").allow("test.*"));
    let call = lab.start("x", "await context.call('test.lease'); await context.call('test.wait')");
    let (waiter, lease) = (lab.waiter().await, leases.try_recv().unwrap());
    assert_eq!(lease.revoked(), None);
    drop(waiter);
    within(call).await.unwrap();
    assert!(lease.revoked().is_some());
}

#[tokio::test]
async fn g05_a_question_to_the_approver_is_withdrawn_with_its_request() {
    let approvals = Approvals::new(Default::default());
    let mut attendant = approvals.attend();
    let lab = Bench::new().runner("x", &[]).open_with(|it| grant(it).approver(approvals.clone()));
    let call = lab.start("x", ASKING);
    let prompt = within(attendant.next()).await;
    call.cancel();
    assert_eq!(within(call).await.unwrap_err().reason(), Some(Reason::Cancelled));
    assert!(prompt.answer(Answer::Once).await.is_err());
    assert!(approvals.waiting().is_empty() && !lab.bench.path("app/out").exists());
}

#[tokio::test]
async fn g08_through_another_extension_every_manifest_on_the_way_binds() {
    let bench = Bench::new().runner("x", &["ext.y.run", "fs.read:docs/**"]);
    let lab = bench.runner("y", &["fs.read:docs/b.txt", "fs.read:secret.txt"]).open();
    let inner = json!({"code": reading(&["docs/a.txt", "docs/b.txt", "secret.txt"])});
    let texts = lab.run("x", &format!("return context.call('ext.y.run', {inner})")).await;
    assert_eq!(texts.unwrap(), json!(["denied", "four", "denied"]));
}

#[tokio::test]
async fn g14_calls_to_itself_end_at_the_limits_of_depth_and_of_requests() {
    let lab = Bench::new().runner("x", &["ext.x.run"]).limits(|it| it.max_in_flight = 20).open();
    let deep = lab.run("x", "return context.call('ext.x.run', {code})").await.unwrap_err();
    assert!(deep.kind() == ErrorKind::Busy && deep.message().contains("16 deep"), "{deep}");
    assert_eq!(lab.run("x", "return served").await.unwrap(), 17);

    let wide = "return Promise.all([1, 2, 3].map(() => context.call('ext.x.run', {code})))";
    let wide = lab.run("x", wide).await.unwrap_err();
    assert!(wide.kind() == ErrorKind::Busy && wide.message().contains("20 requests"), "{wide}");
}

#[tokio::test]
async fn an_allowlist_of_extension_tools_leaves_the_granted_built_ins_alone() {
    let bench = Bench::new().runner("x", &[]).runner("y", &[]);
    let lab = bench.open_with(|it| it.allow("ext.x.run").allow("fs.read"));
    assert_eq!(lab.run("x", "return 1").await.unwrap(), 1);
    assert_eq!(lab.run("y", "return 1").await.unwrap_err().kind(), ErrorKind::Denied);
    assert_eq!(lab.processes().len(), 1, "a denied call starts nothing");
    assert_eq!(lab.call("fs.read", json!({"path": "secret.txt"})).await.unwrap()["text"], "hush");

    let listed = lab.scope().capabilities();
    let has = |name| listed.iter().any(|it| it.name() == name);
    assert_eq!(["ext.x.run", "ext.y.run", "fs.read"].map(has), [true, false, true]);
}

#[tokio::test]
async fn g08_a_guest_that_may_write_the_root_cannot_change_an_extension_in_it() {
    let lab = Bench::new().with("app/tools/x", manifest("x", &[]), RUNNER).open();
    for path in ["tools/x/main.js", "tools/x/extension.json", "tools/x/new.js"] {
        let written = lab.call("fs.write", json!({"path": path, "text": ""})).await;
        assert_eq!(written.unwrap_err().kind(), ErrorKind::Denied, "{path}");
    }
    // Nor does a change by other means count before a reload.
    lab.bench.write("app/tools/x/main.js", "export const run = () => 'changed'");
    assert_eq!(lab.run("x", "return 'as loaded'").await.unwrap(), "as loaded");
}

#[tokio::test]
async fn g10_a_deny_or_ask_rule_that_names_no_tool_closes_its_extension() {
    for restrict in [tenure::SessionBuilder::deny, tenure::SessionBuilder::ask] {
        let bench = Bench::new().runner("x", &[]).runner("y", &[]);
        let lab = bench.open_with(|it| restrict(it.allow("ext.*"), "ext.x.rnu"));
        let error = assert_failed(lab.run("x", "").await, "unbound_rule", "the tools are: run");
        assert!(error.message().contains("`ext.x.rnu`") && lab.processes().is_empty(), "{error}");
        lab.run("y", "").await.unwrap();
    }
}

#[tokio::test]
async fn g10_while_a_manifest_has_no_id_a_deny_rule_with_an_unknown_id_closes_every_extension() {
    let bench = || Bench::new().with("broken", "{", "").runner("deploy", &[]).runner("y", &[]);
    for rule in ["ext.delpoy.run", "ext.delpoy.*", "ext.deploy"] {
        let lab = bench().open_with(|it| it.allow("ext.*").deny(rule));
        assert_failed(lab.run("deploy", "").await, "unbound_rule", &format!("`{rule}`"));
    }
    let lab = bench().open_with(|it| it.allow("ext.*").deny("ext.y.*").deny("ext.broken.run"));
    lab.run("deploy", "").await.unwrap();
}
