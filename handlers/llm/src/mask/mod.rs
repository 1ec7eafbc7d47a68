//! Replacing secrets in a JSON text, and changing nothing else.

mod formats;
mod json;

use std::borrow::Cow;
use std::fmt::{Display, Write};
use std::ops::Range;

use aho_corasick::AhoCorasick;
use tenure_kernel::Error;

use formats::Formats;
pub(crate) use json::{strings, unescape};

const MASK: &str = "***";

/// How many levels of escapes are undone in a string: tool arguments are JSON in a string, and may
/// hold a file that is JSON with more JSON in it.
const MAX_ESCAPE_DEPTH: usize = 4;

pub(crate) struct Mask {
    values: AhoCorasick,
    formats: Option<Formats>,
}

impl Mask {
    /// Finds `values`, also as a URL would spell them.
    pub(crate) fn of_values<'a>(values: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let values = values.into_iter().map(str::trim).filter(|value| !value.is_empty());
        let mut forms: Vec<String> =
            values.flat_map(|value| [value.to_owned(), percent_encoded(value)]).collect();
        forms.dedup();
        Ok(Self { values: AhoCorasick::new(forms).map_err(unusable)?, formats: None })
    }

    pub(crate) fn and_key_formats(self) -> Result<Self, Error> {
        Ok(Self { formats: Some(Formats::new().map_err(unusable)?), ..self })
    }

    pub(crate) fn text(&self, text: &str) -> String {
        replace(text, self.find(text, MAX_ESCAPE_DEPTH), MASK)
    }

    /// Masks every string of `json`, the names of members included.
    pub(crate) fn json(&self, json: String) -> String {
        let mut secrets = Vec::new();
        for string in strings(&json) {
            let (start, spelled) = (string.range.start, &json[string.range]);
            let mut found = self.find(&unescape(spelled), MAX_ESCAPE_DEPTH);
            json::locate(spelled, &mut found);
            secrets.extend(found.iter().map(|range| start + range.start..start + range.end));
        }
        if secrets.is_empty() { json } else { replace(&json, secrets, MASK) }
    }

    fn find(&self, text: &str, depth: usize) -> Vec<Range<usize>> {
        let mut found: Vec<_> =
            self.values.find_overlapping_iter(text).map(|it| it.range()).collect();
        if let Some(formats) = &self.formats {
            formats.find(text, &mut found);
        }
        for range in &mut found {
            // Half an escape would break the JSON that this text may be.
            range.start -=
                text[..range.start].bytes().rev().take_while(|it| *it == b'\\').count() % 2;
        }
        if depth > 0
            && let Cow::Owned(plain) = unescape(text)
        {
            let mut deeper = self.find(&plain, depth - 1);
            json::locate(text, &mut deeper);
            found.append(&mut deeper);
        }
        found
    }
}

/// Puts one `mark` in place of each run of `ranges` that overlap or touch.
pub(crate) fn replace(text: &str, mut ranges: Vec<Range<usize>>, mark: &str) -> String {
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut replaced, mut done) = (String::with_capacity(text.len()), 0);
    for range in ranges {
        if range.start > done || done == 0 {
            replaced += &text[done..range.start];
            replaced += mark;
        }
        done = done.max(range.end);
    }
    replaced + &text[done..]
}

fn percent_encoded(value: &str) -> String {
    value.bytes().fold(String::new(), |mut encoded, byte| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            encoded.push(byte.into());
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
        encoded
    })
}

fn unusable(error: impl Display) -> Error {
    Error::failed(
        "not_configured",
        format!("secrets cannot be masked, so nothing is sent: {error}"),
    )
}
