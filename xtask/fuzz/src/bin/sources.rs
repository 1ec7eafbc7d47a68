//! Files as editors save them: scripts, notebooks, and the text that `fs.edit` changes.

#![no_main]
#![allow(dead_code, reason = "the included files have more than is fuzzed")]

#[path = "../../../../session/js/src/error.rs"]
mod error;
#[path = "../../../../session/js/src/limits.rs"]
mod limits;
#[path = "../../../../handlers/fs/src/lines.rs"]
mod lines;
#[path = "../../../../session/cli/src/commands/ipython/source.rs"]
mod notebook;
#[path = "../../../../session/js/src/source.rs"]
mod script;

use serde_json::json;
use tenure_fuzz::{SEPARATOR, fields, with_file};

use error::ScriptError;
use inputs::{Input, Inputs};

/// Stands in for the command line.
mod inputs {
    pub struct Inputs(pub Vec<Input>);

    pub enum Input {
        Code(String),
        File(std::path::PathBuf),
    }
}

struct Failure;

impl Failure {
    fn usage(_: String) -> Self {
        Self
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, bytes @ ..] = input else { return };
    match (mode % 3, str::from_utf8(bytes)) {
        (0, Ok(text)) => check_edit(fields(text)),
        (1, Ok(text)) => check_notebook(text),
        _ => check_script(bytes),
    }
});

fn check_script(bytes: &[u8]) {
    let Ok(text) = script::decode(bytes.into()) else {
        return assert!(str::from_utf8(bytes).is_err());
    };
    assert_eq!(script::check(&text).is_err(), text.contains('\0'));
    let utf16 = |text: &str| {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| Vec::from_iter(text.encode_utf16().flat_map(unit)))
    };
    assert!(text.as_bytes() == bytes || utf16(&text).contains(&bytes.into()), "something is lost");
    let marked = format!("\u{feff}{text}");
    for saved in utf16(&marked) {
        assert_eq!(script::decode(saved).as_ref(), Ok(&marked));
    }
}

fn cells(file: &str) -> Option<Vec<String>> {
    let cells = with_file(file.as_bytes(), |path| {
        notebook::read_all(Inputs(vec![Input::File(path.into())]))
    });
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

fn edit(file: &str, old: &str, new: &str) -> Option<String> {
    let text = lines::Text::new(file);
    let change = text.change(old, new);
    assert!(change.count() < 2 || change.ambiguity().is_some());
    (change.count() > 0).then(|| change.apply(usize::MAX).unwrap())
}

fn check_edit([file, old, new]: [&str; 3]) {
    assert!(edit(file, old, old).is_none_or(|edited| edited == file), "it changed a line's end");
    if old.is_empty() || [file, old, new].concat().contains(['\r', '\u{feff}']) {
        return;
    }
    let expected = file.contains(old).then(|| file.replace(old, new));
    assert_eq!(edit(file, old, new), expected);
    for end in ["\r\n", "\r"].into_iter().filter(|_| file.contains('\n')) {
        let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', end));
        assert_eq!(edit(&saved(file), old, new), expected.as_deref().map(saved));
    }
}
