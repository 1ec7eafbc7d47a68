//! The lines and messages of the MCP door, and of the MCP proxy.

#![no_main]
#![allow(dead_code, reason = "the included files have more than is fuzzed")]

extern crate tenure_fuzz as tokio;

#[path = "../../../../session/mcp/src/stdio/lines.rs"]
mod door;
#[path = "../../../../handlers/mcp/src/link/lines.rs"]
mod proxy;
#[path = "../../../../session/mcp/src/wire.rs"]
mod wire;

use rmcp::model::{JsonRpcMessage, RequestId};
use rmcp::transport::Transport;
use serde_json::json;
use tenure::DoorLimits;
use tenure_fuzz::{Trickle, io, now, tree};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, split, limit, bytes @ ..] = input else { return };
    let limit = 2 * usize::from(*limit);
    match mode % 3 {
        0 => check_door_lines(bytes, *split, limit),
        1 => check_door_message(bytes, limit),
        _ => check_proxy(bytes, *split, limit),
    }
});

fn check_door_lines(bytes: &[u8], split: u8, limit: usize) {
    let mut input = io::BufReader::new(Trickle::new(bytes, split));
    for expected in bytes.split_inclusive(|byte| *byte == b'\n') {
        match now(door::next(&mut input, limit)).unwrap().expect("a line is lost") {
            door::Line::Whole(line) => assert!(line == expected && line.len() <= limit + 5),
            door::Line::Oversize { head, tail } => {
                assert!(expected.starts_with(&head) && expected.ends_with(&tail));
                assert!(head.len() > limit && head.len() <= limit + 5);
            }
        }
    }
    assert!(now(door::next(&mut input, limit)).unwrap().is_none());
}

fn check_door_message(bytes: &[u8], limit: usize) {
    let mut limits = DoorLimits::default();
    (limits.max_frame_bytes, limits.max_nesting) = (limit, 6);
    let value = tree(bytes);
    match wire::decode(bytes, &limits) {
        Ok(message) => {
            assert!(bytes.len() <= limit && limits.allows_nesting_of(bytes));
            let value = value.as_ref().expect("it is not JSON");
            if let JsonRpcMessage::Request(request) = message {
                assert_eq!(json!(request.id), value["id"]);
                assert_eq!(request.request.method(), value["method"]);
            }
        }
        Err(malformed) => {
            let reply = wire::encode(&malformed.reply()).unwrap();
            assert!(!reply.contains(&b'\n') && tree(reply).unwrap().get("id").is_some());
        }
    }

    let Some(params) = value else { return };
    for request in [
        format!(r#"{{"jsonrpc":"2.0","id":7,"params":{params}}}"#),
        format!(r#"{{"params":{params},"id":7}}"#),
    ] {
        let id = wire::find_id(request.as_bytes(), request.as_bytes());
        assert_eq!(id, Some(RequestId::Number(7)), "{request}");
    }
}

/// The ids of the answers that a server's `bytes` come to.
fn answered(bytes: &[u8], split: u8, limit: usize) -> Vec<RequestId> {
    let mut lines = proxy::Lines::new(Trickle::new(bytes, split), io::sink(), limit);
    let ids = std::iter::from_fn(|| now(lines.receive())).filter_map(|message| match message {
        JsonRpcMessage::Response(response) => Some(response.id),
        JsonRpcMessage::Error(error) => error.id,
        _ => None,
    });
    ids.collect()
}

fn check_proxy(bytes: &[u8], split: u8, limit: usize) {
    let seven = RequestId::Number(7);
    assert_eq!(answered(bytes, split, limit), answered(bytes, 0, limit));
    let stream = [bytes, b"\n", br#"{"jsonrpc":"2.0","id":7,"error":{}}"#, b"\n"].concat();
    assert_eq!(answered(&stream, split, limit).last(), Some(&seven), "a bad line hid the next");

    let Some(value) = tree(bytes) else { return };
    let answer =
        format!("{{\"result\":{{\"a\":{value},\"b\":NaN}},\"jsonrpc\":\"2.0\",\"id\":7}}\n");
    assert_eq!(answered(answer.as_bytes(), split, limit), [seven], "its call would hang");
}
