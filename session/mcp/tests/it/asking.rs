//! Who is asked, and questions that are put within one request.

use std::future::ready;

use serde_json::{Value, json};
use tenure::{Action, Context, Handler, Permission, Ruling, Session};
use tenure_mcp::{Door, Settings};

use crate::support::*;

/// `test.save` asks. `test.twice` has an effect, wants a confirmation, and has another.
pub fn session(deeds: &Deeds, operator: Option<Ruling>) -> Session {
    let own = deeds.clone();
    let twice = Handler::define("test.twice").build(move |cx: Context, _: Object| {
        let deeds = own.clone();
        async move {
            deeds.commit(&cx, "before").await?;
            cx.confirm(Permission::new("test.twice").on("the\nrest")).await?;
            deeds.commit(&cx, "after").await
        }
    });
    let builder = Session::builder().handlers([deeds.handler("test.save"), twice]).ask("test.*");
    let with_operator = |it: tenure::SessionBuilder, ruling: Ruling| {
        it.approver(move |_: Action| ready(ruling.clone()))
    };
    operator.into_iter().fold(builder, with_operator).build().unwrap()
}

pub async fn eliciting(session: &Session, revision: Revision) -> Piped {
    let door = Door::new(session.scope().unwrap(), Settings::default());
    Piped::with(&door, revision, json!({"elicitation": {"form": {}}})).await
}

async fn question(client: &mut Piped) -> Value {
    let question = client.next().await;
    assert_eq!(question["method"], "elicitation/create", "{question}");
    question
}

async fn answer(client: &mut Piped, question: &Value, action: &str) {
    let answer = json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": action}});
    client.write(&answer).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn g10_only_an_accept_lets_the_request_run() {
    let deeds = Deeds::default();
    let session = session(&deeds, Some(Ruling::Allow));
    let mut client = eliciting(&session, Of2025).await;
    for (id, action) in (1..).zip(["decline", "cancel", "accept"]) {
        assert!(deeds.all().is_empty());
        client.send(id, "tools/call", call("test_save", json!({"a": "\u{202e}"}))).await.unwrap();
        let question = question(&mut client).await;
        let shown = "Allow guest to call test.save, this once?\nparams: {\"a\":\"\\u202e\"}";
        assert_eq!(question["params"]["message"], shown);
        answer(&mut client, &question, action).await;
        assert_eq!(client.next().await["result"]["isError"], action != "accept");
    }
    assert_eq!(deeds.all(), ["test.save"]);
}

#[tokio::test(start_paused = true)]
async fn one_request_may_ask_again_after_an_effect() {
    let deeds = Deeds::default();
    let session = session(&deeds, None);
    let mut client = eliciting(&session, Of2025).await;
    client.send(1, "tools/call", call("test_twice", json!({}))).await.unwrap();
    for shown in ["params: {}", "\naction: test.twice:the\\u000arest"] {
        let question = question(&mut client).await;
        assert!(question["params"]["message"].as_str().unwrap().contains(shown), "{question}");
        answer(&mut client, &question, "accept").await;
    }
    assert_eq!(client.next().await["result"]["isError"], false);
    assert_eq!(deeds.all(), ["before", "after"]);
}

#[tokio::test(start_paused = true)]
async fn g03_g05_a_cancel_or_the_expiry_withdraws_the_question_and_a_late_yes_runs_nothing() {
    let deeds = Deeds::default();
    let session = session(&deeds, None);
    let mut client = eliciting(&session, Of2025).await;
    for (id, cancels) in [(1, true), (2, false)] {
        client.send(id, "tools/call", call("test_save", json!({}))).await.unwrap();
        let question = question(&mut client).await;
        if cancels {
            client.write(&notice("cancelled", json!({"requestId": id}))).await.unwrap();
        }
        assert_eq!(client.next().await, notice("cancelled", json!({"requestId": question["id"]})));
        if !cancels {
            assert!(
                text(&client.next().await["result"]).contains("nobody approved it within 300s")
            );
        }
        answer(&mut client, &question, "accept").await;
        client.call("host_ping", json!({})).await;
    }
    assert!(deeds.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn g10_the_operator_is_asked_when_the_client_cannot_or_may_not_be() {
    let forms = json!({"elicitation": {}});
    let clients = [(json!({}), true), (json!({"elicitation": {"url": {}}}), true), (forms, false)];
    for revision in [Of2025, Of2026] {
        for (capabilities, elicit) in &clients {
            for operator in [None, Some(Ruling::Allow), Some(Ruling::Deny("no".into()))] {
                let (deeds, mut settings) = (Deeds::default(), Settings::default());
                settings.elicit = *elicit;
                let session = session(&deeds, operator.clone());
                let door = Door::new(session.scope().unwrap(), settings);
                let mut client = Piped::with(&door, revision, capabilities.clone()).await;
                let result = client.call("test_save", json!({})).await;
                let agreed = operator == Some(Ruling::Allow);
                assert_eq!(
                    (&result["isError"], deeds.all().len()),
                    (&json!(!agreed), agreed.into())
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn g10_an_error_in_place_of_an_answer_is_no_yes() {
    let deeds = Deeds::default();
    let session = session(&deeds, None);
    let mut client = eliciting(&session, Of2025).await;
    let replies =
        [("error", json!({"code": -1, "message": "no"})), ("result", json!({"action": "yes"}))];
    for (id, (member, value)) in (1..).zip(replies) {
        client.send(id, "tools/call", call("test_save", json!({}))).await.unwrap();
        let id = question(&mut client).await["id"].take();
        client.write(&json!({"jsonrpc": "2.0", "id": id, member: value})).await.unwrap();
        assert_eq!(failure(&client.next().await["result"])["kind"], "denied");
    }
}

#[tokio::test(start_paused = true)]
async fn g10_a_lease_asks_the_operator_since_no_request_of_the_client_owns_it() {
    let (keep, mut leases) = tokio::sync::mpsc::unbounded_channel();
    let lease =
        Handler::define("own.lease").needs_no_rule().build(move |cx: Context, _: Object| {
            ready(cx.lease(tenure::ScopeSpec::new()).map(|lease| keep.send(lease).unwrap()))
        });
    let session = session(&Deeds::default(), Some(Ruling::Deny("says the operator".into())));
    session.kernel().register(lease).unwrap();
    let mut client = eliciting(&session, Of2025).await;
    client.call("own_lease", json!({})).await;
    let denial = leases.recv().await.unwrap().call("test.save", json!({})).await.unwrap_err();
    assert!(denial.message().contains("says the operator"), "{denial}");
    client.call("host_ping", json!({})).await;
}

#[tokio::test(start_paused = true)]
async fn g10_an_expiry_ends_a_scope_that_may_not_go_on_unattended() {
    let session = session(&Deeds::default(), None);
    let spec = tenure::ScopeSpec::new().end_on_expired_approval();
    let scope = session.scope().unwrap().open(spec).unwrap();
    let door = Door::new(scope.clone(), Settings::default());
    let mut client = Piped::with(&door, Of2025, json!({"elicitation": {}})).await;
    client.send(1, "tools/call", call("test_save", json!({}))).await.unwrap();
    question(&mut client).await;
    within(scope.cancellation_token().cancelled()).await;
    assert_eq!(scope.revoked(), Some(tenure::Reason::Deadline));
}
