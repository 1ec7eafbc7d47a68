//! The reader of audit logs, and the least grant that is drawn from one.

#![no_main]

use serde_json::json;
use tenure::audit::{Reader, Summary};
use tenure::{Resource, Rule, Verdict};
use tenure_config::LeastGrant;
use tenure_exec::command_resource;
use tenure_support::fuzz::SEPARATOR;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, bytes @ ..] = input else { return };
    let fields = str::from_utf8(bytes).unwrap_or_default().split(SEPARATOR);
    let is_resolved = |path: &&str| path.split('/').all(|name| !matches!(name, "" | "." | ".."));
    let command = |words: &str| command_resource(&Vec::from_iter(words.split(' ')));
    match mode % 3 {
        0 => check_any_log(bytes),
        1 => check_grant(fields.filter(is_resolved).map(|it| tenure_fs::READ.on(it)).collect()),
        _ => check_grant(fields.map(command).collect()),
    }
});

fn check_any_log(file: &[u8]) {
    let (mut log, mut count) = (Reader::new(file), 0);
    let (mut summary, mut grant) = (Summary::default(), LeastGrant::default());
    while let Some(Ok(request)) = log.next() {
        summary.add(&request);
        grant.add(&request);
        count += 1;
    }
    assert!(count + log.skipped_lines() <= file.split(|byte| *byte == b'\n').count() as u64);
    assert!(!summary.to_string().contains(|it: char| it.is_control() && it != '\n'));
}

fn check_grant(resources: Vec<Resource>) {
    let record = |resource: &Resource| {
        let name = resource.permission().name();
        let record = json!({
            "v": 1, "time": "2026-01-01T00:00:00Z", "event": "end", "host": 1, "request": "1.1",
            "principal": "guest", "method": name, "permission": name,
            "resource": resource.as_str(), "decision": "allow", "outcome": "ok",
        });
        format!("{record}\n")
    };
    let log = String::from_iter(resources.iter().map(record));
    let mut grant = LeastGrant::default();
    Reader::new(log.as_bytes()).for_each(|request| grant.add(&request.unwrap()));
    let rules = grant.rules().into_iter().map(|rule| Rule::new(Verdict::Allow, rule).unwrap());
    let rules = Vec::from_iter(rules);
    for resource in resources {
        assert!(rules.iter().any(|rule| rule.covers(&resource)), "{rules:?} misses {resource}");
    }
}
