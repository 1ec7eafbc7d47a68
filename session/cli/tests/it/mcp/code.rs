//! tenure-mcp's `code_run`, with `tenure` as its engine.

use std::time::Duration;

use serde_json::{Value, json};
use tenure::{Context, Guest, Handler, Reason, Request, ScopeSpec, Session, SessionBuilder};
use tenure_mcp::{CodeRun, Door, Settings};
use tenure_testkit::{Trial, check_handler};
use tokio::sync::mpsc;

use super::clients::*;

fn code_run() -> CodeRun {
    tenure_js::init();
    let engine = env!("CARGO_BIN_EXE_tenure");
    CodeRun::new().guest(move |_| Guest::new([engine, "--tenure-js-engine"]).expose(engine))
}

fn builder() -> SessionBuilder {
    Session::builder().handler(code_run().max_output_bytes(1001).handler())
}

async fn run(client: &mut Piped, code: &str) -> Value {
    client.call("code_run", json!({"code": code})).await
}

#[tokio::test]
async fn g08_a_script_needs_no_rule_and_has_only_its_callers_authority() {
    let session = builder().handlers([echo("test.yes"), echo("test.no")]).allow("test.yes");
    let session = session.build().unwrap();
    let mut client = Piped::connect(session.scope().unwrap(), Of2026).await;
    let code = "for (const method of ['test.yes', 'test.no', 'code.run']) {
        console.log(await host.call(method, {code: '1'}).then(it => it.code, error => error.kind))
    }
    console.error('é')";
    let printed = json!({"stdout": "1\ndenied\ndenied\n", "stderr": "é\n", "truncated": false});
    assert_eq!(run(&mut client, code).await["structuredContent"], printed);
}

#[tokio::test]
async fn g14_output_is_cut_between_characters_and_the_script_goes_on() {
    let deeds = Deeds::default();
    let session = builder().handler(deeds.handler("test.save")).allow("test.*").build().unwrap();
    let mut client = Piped::connect(session.scope().unwrap(), Of2025).await;
    let result =
        run(&mut client, "console.log('é'.repeat(1e6)); await host.call('test.save', {})").await;
    let printed = json!({"stdout": "é".repeat(500), "stderr": "", "truncated": true});
    assert_eq!((&result["structuredContent"], deeds.all().len()), (&printed, 1));
}

#[tokio::test]
async fn g06_a_script_that_throws_tells_where_what_it_printed_and_whether_it_had_an_effect() {
    let deeds = Deeds::default();
    let session = builder().handler(deeds.handler("test.save")).allow("test.*").build().unwrap();
    let mut client = Piped::connect(session.scope().unwrap(), Of2025).await;
    for (first, effect_started) in [("", false), ("await host.call('test.save', {})", true)] {
        let code = format!("{first}\nconsole.log('so far')\nthrow new Error('oh no')");
        let result = run(&mut client, &code).await;
        assert_eq!(failure(&result)["code"], "script_error");
        assert_eq!(failure(&result)["effect_started"], effect_started);
        for part in ["oh no", "code.js:3", "so far"] {
            assert!(text(&result).contains(part), "{result}");
        }
    }
}

#[tokio::test]
async fn g05_a_scripts_calls_and_leases_end_with_its_request() {
    let ((wait, mut arrivals), (keep, mut leases)) = (wait(), mpsc::unbounded_channel());
    let lease = Handler::define("test.lease").build(move |cx: Context, _: Object| {
        let lease = cx.lease(ScopeSpec::new()).map(|lease| keep.send(lease).unwrap());
        async { lease }
    });
    let session = builder().handlers([wait, lease]).allow("test.*").build().unwrap();
    let mut client = Piped::connect(session.scope().unwrap(), Of2026).await;
    assert_eq!(run(&mut client, "await host.call('test.lease', {})").await["isError"], false);
    assert!(leases.recv().await.unwrap().revoked().is_some());

    let code = "await host.call('test.lease', {}); await host.call('test.wait', {})";
    client.send(1, "tools/call", call("code_run", json!({"code": code}))).await.unwrap();
    let (waiting, lease) = (arrivals.recv().await.unwrap(), leases.recv().await.unwrap());
    assert_eq!(lease.revoked(), None);
    client.write(&notice("cancelled", json!({"requestId": 1}))).await.unwrap();
    client.call("host_ping", json!({})).await;
    assert_eq!([waiting.revoked(), lease.revoked()], [Some(Reason::Cancelled); 2]);
}

#[tokio::test]
async fn a_script_is_rerun_for_its_first_question_and_never_after_an_effect() {
    let deeds = Deeds::default();
    let session = builder().handlers(["test.one", "test.two"].map(|name| deeds.handler(name)));
    let session = session.ask("test.*").build().unwrap();
    let door = Door::new(session.scope().unwrap(), Settings::default());
    let mut client = Piped::with(&door, Of2026, json!({"elicitation": {}})).await;
    let code = "await host.call('test.one', {})
        await host.call('test.two', {}).catch(error => console.log(error.message))";
    let asked = run(&mut client, code).await;
    assert!(deeds.all().is_empty());
    let again = answering(&asked, "code_run", json!({"code": code}), "accept");
    let reply = client.ask("tools/call", again).await;
    assert!(text(&reply["result"]).contains("as a tool of its own"), "{reply}");
    assert_eq!(deeds.all(), ["test.one"]);
}

#[tokio::test]
async fn g14_a_script_past_the_limit_waits_for_a_turn() {
    let (wait, mut arrivals) = wait();
    let session = Session::builder().handlers([wait, code_run().max_running(1).handler()]);
    let session = session.allow("test.*").build().unwrap();
    let scope = session.scope().unwrap();
    let script = || json!({"code": "await host.call('test.wait', {})"});
    let first = scope.dispatch(Request::value("code.run", script()));
    let revoker = first.revoker();
    tokio::spawn(first);
    let running = arrivals.recv().await.unwrap();

    // With a turn, even this script would be over long before its time is up.
    let empty = Request::value("code.run", json!({"code": ""}));
    let starved = scope.dispatch(empty.timeout(Duration::from_millis(500))).await;
    assert_eq!(starved.unwrap_err().reason(), Some(Reason::Deadline));
    assert_eq!(running.revoked(), None);
    revoker.revoke(Reason::Cancelled);
    scope.call("code.run", json!({"code": ""})).await.unwrap();
}

#[test]
fn g03_g05_g06_code_run_passes_the_handler_check() {
    let coverage = check_handler(|| {
        let deeds = Deeds::default();
        let code =
            "await host.call('test.save', {}); console.log(await host.call('test.save', {}))";
        Trial::new(code_run().handler(), json!({"code": code}))
            .beside([deeds.handler("test.save")])
            .allow("test.save")
            .real_time()
            .watch(move || deeds.all())
    });
    assert!(coverage.after_gate > 0 && coverage.after_effect > 0, "{coverage:?}");
}
