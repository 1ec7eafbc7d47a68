//! What the host reads from its helpers: a policy engine, an extension's engine and a reaper.

#![no_main]
#![allow(dead_code, reason = "the included files have more than is fuzzed")]

#[path = "../../../../session/js/src/error.rs"]
mod error;
#[path = "../../../../session/js/src/wire.rs"]
mod extension;
#[path = "../../../../session/js/src/job.rs"]
mod job;
#[path = "../../../../session/js/src/limits.rs"]
mod limits;
#[path = "../../../../session/host/src/policy/wire.rs"]
mod policy;
#[path = "../../../../handlers/process/src/wire.rs"]
mod reaper;

use std::path::{Component, Path, PathBuf};

use tenure::Ruling;
use tenure_fuzz::tree;

use error::ScriptError;
use limits::ScriptLimits;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_policy(input);
    check_extension(input);
    check_reaper(input);
    str::from_utf8(input).into_iter().for_each(check_module_path);
});

fn check_policy(line: &[u8]) {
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

fn check_extension(line: &[u8]) {
    let Ok(report) = serde_json::from_slice::<extension::Report>(line) else { return };
    let written = serde_json::to_string(&report).unwrap();
    let again: extension::Report = serde_json::from_str(&written).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), written);
    assert!(report.awaiting().is_none() || report.request().is_some());
}

fn check_module_path(path: &str) {
    let mut expected = PathBuf::new();
    let stays_inside = Path::new(path).components().all(|step| match step {
        Component::ParentDir => expected.pop(),
        Component::Normal(name) => {
            expected.push(name);
            true
        }
        _ => true,
    });
    assert_eq!(extension::module_path(path).as_deref(), expected.to_str().filter(|_| stays_inside));
}

fn check_reaper(bytes: &[u8]) {
    let Some(first) = bytes.first_chunk::<{ reaper::Report::SIZE }>() else { return };
    assert_eq!(reaper::Order::decode(first[0]).encode(), first[0]);
    if let Some((report, value)) = reaper::Report::decode(*first) {
        assert_eq!(report.encode(value), *first);
    }
}
