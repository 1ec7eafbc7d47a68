//! Replaces secrets in a text or in JSON, and changes nothing else.
//!
//! ```
//! let mask = tenure_support::mask::Mask::new("***", ["open \"sesame\""]);
//! assert_eq!(mask.text(r#"{"a": "open \"sesame\"!"}"#), r#"{"a": "***!"}"#);
//! ```

mod formats;
mod passwords;
mod private_keys;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};

use crate::json::{self, strings, unescape};
use crate::{escapes, secrets};

/// How many levels of escapes are undone in a string: tool arguments are JSON in a string, and may
/// hold a file that is JSON with more JSON in it.
const MAX_ESCAPE_DEPTH: usize = 4;

/// How many levels of percent escapes are undone: a URL may be in the query of another.
const MAX_PERCENT_DEPTH: usize = 2;

/// Finds secrets by their values, also as a URL or a JSON string would spell them.
#[derive(Clone)]
pub struct Mask {
    mark: &'static str,
    /// `None` if they are too large to search for. Then all text counts as secret.
    values: Vec<(Search, Option<AhoCorasick>)>,
    finds_formats: bool,
}

/// Which occurrences of a value count.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    Overlapping,
    Disjoint,
    AsPassword,
}

impl Mask {
    /// Puts `mark` in place of `values`.
    pub fn new(mark: &'static str, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self { mark, values: Vec::new(), finds_formats: false }.and(Search::Overlapping, values)
    }

    /// Also finds values that only a variable's name marks as secret. One that is an ordinary word,
    /// such as `postgres`, is found only where it stands as a password.
    #[must_use]
    pub fn and_variables(self, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let (words, others): (Vec<_>, Vec<_>) =
            values.into_iter().partition(|value| secrets::is_word(value.as_ref().trim()));
        self.and(Search::AsPassword, words).and(Search::Overlapping, others)
    }

    /// Also finds short values that came from a guest. It skips a match that overlaps the one
    /// before, so that no choice of values makes the search slow.
    #[must_use]
    pub fn and_untrusted(self, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.and(Search::Disjoint, values)
    }

    /// Also finds [well-known formats](crate::secrets::KEY_FORMATS) of keys, private keys, and what
    /// stands as a URL's password or as the value of a secret variable.
    #[must_use]
    pub fn and_key_formats(self) -> Self {
        Self { finds_formats: true, ..self }
    }

    fn and(mut self, search: Search, values: impl IntoIterator<Item: AsRef<str>>) -> Self {
        // As it is, and as a web form, a shell's double quotes and a Compose file spell it.
        let spell = |it: &str| {
            [it.to_owned(), it.replace(' ', "+"), it.replace('$', r"\$"), it.replace('$', "$$")]
        };
        let mut forms = Vec::from_iter(values.into_iter().flat_map(|it| spell(it.as_ref().trim())));
        forms.retain(|form| !form.is_empty());
        forms.sort_unstable();
        forms.dedup();
        if !forms.is_empty() {
            let mut builder = AhoCorasick::builder();
            // Only a leftmost search uses SIMD. A DFA would be too large to keep for each guest.
            builder.match_kind(MatchKind::LeftmostLongest);
            builder.kind((search == Search::Disjoint).then_some(AhoCorasickKind::ContiguousNFA));
            self.values.push((search, builder.build(forms).ok()));
        }
        self
    }

    /// Whether it has nothing to look for.
    pub fn is_empty(&self) -> bool {
        !self.finds_formats && self.values.is_empty()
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

    /// Masks every string of `json`, the names of members included. A number that is a secret
    /// becomes a string.
    pub fn json(&self, json: String) -> String {
        let secrets = self.find_in_json(&json);
        let json = if secrets.is_empty() { json } else { replace(&json, secrets, self.mark) };
        let is_secret =
            |it: &str| it.len() >= secrets::MIN_BYTES && self.find(it).contains(&(0..it.len()));
        let numbers = json::numbers(&json).take_while(|_| !self.is_empty());
        let numbers = Vec::from_iter(numbers.filter(|it| is_secret(&json[it.clone()])));
        if numbers.is_empty() {
            json
        } else {
            replace(&json, numbers, &format!("\"{}\"", self.mark))
        }
    }

    /// Where the secrets in the strings of `json` are. The ranges may overlap.
    pub fn find_in_json(&self, json: &str) -> Vec<Range<usize>> {
        let mut secrets = Vec::new();
        for string in strings(json).take_while(|_| !self.is_empty()) {
            let (start, spelled) = (string.range.start, &json[string.range]);
            let text = unescape(spelled);
            let mut found = self.find(&text);
            if self.is_password(&text) && string.field.is_some_and(passwords::is_field) {
                found.push(0..text.len());
            }
            escapes::locate(json::escapes(spelled), &mut found);
            secrets.extend(found.iter().map(|range| start + range.start..start + range.end));
        }
        secrets
    }

    fn is_password(&self, text: &str) -> bool {
        let words = self.values.iter().filter(|(search, _)| *search == Search::AsPassword);
        let mut words = words.filter_map(|(_, words)| words.as_ref());
        words.any(|words| {
            text.len() <= words.max_pattern_len()
                && words.find(text).is_some_and(|found| found.len() == text.len())
        })
    }

    /// Searches `text`, and what it is with up to `depth` levels of JSON escapes undone.
    fn search(&self, text: &str, depth: usize) -> Vec<Range<usize>> {
        let mut found = self.search_with_urls(text, MAX_PERCENT_DEPTH);
        let plain = if depth > 0 { unescape(text) } else { text.into() };
        // Only with no escape left, or the `n` of a `\n` would pass for a part of a line.
        if self.finds_formats && matches!(plain, Cow::Borrowed(_)) {
            private_keys::find(text, &mut found);
        }
        for range in &mut found {
            // Half an escape would break the JSON that this text may be.
            range.start -=
                text[..range.start].bytes().rev().take_while(|it| *it == b'\\').count() % 2;
        }
        if let Cow::Owned(plain) = plain {
            let mut deeper = self.search(&plain, depth - 1);
            escapes::locate(json::escapes(text), &mut deeper);
            found.append(&mut deeper);
        }
        found
    }

    /// Searches `text`, and each word of it with up to `depth` levels of percent escapes undone.
    fn search_with_urls(&self, text: &str, depth: usize) -> Vec<Range<usize>> {
        // Every encoder escapes these, so no encoded secret reaches past one.
        let is_gap = |byte: u8| byte <= b' ' || byte == b'"' || byte == b'\\';
        let (mut found, mut done) = (self.search_as_spelled(text), 0);
        while depth > 0
            && let Some((escape, _)) = escapes::percent(&text[done..]).next()
        {
            let at = done + escape.start;
            let start = text[..at].bytes().rposition(is_gap).map_or(0, |gap| gap + 1);
            done = text[at..].bytes().position(is_gap).map_or(text.len(), |gap| at + gap);
            let word = &text[start..done];
            let plain = escapes::undo(word, escapes::percent(word));
            let mut inside = self.search_with_urls(&plain, depth - 1);
            escapes::locate(escapes::percent(word), &mut inside);
            found.extend(inside.iter().map(|range| start + range.start..start + range.end));
        }
        found
    }

    fn search_as_spelled(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for (search, values) in &self.values {
            let Some(values) = values else { return Vec::from_iter(Some(0..text.len())) };
            let mut from = 0;
            while let Some(it) = values.find(Input::new(text).range(from..)) {
                from = if *search == Search::Overlapping { it.start() + 1 } else { it.end() };
                if *search != Search::AsPassword || passwords::stands_as_one(text, &it.range()) {
                    found.push(it.range());
                }
            }
        }
        if self.finds_formats {
            formats::find(text, &mut found);
        }
        found
    }
}

/// `ranges` in order, with those that overlap or touch made one.
pub fn merge(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, run| {
        let touches = next.start <= run.end;
        if touches {
            run.end = run.end.max(next.end);
        }
        touches
    });
    ranges
}

/// Puts one `mark` in place of each run of `ranges` that overlap or touch.
pub fn replace(text: &str, ranges: Vec<Range<usize>>, mark: &str) -> String {
    splice(text, merge(ranges).into_iter().map(|range| (range, mark)))
}

/// Puts each edit's text in place of its range. The ranges are in order, and do not overlap.
pub fn splice(
    text: &str,
    edits: impl IntoIterator<Item = (Range<usize>, impl AsRef<str>)>,
) -> String {
    let (mut spliced, mut done) = (String::with_capacity(text.len()), 0);
    for (range, new) in edits {
        spliced.extend([&text[done..range.start], new.as_ref()]);
        done = range.end;
    }
    spliced + &text[done..]
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mask").finish_non_exhaustive()
    }
}
