//! How a placeholder is written, and how its secret is spelled in its place.
//!
//! A placeholder is `MASKED_SECRET_` and 16 hex digits, which need no escape anywhere. If its secret
//! does need one, `\Z` comes before the digits, escaped as often as the secret was. A model that
//! moves it into or out of a JSON string escapes that backslash as it would have escaped the secret,
//! so the count of backslashes tells how to spell the secret, whatever the field or the file.
//!
//! | the request's bytes | are sent as | `depth` | `text` | `levels` |
//! |---|---|---|---|---|
//! | `ab` | `MASKED_SECRET_…` | none | `ab` | 0 |
//! | `a\"b`, a quote in a prompt | `MASKED_SECRET_\\Z…` | 1 | `a"b` | 0 |
//! | `a\\\"b`, one in a JSON file in a prompt | `MASKED_SECRET_\\\\Z…` | 2 | `a"b` | 0 |
//! | `a\"\\/b`, with a `\/` that we would not write | `MASKED_SECRET_\\\\Z…` | 2 | `a"\/b` | 1 |

use std::borrow::Cow;
use std::ops::Range;

use ring::hmac;
use tenure_support::json::{escape, unescape};

/// Its first letter is in no other part of a placeholder, so two of them cannot overlap.
const PREFIX: &str = "MASKED_SECRET_";
const DIGITS: usize = 16;

/// The most levels of escapes that a placeholder shows, that of the body itself included.
const MAX_DEPTH: u32 = 7;
pub(super) const MAX_BYTES: usize = PREFIX.len() + (1 << MAX_DEPTH) + 1 + DIGITS;

pub(super) type Id = u64;

#[derive(Clone)]
pub(super) struct Secret {
    pub(super) id: Id,
    /// With as many levels of escapes undone as [`escape`] can put back exactly.
    pub(super) text: String,
    /// The levels that are left in `text`, such as one for `\u00e9` or `\/`.
    levels: u32,
    /// The levels around it in the request, if it needs escapes.
    depth: Option<u32>,
}

impl Secret {
    /// The secret that is `spelled` in a string of a request.
    pub(super) fn read(spelled: &str, key: &hmac::Key) -> Self {
        let (mut text, mut depth, mut levels) = (unescape(spelled).into_owned(), 1, 0);
        let needs_escapes = escape(&text) != text;
        let mut plain = text.clone();
        // One level is left for the model to add, as it does in a tool's arguments.
        while depth + 1 < MAX_DEPTH
            && let Cow::Owned(plainer) = unescape(&plain)
        {
            if levels == 0 && escape(&plainer) == text {
                text.clone_from(&plainer);
            } else {
                levels += 1;
            }
            (plain, depth) = (plainer, depth + 1);
        }
        let hash = hmac::sign(key, format!("{levels}{text}").as_bytes());
        let id = hash.as_ref().first_chunk().map_or(0, |bytes| Id::from_be_bytes(*bytes));
        Self { id, text, levels, depth: needs_escapes.then_some(depth) }
    }

    /// What stands for it in the request.
    pub(super) fn placeholder(&self) -> String {
        let probe = self.depth.map(|depth| "\\".repeat(1 << depth) + "Z").unwrap_or_default();
        format!("{PREFIX}{probe}{:0DIGITS$x}", self.id)
    }

    /// The secret under `depth` levels of escapes, of which there is at least one.
    pub(super) fn spell(&self, depth: u32) -> String {
        // The outermost level is the reply's own. Of the others, `text` has `levels` already.
        let wanted = depth - 1;
        let text =
            (wanted..self.levels).fold(self.text.clone(), |it, _| unescape(&it).into_owned());
        escape(&(self.levels..wanted).fold(text, |it, _| escape(&it)))
    }
}

/// A placeholder in JSON text.
pub(super) struct Found {
    pub(super) range: Range<usize>,
    pub(super) id: Id,
    pub(super) depth: u32,
}

/// What a text begins with.
pub(super) enum Start {
    Placeholder(Found),
    /// The text ends before that can be told.
    Unfinished,
    Other,
}

pub(super) fn parse(text: &str) -> Start {
    let Some(rest) = text.strip_prefix(PREFIX) else {
        return if PREFIX.starts_with(text) { Start::Unfinished } else { Start::Other };
    };
    let backslashes = rest.bytes().take(1 << MAX_DEPTH).take_while(|byte| *byte == b'\\').count();
    let rest = match &rest[backslashes..] {
        "" => return Start::Unfinished,
        rest if rest.starts_with('Z') => &rest[1..],
        rest if backslashes == 0 => rest,
        _ => return Start::Other,
    };
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let digits = rest.bytes().take(DIGITS).take_while(is_digit).count();
    match Id::from_str_radix(&rest[..digits], 16) {
        Ok(id) if digits == DIGITS => {
            let range = 0..text.len() - rest.len() + DIGITS;
            Start::Placeholder(Found { range, id, depth: backslashes.max(2).ilog2() })
        }
        _ if digits == rest.len() => Start::Unfinished,
        _ => Start::Other,
    }
}

/// Each placeholder in `json`, in order.
pub(super) fn find(json: &str) -> impl Iterator<Item = Found> {
    json.match_indices(PREFIX).filter_map(|(at, _)| match parse(&json[at..]) {
        Start::Placeholder(found) => Some(Found { range: at..at + found.range.end, ..found }),
        Start::Unfinished | Start::Other => None,
    })
}

/// Where `text` ends in what may be the beginning of a placeholder.
pub(super) fn unfinished_end(text: &str) -> Option<usize> {
    let start = text.rfind(&PREFIX[..1])?;
    matches!(parse(&text[start..]), Start::Unfinished).then_some(start)
}
