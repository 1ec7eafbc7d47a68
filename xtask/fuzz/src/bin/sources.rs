//! Files as editors save them: scripts, notebooks, and the text that `fs.edit` changes.

#![no_main]

use serde_json::json;
use tenure_support::fuzz::{SEPARATOR, fields};
use tenure_support::text;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, bytes @ ..] = input else { return };
    match (mode % 3, str::from_utf8(bytes)) {
        (0, Ok(text)) => tenure_fs::fuzz::check_edit(fields(text)),
        (1, Ok(text)) => check_notebook(text),
        _ => check_text(bytes),
    }
});

fn check_text(bytes: &[u8]) {
    let Ok(text) = text::decode(bytes) else { return assert!(str::from_utf8(bytes).is_err()) };
    let marked = format!("\u{feff}{text}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(unit));
    let saved = [marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    assert!(text.as_bytes() == bytes || saved.contains(&bytes.into()), "something is lost");
    saved.iter().for_each(|saved| assert_eq!(text::decode(saved).unwrap(), text));
}

fn cells(file: &str) -> Option<Vec<String>> {
    let cells =
        tenure_jupyter::Source::parse("input".as_ref(), &text::decode(file.as_bytes()).ok()?);
    Some(cells.ok()?.into_iter().map(|cell| cell.code).collect())
}

fn check_notebook(text: &str) {
    let clean = text.replace(['\r', '\u{feff}'], "");
    assert_eq!(cells(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), cells(&clean));

    let code = json!({"cell_type": "code", "source": Vec::from_iter(text.split(SEPARATOR))});
    let file = json!({"cells": [{"cell_type": "markdown", "source": text}, code]}).to_string();
    let expected = text.replace(SEPARATOR, "").replace("\r\n", "\n").replace('\r', "\n");
    assert_eq!(cells(&file), Some(vec![expected]));
}
