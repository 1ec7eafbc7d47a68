//! Tells where an ordinary word, such as `postgres`, stands as a password.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::secrets::NAMES;

/// How far before a word its context is read.
const CONTEXT_BYTES: usize = 128;

/// Matches a text that a password would come right after.
static LEAD_IN: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let label = format!(r"\b(?:{NAMES}|(?i:pwd?|bearer|identified by))");
    let forms = [
        // As in `PASSWORD=`, `"password": "`, `--password `, `password: str = "` or `password is `.
        &format!(r"{label}(?:\W{{1,32}}(?:is|str|string|value))?[^\w\n@/]{{1,32}}"),
        r"\s(?:-u|--user)[\s=]*[^\s:]+:",
        r"\b(?:mysql\w*|mariadb|sshpass|login)\s(?:.*\s)?-p\W{0,2}",
        // A line of `.pgpass`.
        r":(?:\d+|\*):[^\s:]+:[^\s:]+:",
    ];
    Regex::new(&format!(r"(?-u)(?:{})\z", forms.join("|")))
});

pub(super) fn stands_as_one(text: &str, word: &Range<usize>) -> bool {
    let before = &text.as_bytes()[word.start.saturating_sub(CONTEXT_BYTES)..word.start];
    match text.as_bytes().get(word.end) {
        Some(next) if next.is_ascii_alphanumeric() || *next == b'_' => false,
        Some(b'@') if before.ends_with(b":") => true,
        _ => LEAD_IN.as_ref().map_or(true, |lead_in| lead_in.is_match(before)),
    }
}
