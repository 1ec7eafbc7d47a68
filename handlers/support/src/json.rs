//! Finding and decoding the strings of a JSON text, without rewriting the rest.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;
use serde_json::value::RawValue;

/// One string of a JSON text.
#[derive(Debug)]
pub struct JsonString<'a> {
    /// Without its quotes.
    pub range: Range<usize>,
    /// Whether it is the name of a member.
    pub is_name: bool,
    /// The name of the member whose value it is.
    pub field: Option<&'a str>,
}

/// Each string of `json`, in order.
pub fn strings(json: &str) -> impl Iterator<Item = JsonString<'_>> {
    let (bytes, mut done, mut name) = (json.as_bytes(), 0, None);
    std::iter::from_fn(move || {
        let start = done + memchr::memchr(b'"', &bytes[done..])? + 1;
        let mut end = start;
        loop {
            end += memchr::memchr2(b'"', b'\\', bytes.get(end..)?)?;
            if bytes[end] == b'"' {
                break;
            }
            end += 2;
        }
        let field = name.filter(|_| json[done..start - 1].trim() == ":");
        done = end + 1;
        let is_name = json[done..].trim_start().starts_with(':');
        name = is_name.then(|| &json[start..end]);
        Some(JsonString { range: start..end, is_name, field })
    })
}

/// Where each number of `json` is, in order.
pub(crate) fn numbers(json: &str) -> impl Iterator<Item = Range<usize>> {
    let (mut strings, mut done) = (strings(json).map(|it| it.range).peekable(), 0);
    std::iter::from_fn(move || {
        let is_start = |it: char| it == '-' || it.is_ascii_digit();
        let start = loop {
            let gap = &json[done..strings.peek().map_or(json.len(), |next| next.start)];
            match gap.find(is_start) {
                Some(at) => break done + at,
                None => done = strings.next()?.end,
            }
        };
        let length = json[start..].find(|it: char| !is_start(it) && !"+.eE".contains(it));
        done = length.map_or(json.len(), |length| start + length);
        Some(start..done)
    })
}

/// The text of a member of `object`. Of two with one name it is the last, as in a [`Value`].
pub fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let members: HashMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    members.get(name).map(|&it| it.get())
}

/// Each escape in `text`, and the character that it stands for.
pub(crate) fn escapes(text: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        loop {
            let start = done + memchr::memchr(b'\\', &text.as_bytes()[done..])?;
            done = start + 1;
            if let Some((length, character)) = first_escape(&text[start..]) {
                done = start + length;
                return Some((start..done, character));
            }
        }
    })
}

fn first_escape(text: &str) -> Option<(usize, char)> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let character = match text.as_bytes().get(1)? {
        b'u' => {
            let decoded = char::decode_utf16([unit(0)?, unit(6).unwrap_or(0)]).next()?;
            let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((6 * character.len_utf16(), character));
        }
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        byte @ (b'"' | b'\'' | b'/' | b'\\') => char::from(*byte),
        _ => return None,
    };
    Some((2, character))
}

/// `text` with one level of escapes undone. It is borrowed if it has none.
pub fn unescape(text: &str) -> Cow<'_, str> {
    crate::escapes::undo(text, escapes(text))
}

/// `json` with U+FFFD for each half of a surrogate pair that stands alone, as JavaScript writes when
/// it cuts through an emoji. serde_json refuses those.
pub fn without_lone_surrogates(json: &str) -> String {
    let lone = escapes(json).filter(|(_, character)| *character == char::REPLACEMENT_CHARACTER);
    crate::mask::splice(json, lone.map(|(range, _)| (range, r"\ufffd")))
}

/// `text` as it is spelled between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
