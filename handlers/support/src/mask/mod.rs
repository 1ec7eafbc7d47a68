//! Replaces secrets in a text or in JSON, and changes nothing else.
//!
//! ```
//! let mask = tenure_support::mask::Mask::new("***", ["open \"sesame\""]);
//! assert_eq!(mask.text(r#"{"a": "open \"sesame\"!"}"#), r#"{"a": "***!"}"#);
//! ```

mod formats;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::json::{self, strings, unescape};

/// How many levels of escapes are undone in a string: tool arguments are JSON in a string, and may
/// hold a file that is JSON with more JSON in it.
const MAX_ESCAPE_DEPTH: usize = 4;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Finds secrets by their values, also as a URL or a JSON string would spell them.
#[derive(Clone)]
pub struct Mask {
    mark: &'static str,
    /// `None` if they are too large to search for. Then all text counts as secret.
    values: Option<AhoCorasick>,
    finds_formats: bool,
}

impl Mask {
    /// Puts `mark` in place of `values`.
    pub fn new(mark: &'static str, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let spell =
            |value: &str| [value.to_owned(), utf8_percent_encode(value, RESERVED).to_string()];
        let mut forms = Vec::from_iter(values.into_iter().flat_map(|it| spell(it.as_ref().trim())));
        forms.retain(|form| !form.is_empty());
        forms.dedup();
        Self { mark, values: AhoCorasick::new(forms).ok(), finds_formats: false }
    }

    /// Also finds [well-known formats](crate::secrets::KEY_FORMATS) of keys, and private keys.
    #[must_use]
    pub fn and_key_formats(self) -> Self {
        Self { finds_formats: true, ..self }
    }

    /// Whether it has nothing to look for.
    pub fn is_empty(&self) -> bool {
        !self.finds_formats && self.values.as_ref().is_some_and(|it| it.patterns_len() == 0)
    }

    /// Where the secrets in `text` are. The ranges may overlap.
    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        self.search(text, MAX_ESCAPE_DEPTH)
    }

    /// Masks `text`.
    pub fn text(&self, text: &str) -> String {
        self.end_of(text, usize::MAX)
    }

    /// Masks the last `max_bytes` of `text`, and so any part of a secret that the cut falls in.
    pub fn end_of(&self, text: &str, max_bytes: usize) -> String {
        let cut = text.ceil_char_boundary(text.len().saturating_sub(max_bytes));
        let kept = self.find(text).into_iter().filter(|range| range.end > cut);
        let kept = kept.map(|range| range.start.saturating_sub(cut)..range.end - cut);
        replace(&text[cut..], kept.collect(), self.mark)
    }

    /// Masks every string of `json`, the names of members included.
    pub fn json(&self, json: String) -> String {
        let mut secrets = Vec::new();
        for string in strings(&json) {
            let (start, spelled) = (string.range.start, &json[string.range]);
            let mut found = self.find(&unescape(spelled));
            json::locate(spelled, &mut found);
            secrets.extend(found.iter().map(|range| start + range.start..start + range.end));
        }
        if secrets.is_empty() { json } else { replace(&json, secrets, self.mark) }
    }

    fn search(&self, text: &str, depth: usize) -> Vec<Range<usize>> {
        let Some(values) = &self.values else { return Vec::from_iter(Some(0..text.len())) };
        let mut found: Vec<_> = values.find_overlapping_iter(text).map(|it| it.range()).collect();
        if self.finds_formats {
            formats::find(text, &mut found);
        }
        for range in &mut found {
            // Half an escape would break the JSON that this text may be.
            range.start -=
                text[..range.start].bytes().rev().take_while(|it| *it == b'\\').count() % 2;
        }
        if depth > 0
            && let Cow::Owned(plain) = unescape(text)
        {
            let mut deeper = self.search(&plain, depth - 1);
            json::locate(text, &mut deeper);
            found.append(&mut deeper);
        }
        found
    }
}

/// Puts one `mark` in place of each run of `ranges` that overlap or touch.
pub fn replace(text: &str, mut ranges: Vec<Range<usize>>, mark: &str) -> String {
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

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mask").finish_non_exhaustive()
    }
}
