//! Tells where an ordinary word, such as `postgres`, stands as a password.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::secrets::{NAMES, is_secret_name};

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

/// Matches those lead-ins that are more often prose, as in `we pass `, or the key of a table.
static ORDINARY: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let prose =
        r"(?:\A|[^\w-])(?:[Pp]ass|(?:[Kk]ey|[Ss]ecret|[Tt]oken|[Cc]redential)s?) +[\x22'`]?";
    let key = r"(?:\A|[^\w -]) *(?:- )?[Kk]ey(?:[^\w=]|=\W)\W*| key=\x22";
    Regex::new(&format!(r"(?-u)(?:{prose}|{key})\z"))
});

pub(super) fn stands_as_one(text: &str, word: &Range<usize>) -> bool {
    let before = &text.as_bytes()[word.start.saturating_sub(CONTEXT_BYTES)..word.start];
    match text.as_bytes().get(word.end) {
        // It is a part of a name, or is itself given a value.
        Some(next) if next.is_ascii_alphanumeric() || b"_=".contains(next) => false,
        Some(b'@') if before.ends_with(b":") => true,
        _ => {
            LEAD_IN.as_ref().map_or(true, |lead_in| lead_in.is_match(before))
                && !ORDINARY.as_ref().is_ok_and(|ordinary| ordinary.is_match(before))
        }
    }
}

/// Whether a word is a password where a JSON member of this name holds it.
pub(super) fn is_field(name: &str) -> bool {
    name != "key" && is_secret_name(name)
}
