//! Each exchange that the JSON-RPC 2.0 specification gives as an example.

use std::sync::{Arc, Mutex};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tenure::{Context, Handler, Session};

use crate::support::replies_to;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Operands {
    Positional(i64, i64),
    Named { minuend: i64, subtrahend: i64 },
}

/// The replies to `line` without their messages, and the notifications that it delivered.
async fn exchange(line: impl ToString) -> (Vec<Value>, Vec<Value>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let listeners = ["update", "notify_hello", "notify_sum"].map(|name| {
        let heard = heard.clone();
        Handler::define(name).needs_no_rule().build(move |cx: Context, params: Value| {
            heard.lock().unwrap().push(json!([cx.method(), params]));
            async { Ok(()) }
        })
    });
    let open = |name: &str| Handler::define(name).needs_no_rule();
    let session = Session::builder()
        .handlers(listeners)
        .handler(open("subtract").build(|_: Context, operands: Operands| async move {
            let (Operands::Positional(a, b) | Operands::Named { minuend: a, subtrahend: b }) =
                operands;
            Ok(a - b)
        }))
        .handler(open("sum").build(|_: Context, terms: Vec<i64>| async move {
            tokio::task::yield_now().await;
            Ok(terms.iter().sum::<i64>())
        }))
        .handler(open("get_data").build(|_: Context, _: Value| async { Ok(("hello", 5)) }))
        .build()
        .unwrap();
    let replies = replies_to(&session, line.to_string()).await;
    let heard = heard.lock().unwrap().clone();
    (replies.into_iter().map(codes_only).collect(), heard)
}

fn codes_only(mut reply: Value) -> Value {
    if let Value::Array(batch) = reply {
        let mut batch: Vec<_> = batch.into_iter().map(codes_only).collect();
        batch.sort_by_key(|reply| reply["id"].to_string());
        return batch.into();
    }
    if let Some(error) = reply.get_mut("error") {
        assert!(error["message"].is_string());
        *error = error["code"].take();
    }
    reply
}

fn call(method: &str, params: Value, id: impl Into<Value>) -> Value {
    crate::support::request(id, method, params)
}

fn notice(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

fn result(value: impl Into<Value>, id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "result": value.into(), "id": id.into()})
}

fn error(code: i32, id: impl Into<Value>) -> Value {
    json!({"jsonrpc": "2.0", "error": code, "id": id.into()})
}

#[tokio::test]
async fn positional_and_named_params() {
    for (id, params, difference) in [
        (1, json!([42, 23]), 19),
        (2, json!([23, 42]), -19),
        (3, json!({"subtrahend": 23, "minuend": 42}), 19),
    ] {
        assert_eq!(exchange(call("subtract", params, id)).await.0, [result(difference, id)]);
    }
    let reordered =
        r#"{"id":4,"params":{"subtrahend":23,"minuend":42},"method":"subtract","jsonrpc":"2.0"}"#;
    assert_eq!(exchange(reordered).await.0, [result(19, 4)]);
}

#[tokio::test]
async fn a_notification_runs_and_gets_no_reply_even_if_it_fails() {
    let heard = vec![json!(["update", [1, 2, 3, 4, 5]])];
    assert_eq!(exchange(notice("update", json!([1, 2, 3, 4, 5]))).await, (vec![], heard));
    assert_eq!(exchange(json!({"jsonrpc": "2.0", "method": "foobar"})).await, (vec![], vec![]));
}

#[tokio::test]
async fn an_unknown_method() {
    let line = json!({"jsonrpc": "2.0", "method": "foobar", "id": "1"});
    assert_eq!(exchange(line).await.0, [error(-32601, "1")]);
}

#[tokio::test]
async fn invalid_json_alone_or_in_a_batch() {
    let alone = r#"{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]"#;
    let batch =
        format!(r#"[{}, {{"jsonrpc": "2.0", "method"]"#, call("sum", json!([1, 2, 4]), "1"));
    for line in [alone, &batch] {
        assert_eq!(exchange(line).await.0, [error(-32700, ())]);
    }
}

#[tokio::test]
async fn an_invalid_request_and_an_empty_batch() {
    for line in [json!({"jsonrpc": "2.0", "method": 1, "params": "bar"}), json!([])] {
        assert_eq!(exchange(line).await.0, [error(-32600, ())]);
    }
}

#[tokio::test]
async fn a_batch_of_things_that_are_no_requests() {
    assert_eq!(exchange("[1]").await.0, [json!([error(-32600, ())])]);
    assert_eq!(exchange("[1,2,3]").await.0, [json!(vec![error(-32600, ()); 3])]);
}

#[tokio::test]
async fn a_mixed_batch() {
    let (replies, heard) = exchange(json!([
        call("sum", json!([1, 2, 4]), "1"),
        notice("notify_hello", json!([7])),
        call("subtract", json!([42, 23]), "2"),
        {"foo": "boo"},
        call("foo.get", json!({"name": "myself"}), "5"),
        {"jsonrpc": "2.0", "method": "get_data", "id": "9"},
    ]))
    .await;
    let data = result(json!(["hello", 5]), "9");
    assert_eq!(
        replies,
        [json!([result(7, "1"), result(19, "2"), error(-32601, "5"), data, error(-32600, ())])]
    );
    assert_eq!(heard, [json!(["notify_hello", [7]])]);
}

#[tokio::test]
async fn a_batch_of_notifications_gets_no_reply() {
    let batch = json!([notice("notify_sum", json!([1, 2, 4])), notice("notify_hello", json!([7]))]);
    let (replies, heard) = exchange(batch).await;
    assert_eq!((replies.len(), heard.len()), (0, 2));
}
