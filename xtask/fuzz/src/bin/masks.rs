//! The masks of model calls, of the audit log and of the MCP proxy.

#![no_main]

use std::sync::LazyLock;

use serde_json::json;
use tenure_exec::command_resource;
use tenure_support::fuzz::{SEPARATOR, fields, is_json, strings_in, tree};
use tenure_support::json;
use tenure_support::mask::Mask;

const KNOWN: &str = "plum-orchard-7";
/// A secret that only its place or its prefix gives away.
const UNKNOWN: &str = "q7Zx9Kv2Wm4Rt8Yb3Nc6";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, knob, text @ ..] = input else { return };
    let Some(text) = str::from_utf8(text).ok().filter(|text| !text.contains(UNKNOWN)) else {
        return;
    };
    let ([first, second, rest], knob) = (fields(text), usize::from(*knob));
    match mode % 5 {
        0 => check_model(first.trim(), second, rest, knob % 5),
        1 => check_formats(first, second, knob % 5),
        2 => check_audit(first, rest, second, knob),
        3 => tenure_mcp_proxy::fuzz::check_mask(first, second, rest),
        _ => tenure_llm::fuzz_masking::check(first, second, rest, knob),
    }
});

/// `text` as a string in JSON, which is a string in JSON, and so on `depth` times.
fn wrap(text: String, depth: usize) -> String {
    (0..=depth).fold(text, |text, _| json!([text]).to_string())
}

/// Whether `secret` is in a string of `json`, or of JSON in such a string.
fn reveals(json: &str, secret: &str, depth: usize) -> bool {
    let is_in = |text: &str| text.contains(secret) || depth > 0 && reveals(text, secret, depth - 1);
    tree(json).is_some_and(|value| strings_in(&value).into_iter().any(is_in))
}

fn check_model(secret: &str, before: &str, after: &str, depth: usize) {
    // The mask itself could complete a secret that has a star.
    if secret.is_empty() || secret.contains('*') {
        return;
    }
    let mask = Mask::new("***", [secret]);
    assert!(!mask.text(after).contains(secret));
    for json in [wrap([before, secret, after].concat(), depth), after.to_owned()] {
        let masked = mask.json(json.clone());
        assert!(is_json(&masked) || !is_json(&json), "{json} became {masked}");
        assert!(!reveals(&masked, secret, 4), "{json} became {masked}");
        assert!(masked == json || json.contains(secret) || json.contains(['\\', '%', '+', '$']));
    }
    if tree(after).is_some() {
        for spelled in json::strings(after).map(|string| &after[string.range]) {
            assert_eq!(tree(format!("\"{spelled}\"")).unwrap(), *json::unescape(spelled));
        }
    }
}

fn check_formats(before: &str, after: &str, depth: usize) {
    static MASK: LazyLock<Mask> = LazyLock::new(|| Mask::new("***", [""; 0]).and_key_formats());
    let masked = MASK.json(wrap(format!("{before}\nsk-{UNKNOWN}{after}"), depth));
    assert!(is_json(&masked) && !masked.contains(UNKNOWN), "{masked}");
}

fn check_audit(first: &str, before: &str, after: &str, knob: usize) {
    let mask = tenure::Mask::of_values([KNOWN]);
    let text = [&first.repeat(1 + knob / 32), KNOWN, after].concat();
    let masked = mask.apply(&text);
    assert!(!masked.contains(KNOWN) && masked.chars().count() < 2040, "{masked}");

    let forms = ["--password @", "API_KEY=@", "--token=@", "https://me:@@host", "ghp_@"];
    let told = forms[knob % forms.len()].replacen('@', UNKNOWN, 1);
    let argv = [first].into_iter().chain(before.split(SEPARATOR)).chain(told.split(' '));
    let command = command_resource(&Vec::from_iter(argv.chain([after])));
    let masked = mask.apply(command.as_str());
    assert!(!masked.contains(UNKNOWN), "{command} became {masked}");
}
