//! Reads requests out of a line, borrowing from it. Params stay text until a handler wants them.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tenure_kernel::{Error, ErrorKind};
use tenure_support::lines;

use super::DoorLimits;
use super::scan::{self, Members};

/// The id of an error that belongs to no known request.
const NO_ID: &str = "null";

/// An id is echoed in every message about its request, so it must leave room for them.
const MAX_ID_BYTES: usize = 1024;

/// Params are one level down, and serde_json reads them no deeper than 127.
pub(crate) const MAX_NESTING: usize = 128;

pub(crate) enum Line<'a> {
    Single(Members<'a>),
    Batch(Vec<&'a RawValue>),
}

pub(crate) struct Message<'a> {
    /// As it was written, so that a number keeps its digits. `None` for a notification.
    pub(crate) id: Option<&'a str>,
    pub(crate) method: Cow<'a, str>,
    pub(crate) params: &'a str,
}

/// An error, and the id to send it under.
pub(crate) struct Rejection<'a>(pub(crate) Cow<'a, str>, pub(crate) Error);

impl From<Error> for Rejection<'_> {
    fn from(error: Error) -> Self {
        Self(NO_ID.into(), error)
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow, default, deserialize_with = "even_null")]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    method: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    params: Option<&'a RawValue>,
}

fn even_null<'de, D: Deserializer<'de>>(value: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

#[inline]
pub(crate) fn split<'a>(line: &'a [u8], limits: &DoorLimits) -> Result<Line<'a>, Rejection<'a>> {
    let text = str::from_utf8(line).map_err(|error| {
        parse_error(format_args!("the line is not UTF-8 ({error}); UTF-16 and others are not read"))
    })?;
    let max_nesting = limits.max_nesting.min(MAX_NESTING);
    if let Some(members) = scan::members(text, max_nesting) {
        return Ok(Line::Single(members));
    }
    if nests_deeper(line, max_nesting) {
        let error =
            parse_error(format_args!("the line nests deeper than the limit, {max_nesting}"));
        // The specification wants a null id here, which alone would leave the sender waiting.
        let id = serde_json::from_str::<serde_json::Value>(id_in(&lines::Envelope::of(line)));
        return Err(error.with("id", id.unwrap_or_default()).into());
    }
    if !text.trim_ascii_start().starts_with('[') {
        return read_members(text).map(Line::Single).ok_or_else(|| no_request(text));
    }

    let mut reader = serde_json::Deserializer::from_str(text);
    let batch = reader.deserialize_seq(BatchOf { limit: limits.max_batch });
    let error = match batch.and_then(|members| reader.end().map(|()| members)) {
        Ok(members) if members.is_empty() => invalid("a batch needs at least one request"),
        Ok(members) => return Ok(Line::Batch(members)),
        Err(error) if error.is_data() => {
            let message = format!("a batch holds at most {} requests; split it", limits.max_batch);
            Error::new(ErrorKind::TooLarge, message)
        }
        Err(error) => not_json(&error),
    };
    Err(error.into())
}

/// The members of a request whose nesting is known to be within the limit.
pub(crate) fn members(text: &str) -> Result<Members<'_>, Rejection<'_>> {
    scan::members(text, MAX_NESTING).or_else(|| read_members(text)).ok_or_else(|| no_request(text))
}

/// Says why `text` has no members to read.
fn no_request(text: &str) -> Rejection<'_> {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => {
            let id = id_in(&lines::Envelope::of(text.as_bytes())).to_owned();
            Rejection(id.into(), invalid("a request is an object, with each of its members once"))
        }
        Err(error) => not_json(&error).into(),
    }
}

/// For what the scanner declines, such as a request with members of its own.
pub(crate) fn read_members(text: &str) -> Option<Members<'_>> {
    // Serde would read an array as a struct too.
    let object = Some(text).filter(|text| text.trim_ascii_start().starts_with('{'))?;
    let Envelope { jsonrpc, id, method, params } = serde_json::from_str(object).ok()?;
    let [jsonrpc, id, method, params] =
        [jsonrpc, id, method, params].map(|it| it.map(RawValue::get));
    Some(Members { jsonrpc, id, method, params })
}

#[inline]
pub(crate) fn parse(members: Members<'_>) -> Result<Message<'_>, Rejection<'_>> {
    let Members { jsonrpc, id, method, params } = members;
    if id.is_some_and(|id| !is_id(id)) {
        let problem = format!("an id is a string or a number, of at most {MAX_ID_BYTES} bytes");
        return Err(invalid(&problem).into());
    }
    let reject = |problem| Rejection(id.unwrap_or(NO_ID).into(), invalid(problem));
    if !jsonrpc.is_some_and(|it| it == r#""2.0""# || string(it).as_deref() == Some("2.0")) {
        return Err(reject(r#"a request needs the member "jsonrpc": "2.0""#));
    }
    let Some(method) = method.and_then(string) else {
        return Err(reject(r#"a request needs a "method" that is a string"#));
    };
    let params = params.filter(|params| *params != "null").unwrap_or("{}");
    if !matches!(params.as_bytes(), [b'{' | b'[', ..]) {
        return Err(reject(r#""params" must be an object or an array"#));
    }
    Ok(Message { id, method, params })
}

/// The id that a `$/cancelRequest` names.
pub(crate) fn cancelled_id(params: &str) -> Option<&str> {
    #[derive(Deserialize)]
    struct Cancel<'a> {
        #[serde(borrow)]
        id: &'a RawValue,
    }
    serde_json::from_str::<Cancel<'_>>(params).ok().map(|cancel| cancel.id.get())
}

/// One spelling for each id, since a string can be escaped in several ways.
pub(crate) fn id_key(id: &str) -> Cow<'_, str> {
    match string(id) {
        Some(Cow::Owned(unescaped)) => format!("\"{unescaped}\"").into(),
        _ => id.into(),
    }
}

/// The id of a line that cannot be read in full, or else null.
pub(crate) fn id_in(envelope: &lines::Envelope) -> &str {
    envelope.id().unwrap_or(NO_ID)
}

#[inline]
fn is_id(json: &str) -> bool {
    json.len() <= MAX_ID_BYTES && !matches!(json.as_bytes(), [b'{' | b'[' | b't' | b'f', ..])
}

/// The value of `json`, if it is a string.
#[inline]
fn string(json: &str) -> Option<Cow<'_, str>> {
    let content = json.strip_prefix('"')?.strip_suffix('"')?;
    if content.bytes().any(|byte| byte == b'\\') {
        serde_json::from_str(json).ok()
    } else {
        Some(content.into())
    }
}

pub(crate) fn nests_deeper(line: &[u8], limit: usize) -> bool {
    let (mut depth, mut rest) = (0_usize, line);
    while let Some(byte) = rest.split_off_first() {
        match byte {
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'"' => rest = after_string(rest),
            _ => {}
        }
    }
    false
}

fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[at] == b'"' {
            return &rest[at + 1..];
        }
        rest = rest.get(at + 2..).unwrap_or_default();
    }
    &[]
}

fn parse_error(message: impl fmt::Display) -> Error {
    Error::new(ErrorKind::ParseError, message.to_string())
}

fn not_json(error: &serde_json::Error) -> Error {
    parse_error(format_args!("the line is not JSON ({error}); send one whole request on each line"))
}

pub(crate) fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidRequest, problem)
}

/// The members of a batch, refused as soon as there are too many.
struct BatchOf {
    limit: usize,
}

impl<'de> Visitor<'de> for BatchOf {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a batch")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut batch: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(member) = batch.next_element()? {
            if members.len() == self.limit {
                return Err(de::Error::invalid_length(self.limit, &self));
            }
            members.push(member);
        }
        Ok(members)
    }
}
