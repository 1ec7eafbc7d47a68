//! The JSON-RPC door's framer, scanner and messages.

#![no_main]
#![allow(dead_code, reason = "the included files have more than is fuzzed")]

#[path = "../../../../session/host/src/rpc/frame.rs"]
mod frame;
#[path = "../../../../session/host/src/rpc/message.rs"]
mod message;
#[path = "../../../../session/host/src/rpc/scan.rs"]
mod scan;

use std::future::poll_fn;
use std::pin::Pin;

use serde_json::{Value, json};
use tenure::{DoorLimits, ErrorKind};
use tenure_fuzz::{Trickle, is_json, now, tree};

use frame::{Frame, Framer};
use message::{Line, Rejection};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [split, limit, bytes @ ..] = input else { return };
    check_frames(bytes, *split, usize::from(*limit));
    check_line(bytes, usize::from(limit % 8));
});

fn check_frames(bytes: &[u8], split: u8, limit: usize) {
    let (mut framer, mut input) = (Framer::new(limit), Trickle::new(bytes, split));
    let mut frames = Vec::new();
    while !framer.has_ended() {
        now(poll_fn(|cx| framer.poll_fill(cx, Pin::new(&mut input)))).unwrap();
        while let Some(frame) = framer.next() {
            frames.push(match frame {
                Frame::Line(line) => Ok(line.to_vec()),
                Frame::Oversize(head) => Err(head.to_vec()),
            });
        }
    }
    let expected = bytes.split(|byte| *byte == b'\n').filter_map(|line| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        match line.strip_suffix(b"\r").unwrap_or(line) {
            line if line.len() > limit => Some(Err(line[..limit].to_vec())),
            line => (!line.trim_ascii().is_empty()).then(|| Ok(line.to_vec())),
        }
    });
    assert_eq!(frames, Vec::from_iter(expected));
}

fn check_line(line: &[u8], max_nesting: usize) {
    assert!(is_json(message::leading_id(line)));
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
            assert!(is_json(id));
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
