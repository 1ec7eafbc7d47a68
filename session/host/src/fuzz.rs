//! Fuzz checks of the JSON-RPC door's messages, and of a policy engine's replies.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use serde_json::{Value, json};
use tenure_support::fuzz::{is_json, tree};
use tenure_support::lines::Envelope;

use crate::policy::wire as policy;
use crate::rpc::message::{self, Line, Rejection};
use crate::rpc::scan;
use crate::{DoorLimits, ErrorKind, Ruling};

pub fn check_line(line: &[u8], max_nesting: usize) {
    assert!(is_json(message::id_in(&Envelope::of(line))));
    let mut limits = DoorLimits::default();
    (limits.max_nesting, limits.max_batch) = (max_nesting, 3);
    let read = message::split(line, &limits);
    let Ok(text) = str::from_utf8(line) else { return assert!(read.is_err()) };
    let is_deep = message::nests_deeper(line, max_nesting);
    match read {
        Ok(_) if is_deep || !is_json(text) => panic!("it should have been refused"),
        Ok(Line::Single(members)) => check_request(text, members),
        Ok(Line::Batch(batch)) => {
            assert!((1..=3).contains(&batch.len()));
            for text in batch.iter().map(|member| member.get()) {
                message::members(text).into_iter().for_each(|members| check_request(text, members));
            }
        }
        Err(Rejection(id, error)) => {
            assert!(is_json(&id));
            assert!(error.kind() != ErrorKind::ParseError || is_deep || !is_json(text));
        }
    }

    // Written anew, it has no member twice, so the tree shows all of its nesting.
    let Some(value) = tree(line) else { return };
    let is_deep = message::nests_deeper(value.to_string().as_bytes(), max_nesting);
    assert_eq!(is_deep, depth(&value) > max_nesting);
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "a", "params": value}).to_string();
    assert_eq!(scan::members(&request, max_nesting).is_some(), depth(&value) < max_nesting);
}

fn check_request(text: &str, members: scan::Members<'_>) {
    assert_eq!(Some(&members), message::read_members(text).as_ref());
    let message = message::parse(members);
    let Some(value) = tree(text) else { return };
    let is_valid = value["jsonrpc"] == "2.0"
        && value["method"].is_string()
        && matches!(value["id"], Value::Null | Value::Number(_) | Value::String(_))
        && matches!(value["params"], Value::Null | Value::Array(_) | Value::Object(_));
    assert_eq!(message.is_ok(), is_valid);
    let Ok(message) = message else { return };
    assert_eq!(value["method"], *message.method);
    assert_eq!(message.id.and_then(tree).as_ref(), value.get("id"));
    let params = if value["params"].is_null() { &json!({}) } else { &value["params"] };
    assert_eq!(tree(message.params).as_ref(), Some(params));
    if let Some(id) = message.id.filter(|_| value["id"].is_string()) {
        assert_eq!(message::id_key(id), message::id_key(&value["id"].to_string()));
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn check_policy(line: &[u8]) {
    let Ok(policy::Message::Reply { id, body }) = policy::parse(line) else { return };
    let (ruling, problem) = (body.ruling(), body.handshake_problem());
    assert!(problem.iter().all(|words| !words.contains(char::is_control)));
    let verdict = match ruling {
        Some(Ruling::Allow) => "allow",
        Some(Ruling::Ask) => "ask",
        Some(Ruling::Deny(words)) => return assert!(!words.contains(char::is_control)),
        _ => return,
    };
    let Some(reply) = tree(line.trim_ascii()) else { return };
    assert!(reply["id"] == id && reply["result"]["verdict"] == verdict);
    assert!(reply["error"].is_null() && reply["method"].is_null());
}
