//! `client.sample`.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use tenure::{Context, Handler, Session, SessionBuilder};
use tenure_mcp::{Door, Settings, sampling_handler};

use crate::support::*;

pub fn prompt(text: &str) -> Value {
    json!({"messages": [{"role": "user", "content": text}], "max_tokens": 9})
}

pub fn said(text: &str) -> Value {
    let content = json!({"type": "text", "text": text});
    json!({"role": "assistant", "content": content, "model": "m", "stopReason": "endTurn"})
}

/// `test.steps` samples each of its `value`s, except that for `save` it has an effect.
fn builder(deeds: &Deeds) -> SessionBuilder {
    let deeds = deeds.clone();
    let steps = Handler::define("test.steps").build(move |cx: Context, steps: Vec<String>| {
        let deeds = deeds.clone();
        async move {
            let mut answers = Vec::new();
            for step in steps {
                match &*step {
                    "save" => deeds.commit(&cx, "save").await?,
                    text => answers.push(cx.call("client.sample", prompt(text)).await?),
                }
            }
            Ok(answers)
        }
    });
    Session::builder().handlers([steps, sampling_handler()]).allow("test.*")
}

async fn connect(builder: SessionBuilder, revision: Revision) -> (Session, Piped) {
    let session = builder.allow("client.sample").build().unwrap();
    let door = Door::new(session.scope().unwrap(), Settings::default());
    (session, Piped::with(&door, revision, json!({"sampling": {}})).await)
}

fn steps(steps: &[&str]) -> Value {
    call("test_steps", json!({"value": steps}))
}

/// Sends `call` again, with `answer` to the question in the reply `asked`.
async fn again(client: &mut Piped, mut call: Value, asked: &Value, answer: Value) -> Value {
    assert_eq!(asked["result"]["resultType"], "input_required", "{asked}");
    call["requestState"] = asked["result"]["requestState"].clone();
    call["inputResponses"] = json!({"sample": answer});
    client.ask("tools/call", call).await
}

#[tokio::test(start_paused = true)]
async fn the_request_waits_for_the_answer_or_for_the_refusal() {
    let (_session, mut client) = connect(builder(&Deeds::default()), Of2025).await;
    let refusal = json!({"code": -1, "message": "the user said no"});
    let mut results = Vec::new();
    for (id, (member, value)) in
        (1..).zip([("result", said("hi")), ("error", refusal), ("result", json!({}))])
    {
        client.send(id, "tools/call", steps(&["save", "hello"])).await.unwrap();
        let question = client.next().await;
        assert_eq!(question["method"], "sampling/createMessage");
        let messages = json!([{"role": "user", "content": {"type": "text", "text": "hello"}}]);
        assert_eq!(question["params"]["messages"], messages);
        client
            .write(&json!({"jsonrpc": "2.0", "id": question["id"], member: value}))
            .await
            .unwrap();
        results.push(client.next().await["result"].take());
    }
    let sampled = json!([{"text": "hi", "model": "m", "stop_reason": "endTurn"}]);
    assert_eq!(results[0]["structuredContent"]["result"], sampled);
    assert!(text(&results[1]).contains("the user said no"));
    assert_eq!(failure(&results[2])["code"], "refused");
}

#[tokio::test(start_paused = true)]
async fn g03_g05_a_cancel_or_the_expiry_withdraws_the_prompt_and_a_late_answer_runs_nothing() {
    let deeds = Deeds::default();
    let (_session, mut client) = connect(builder(&deeds), Of2025).await;
    for (id, cancels) in [(1, true), (2, false)] {
        client.send(id, "tools/call", steps(&["hello", "save"])).await.unwrap();
        let question = client.next().await["id"].take();
        if cancels {
            client.write(&notice("cancelled", json!({"requestId": id}))).await.unwrap();
        }
        assert_eq!(client.next().await, notice("cancelled", json!({"requestId": question})));
        if !cancels {
            assert_eq!(failure(&client.next().await["result"])["code"], "unanswered");
        }
        client.write(&json!({"jsonrpc": "2.0", "id": question, "result": said("")})).await.unwrap();
        client.call("host_ping", json!({})).await;
    }
    assert!(deeds.all().is_empty());
}

#[tokio::test(start_paused = true)]
async fn g06_across_requests_each_prompt_is_put_once_and_none_after_an_effect() {
    let deeds = Deeds::default();
    let (_session, mut client) = connect(builder(&deeds), Of2026).await;
    let call = steps(&["same", "same", "save"]);
    let mut reply = client.ask("tools/call", call.clone()).await;
    for answer in [said("one"), json!({"action": "accept"}), said("two")] {
        reply = again(&mut client, call.clone(), &reply, answer).await;
    }
    let answers = &reply["result"]["structuredContent"]["result"];
    assert_eq!([&answers[0]["text"], &answers[1]["text"]], ["one", "two"]);
    assert_eq!(deeds.all().len(), 1);

    let reply = client.ask("tools/call", steps(&["save", "hello"])).await;
    assert_eq!(failure(&reply["result"])["code"], "after_effect");
    assert_eq!(deeds.all().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn g07_an_answer_is_not_given_to_a_prompt_that_has_changed_since() {
    let runs = AtomicU32::new(0);
    let fickle = Handler::define("test.fickle").build(move |cx: Context, _: Object| {
        // They differ only past what an approver would be shown.
        let text = format!("{}{}", "x".repeat(10_000), runs.fetch_add(1, Ordering::Relaxed));
        async move { cx.call("client.sample", prompt(&text)).await }
    });
    let (_session, mut client) = connect(builder(&Deeds::default()).handler(fickle), Of2026).await;
    let call = call("test_fickle", json!({}));
    let asked = client.ask("tools/call", call.clone()).await;
    let reply = again(&mut client, call, &asked, said("old")).await;
    assert_eq!(reply["result"]["resultType"], "input_required");
}

#[tokio::test(start_paused = true)]
async fn g14_prompts_and_the_answers_in_a_ticket_are_bounded() {
    let (_session, mut client) = connect(builder(&Deeds::default()), Of2026).await;
    let call = steps(&["one", "two"]);
    let asked = client.ask("tools/call", call.clone()).await;
    let reply = again(&mut client, call, &asked, said(&"x".repeat(257 << 10))).await;
    assert_eq!(failure(&reply["result"])["kind"], "too_large");
    let reply = client.ask("tools/call", steps(&[&"x".repeat(6 << 20)])).await;
    assert!(text(&reply["result"]).contains("shorten it"), "{reply}");
}

#[tokio::test(start_paused = true)]
async fn g10_nobody_is_asked_without_a_rule_a_client_or_the_capability() {
    let session = builder(&Deeds::default()).build().unwrap();
    let door = Door::new(session.scope().unwrap(), Settings::default());
    let mut client = Piped::with(&door, Of2025, json!({"sampling": {}})).await;
    let reply = client.ask("tools/call", steps(&["hello"])).await;
    assert_eq!(failure(&reply["result"])["kind"], "denied");

    let session = builder(&Deeds::default()).allow("client.sample").build().unwrap();
    let scope = session.scope().unwrap();
    let error = scope.call("client.sample", prompt("hello")).await.unwrap_err();
    assert_eq!(error.code(), Some("no_client"));

    let mut client = Piped::connect(scope.clone(), Of2025).await;
    let reply = client.ask("tools/call", steps(&["hello"])).await;
    assert_eq!(failure(&reply["result"])["code"], "no_sampling");
    let mut client = Piped::connect(scope, Of2026).await;
    let reply = client.ask("tools/call", steps(&["hello"])).await;
    assert_eq!(reply["error"]["data"]["requiredCapabilities"], json!({"sampling": {}}));
    // A protocol error would not say that something has happened.
    let reply = client.ask("tools/call", steps(&["save", "hello"])).await;
    assert_eq!(failure(&reply["result"])["effect_started"], true);
}
