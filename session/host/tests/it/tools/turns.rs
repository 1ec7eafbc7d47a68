#[expect(dead_code, reason = "its `main` only calls `chat`")]
#[path = "../../../examples/agent_loop.rs"]
mod agent_loop;

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::json;
use tenure::approval::{Answer, Approvals, Settings};
use tenure::tools::Toolbox;
use tenure::{
    Context, ErrorKind, Handler, Meter, Provider, Reason, Registrar, Scope, ScopeSpec, Session,
    SetupError,
};
use tokio::sync::Notify;

use super::{Object, serve};
use crate::support::settle;

/// `t.print` reports `lines` lines, begins an effect if told to, and then waits for good.
fn print() -> Handler {
    Handler::define("t.print").build(|cx: Context, params: Object| async move {
        for line in 0..params["lines"].as_u64().unwrap() {
            cx.progress(json!({"stream": "stdout", "text": format!("é line {line}\n")})).await?;
        }
        if params.contains_key("effect") {
            cx.effect(async {}).await?;
        }
        if !params.contains_key("finish") {
            pending::<()>().await;
        }
        Ok(())
    })
}

#[tokio::test]
async fn the_example_stops_a_build_in_mid_turn_and_then_uses_the_first_turns_server() {
    let messages = agent_loop::chat(&["start", "ask"]).await.unwrap();
    let said = |index: usize| messages[index]["content"].as_str().unwrap();
    assert!(said(2).starts_with('{'), "{}", said(2));
    assert!(
        said(3).contains("had begun to take effect") && said(3).ends_with("so far:\ncompiling\n")
    );
    assert!(said(6).contains("pong"), "{}", said(6));
    assert!(include_str!("../../../examples/agent_loop.rs").lines().count() <= 100);
}

#[tokio::test(start_paused = true)]
async fn g06_each_stopped_call_has_its_output_so_far_and_says_whether_it_had_begun() {
    let (_session, toolbox) = serve([print()]);
    let turn = toolbox.turn().unwrap();
    let quiet = tokio::spawn(turn.call_tool("t_print", json!({"lines": 0})));
    let loud = tokio::spawn(turn.call_tool("t_print", json!({"lines": 50_000, "effect": true})));
    let never_polled = turn.call_tool("t_print", json!({"lines": 1}));
    settle().await;
    turn.stop().await.unwrap();

    let (quiet, loud, late) = (quiet.await.unwrap(), loud.await.unwrap(), never_polled.await);
    for (result, begun) in [(&quiet, Some(false)), (&loud, Some(true)), (&late, None)] {
        let error = result.error().unwrap();
        assert_eq!((error.reason(), error.effect_started()), (Some(Reason::Cancelled), begun));
        assert_eq!(result.text().contains("had not begun to take effect"), begun != Some(true));
    }
    let text = loud.text();
    let (start, rest) = text.split_once("so far:\n").unwrap().1.split_once("\n[… ").unwrap();
    let (count, end) = rest.split_once(" bytes left out …]\n").unwrap();
    let all = String::from_iter((0..50_000).map(|line| format!("é line {line}\n")));
    assert!(text.len() <= 50_000 && all.starts_with(start) && all.ends_with(end));
    assert_eq!(start.len() + count.parse::<usize>().unwrap() + end.len(), all.len());
}

#[tokio::test(start_paused = true)]
async fn g04_all_progress_comes_in_order_before_its_calls_result() {
    let ((_session, toolbox), heard) = (serve([print()]), Arc::new(Mutex::new([vec![], vec![]])));
    let log = heard.clone();
    let turn = toolbox.turn().unwrap().on_progress(move |it| {
        log.lock().unwrap()[it.call].push(format!("{} {}", it.tool, it.text().unwrap()));
    });
    let check = async |call: usize,
                       lines: usize,
                       result: BoxFuture<'static, tenure::tools::ToolResult>| {
        let result = result.await;
        let expected = Vec::from_iter((0..lines).map(|line| format!("t_print é line {line}\n")));
        assert_eq!((result.is_error(), &heard.lock().unwrap()[call]), (false, &expected));
    };
    let [first, second] =
        [500, 3].map(|lines| turn.call_tool("t_print", json!({"lines": lines, "finish": 1})));
    tokio::join!(check(0, 500, first), check(1, 3, second));
}

#[tokio::test(start_paused = true)]
async fn g03_dropping_a_turn_stops_it_and_no_other() {
    let (_session, toolbox) = serve([print()]);
    let (dropped, other) = (toolbox.turn().unwrap(), toolbox.turn().unwrap());
    let [ended, mut running] =
        [&dropped, &other].map(|turn| tokio::spawn(turn.call_tool("t_print", json!({"lines": 1}))));
    settle().await;
    drop(dropped);
    assert_eq!(ended.await.unwrap().error().unwrap().kind(), ErrorKind::Revoked);
    settle().await;
    assert!((&mut running).now_or_never().is_none() && !other.is_stopped());
}

#[tokio::test(start_paused = true)]
async fn g05_a_stop_ends_a_prompt_and_does_not_wait_for_a_call_that_nobody_polls() {
    let approvals = Approvals::new(Settings::default());
    let builder = Session::builder().handler(print()).ask("t.print").approver(approvals.clone());
    let (session, mut attendant) = (builder.build().unwrap(), approvals.attend());
    let turn = session.toolbox().unwrap().turn().unwrap();
    let mut call = turn.call_tool("t_print", json!({"lines": 1, "effect": true}));
    assert!((&mut call).now_or_never().is_none());
    let prompt = attendant.next().await;

    turn.stop().await.unwrap();
    assert!(prompt.answer(Answer::Once).await.is_err());
    assert_eq!(call.await.error().unwrap().effect_started(), Some(false));
}

#[tokio::test(start_paused = true)]
async fn g05_a_turn_that_is_dropped_outside_the_runtime_still_cleans_up() {
    let cleaned = Arc::new(AtomicBool::new(false));
    let hold = Handler::define("t.hold").build_with(
        cleaned.clone(),
        |cleaned, cx: Context, _: Object| async move {
            let lease = cx.lease(ScopeSpec::new())?;
            lease.defer("note", move || {
                cleaned.store(true, Ordering::SeqCst);
                async { Ok(()) }
            })?;
            pending::<()>().await;
            Ok(())
        },
    );
    let (_session, toolbox) = serve([hold]);
    let turn = toolbox.turn().unwrap();
    let call = tokio::spawn(turn.call_tool("t_hold", ""));
    settle().await;
    std::thread::spawn(|| drop(turn)).join().unwrap();
    assert_eq!(call.await.unwrap().error().unwrap().reason(), Some(Reason::Cancelled));
    assert!(cleaned.load(Ordering::SeqCst));
}

#[tokio::test(start_paused = true)]
async fn g03_an_overrun_budget_stops_the_turn_and_wakes_whoever_waits_for_that() {
    let (session, _) = serve([print()]);
    let chat = session.scope().unwrap().open(ScopeSpec::new()).unwrap();
    let turn = Toolbox::new(chat.clone()).turn().unwrap();
    let call = tokio::spawn(turn.call_tool("t_print", json!({"lines": 1})));
    let stopped = tokio::spawn(turn.stopped());
    chat.set_budget(Meter::TOKENS, 10);
    chat.spend(Meter::TOKENS, 10);
    settle().await;
    assert!(!stopped.is_finished());

    chat.spend(Meter::TOKENS, 1);
    stopped.await.unwrap();
    let result = call.await.unwrap();
    assert_eq!(result.error().unwrap().reason(), Some(Reason::Budget));
    assert!(result.text().ends_with("so far:\né line 0\n"), "{result}");
}

/// What one call of `t.start` has done.
#[derive(Default)]
struct Trace {
    reported: AtomicBool,
    changed: AtomicBool,
    lease: OnceLock<Scope>,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn g06_a_result_tells_what_happened_wherever_a_stop_or_a_close_lands() {
    let start = Handler::define("t.start").build(|cx: Context, _: Object| async move {
        let trace = cx.data::<Arc<Trace>>().unwrap().clone();
        cx.progress(json!("starting")).await?;
        trace.reported.store(true, Ordering::SeqCst);
        tokio::task::yield_now().await;
        trace.lease.set(cx.lease(ScopeSpec::new())?).unwrap();
        tokio::task::yield_now().await;
        cx.effect(async { trace.changed.store(true, Ordering::SeqCst) }).await?;
        tokio::task::yield_now().await;
        Ok(())
    });
    let (session, _) = serve([start]);
    for round in 0..2000 {
        let trace = Arc::new(Trace::default());
        let chat = session.scope().unwrap().open(ScopeSpec::new().data(trace.clone())).unwrap();
        let turn = Toolbox::new(chat.clone()).turn().unwrap();
        let call = tokio::spawn(turn.call_tool("t_start", ""));
        let (closes, scope) = (round % 3 == 0, chat.clone());
        let stop = tokio::spawn(async move {
            for _ in 0..round % 11 {
                tokio::task::yield_now().await;
            }
            let closing = closes.then(|| tokio::spawn(async move { scope.close().await }));
            if round % 2 == 0 {
                tokio::task::yield_now().await;
            }
            turn.stop().await.unwrap();
            closing
        });
        if let Some(closing) = stop.await.unwrap() {
            closing.await.unwrap().unwrap();
        }
        let changed = trace.changed.load(Ordering::SeqCst);

        let result = call.await.unwrap();
        let stands = trace.lease.get().is_some_and(|lease| lease.revoked().is_none());
        assert_eq!(stands, !result.is_error() && !closes, "{result}");
        assert_eq!(changed, trace.changed.load(Ordering::SeqCst));
        if let Some(error) = result.error() {
            assert_eq!(error.effect_started() == Some(true), changed, "{result}");
            assert_eq!(result.text().ends_with("starting"), trace.reported.load(Ordering::SeqCst));
        }
        chat.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_stopped_command_has_the_start_and_the_true_end_of_its_output() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Session::builder().handlers(tenure_exec::handlers()).root(folder.path());
    let (session, printed) = (builder.allow("exec.run").build().unwrap(), Arc::new(Notify::new()));
    let signal = printed.clone();
    let turn = session.toolbox().unwrap().turn().unwrap().on_progress(move |it| {
        if it.text().unwrap().ends_with('!') {
            signal.notify_one();
        }
    });
    let argv = ["sh", "-c", "seq 400000; printf !; sleep 600"];
    let call = tokio::spawn(turn.call_tool("exec_run", json!({"argv": argv})));
    printed.notified().await;
    turn.stop().await.unwrap();
    let text = call.await.unwrap().text();
    assert!(text.contains("so far:\n1\n2\n") && text.ends_with("\n399999\n400000\n!"));
}

struct Silent;

impl Provider for Silent {
    fn prefix(&self) -> &str {
        "t.far"
    }

    fn attach(&self, _: Registrar) -> Result<(), SetupError> {
        Ok(())
    }

    fn stand_in(&self, _: &str) -> Option<Handler> {
        None
    }

    async fn discover(&self) {
        pending().await
    }
}

#[tokio::test(start_paused = true)]
async fn g05_a_stop_ends_a_call_that_waits_for_a_provider_to_list_its_tools() {
    let session = Session::builder().provider(Silent).allow("t.far.*").build().unwrap();
    let turn = session.toolbox().unwrap().turn().unwrap();
    let mut call = turn.call_tool("t_far_get", "{}");
    assert!((&mut call).now_or_never().is_none());
    turn.stop().await.unwrap();
    assert_eq!(call.now_or_never().unwrap().error().unwrap().reason(), Some(Reason::Cancelled));
}
