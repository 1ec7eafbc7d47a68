//! Questions that span two requests.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tenure::{Context, DenialLimit, Grant, Handler, Permission, Probe, Resolved, Ruling, Session};
use tenure_mcp::{Door, Settings};

use crate::asking::{eliciting, session};
use crate::support::*;

async fn assert_refused(client: &mut Piped, call: Value, why: &str) {
    let reply = client.ask("tools/call", call).await;
    assert!(reply["error"]["message"].as_str().is_some_and(|it| it.contains(why)), "{reply}");
}

#[tokio::test(start_paused = true)]
async fn g04_g07_the_first_request_settles_and_its_ticket_serves_once() {
    let deeds = Deeds::default();
    let session = session(&deeds, None);
    let mut client = eliciting(&session, Of2026).await;
    client.call("host_ping", json!({})).await;
    let at_rest = format!("{:?}", session.scope().unwrap().inspect());
    let asked = client.call("test_save", json!({})).await;
    assert_eq!(format!("{:?}", session.scope().unwrap().inspect()), at_rest);
    assert!(deeds.all().is_empty());

    let again = answering(&asked, "test_save", json!({}), "accept");
    assert_eq!(client.ask("tools/call", again.clone()).await["result"]["isError"], false);
    assert_refused(&mut client, again, "has been used").await;
    assert_eq!(deeds.all(), ["test.save"]);
}

#[tokio::test(start_paused = true)]
async fn g10_g13_a_ticket_is_for_one_call_of_one_client_and_expires() {
    let deeds = Deeds::default();
    let session = session(&deeds, Some(Ruling::Allow));
    let door = Door::new(session.scope().unwrap(), Settings::default());
    let mut client = Piped::with(&door, Of2026, json!({"elicitation": {}})).await;
    let mut stranger = Piped::with(&door, Of2026, json!({"elicitation": {}})).await;
    // They differ only past what the question shows.
    let [shown, other] = ["a", "b"].map(|end| json!({"text": "x".repeat(10_000) + end}));
    for (name, arguments) in [("test_save", &other), ("test_twice", &shown)] {
        let asked = client.call("test_save", shown.clone()).await;
        let again = answering(&asked, name, arguments.clone(), "accept");
        assert_refused(&mut client, again, "another tool or other arguments").await;
    }

    let asked = client.call("test_save", json!({})).await;
    let again = answering(&asked, "test_save", json!({}), "accept");
    assert_refused(&mut stranger, again.clone(), "unknown").await;
    let mut unticketed = again.clone();
    unticketed.as_object_mut().unwrap().remove("requestState");
    assert_eq!(
        client.ask("tools/call", unticketed).await["result"]["resultType"],
        "input_required"
    );
    tokio::time::advance(Duration::from_secs(300)).await;
    assert_refused(&mut client, again, "expired").await;

    let asked = client.call("test_save", json!({})).await;
    let reply =
        client.ask("tools/call", answering(&asked, "test_save", json!({}), "decline")).await;
    assert_eq!(failure(&reply["result"])["kind"], "denied");

    let asked = client.call("test_save", json!({})).await;
    drop(session.scope().unwrap().set_grant(Grant::new()));
    let reply = client.ask("tools/call", answering(&asked, "test_save", json!({}), "accept")).await;
    assert_eq!(failure(&reply["result"])["kind"], "denied");
    assert!(deeds.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn g10_a_yes_does_not_cover_a_resource_that_has_changed_since() {
    const FILES: Permission = Permission::new("test.open").matched_exactly();
    let target = Arc::new(Mutex::new("notes"));
    let link = target.clone();
    let open = Handler::define("test.open")
        .covered_by(FILES)
        .resolve(move |_: Probe, _: Object| {
            let target = *link.lock().unwrap();
            async move { Ok(Resolved::new(target).using(FILES.on(target))) }
        })
        .build(|_: Context, target: &'static str| async move { Ok(target) });
    let session = Session::builder().handler(open).ask("test.open").build().unwrap();
    let mut client = eliciting(&session, Of2026).await;
    let asked = client.call("test_open", json!({})).await;
    *target.lock().unwrap() = "secrets";
    let reply = client.ask("tools/call", answering(&asked, "test_open", json!({}), "accept")).await;
    assert!(reply["result"]["inputRequests"].to_string().contains("test.open:secrets"), "{reply}");
}

#[tokio::test(start_paused = true)]
async fn answers_add_up_over_rounds_and_no_question_counts_as_a_denial() {
    let thorough = Handler::define("test.thorough").build(|cx: Context, _: Object| async move {
        let step = Permission::new("test.thorough").on("the same step");
        cx.confirm(step.clone()).await?;
        cx.confirm(step).await
    });
    let mut limit = DenialLimit::default();
    limit.total = Some(1);
    let session = Session::builder().handler(thorough).ask("test.*").denial_limit(limit);
    let session = session.build().unwrap();
    let mut client = eliciting(&session, Of2026).await;
    let mut result = client.call("test_thorough", json!({})).await;
    for _ in 0..3 {
        let again = answering(&result, "test_thorough", json!({}), "accept");
        result = client.ask("tools/call", again).await["result"].take();
    }
    assert_eq!(result["isError"], false, "{result}");
}

#[tokio::test(start_paused = true)]
async fn g06_a_question_after_an_effect_goes_to_the_operator_and_nothing_is_rerun() {
    for (operator, done) in [(None, &["before"][..]), (Some(Ruling::Allow), &["before", "after"])] {
        let deeds = Deeds::default();
        let session = session(&deeds, operator.clone());
        let mut client = eliciting(&session, Of2026).await;
        let asked = client.call("test_twice", json!({})).await;
        let reply =
            client.ask("tools/call", answering(&asked, "test_twice", json!({}), "accept")).await;
        assert_eq!(deeds.all(), done);
        if operator.is_none() {
            assert_eq!(failure(&reply["result"])["effect_started"], true);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn g14_past_the_limit_the_oldest_ticket_goes() {
    let (deeds, mut settings) = (Deeds::default(), Settings::default());
    settings.approvals.max_waiting = 1;
    let session = session(&deeds, None);
    let door = Door::new(session.scope().unwrap(), settings);
    let mut client = Piped::with(&door, Of2026, json!({"elicitation": {}})).await;
    let old = client.call("test_save", json!({})).await;
    let new = client.call("test_save", json!({})).await;
    assert_refused(&mut client, answering(&old, "test_save", json!({}), "accept"), "unknown").await;
    client.ask("tools/call", answering(&new, "test_save", json!({}), "accept")).await;
    assert_eq!(deeds.all(), ["test.save"]);
}

#[tokio::test(start_paused = true)]
async fn g14_after_32_answers_a_question_goes_to_the_operator() {
    for operator in [None, Some(Ruling::Allow)] {
        let nagging = Handler::define("own.nag").needs_no_rule();
        let nagging = nagging.build(|cx: Context, _: Object| async move {
            for step in 0..33 {
                cx.confirm(Permission::new("own.nag").on(format!("step {step}"))).await?;
            }
            Ok(())
        });
        let session = session(&Deeds::default(), operator.clone());
        session.kernel().register(nagging).unwrap();
        let mut client = eliciting(&session, Of2026).await;
        let mut result = client.call("own_nag", json!({})).await;
        for _ in 0..32 {
            let again = answering(&result, "own_nag", json!({}), "accept");
            result = client.ask("tools/call", again).await["result"].take();
        }
        assert_eq!(result["isError"], operator.is_none(), "{result}");
        assert_eq!(text(&result).contains("as often as it may"), operator.is_none());
    }
}
