//! Finds the lines of a private key, from its first line down or from its last line up.
//!
//! Each line is found by itself, since what lies between them belongs to the text around the key:
//! indentation, quotes, line numbers or the marks of a diff.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Match, Regex};

/// A private key's lines are at least this long, except for the last.
const LINE_BYTES: usize = 40;

/// Between full lines, a run this long is taken for the rest of a line that was wrapped.
const WRAPPED_BYTES: usize = 12;

/// How much may lie between two parts of a key.
const GAP_BYTES: usize = 400;

/// The line breaks that may come before the first full line, where a key can name its cipher.
const FIRST_BREAKS: usize = 5;

/// Those before any other, or before the end: a short line and a checksum may come between.
const LATER_BREAKS: usize = 3;

static PATTERNS: LazyLock<Result<Patterns, regex::Error>> = LazyLock::new(|| {
    Ok(Patterns {
        marker: Regex::new("-----(?:BEGIN|END) [A-Z ]*PRIVATE KEY(?: BLOCK)?-----")?,
        line: Regex::new(&format!("[A-Za-z0-9+/]{{{LINE_BYTES},}}=*"))?,
        run: Regex::new("[A-Za-z0-9+/]+=*")?,
    })
});

struct Patterns {
    marker: Regex,
    line: Regex,
    run: Regex,
}

pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    let Ok(patterns) = &*PATTERNS else { return found.push(0..text.len()) };
    let is_header = |marker: Match<'_>| marker.as_str().starts_with("-----BEGIN");
    let mut before = None;
    for after in patterns.marker.find_iter(text).map(Some).chain([None]) {
        let (has_header, has_end) =
            (before.is_some_and(is_header), after.is_some_and(|it| !is_header(it)));
        if has_header || has_end {
            let start = before.map_or(0, |it| it.end());
            let part = &text[start..after.map_or(text.len(), |it| it.start())];
            let lines = patterns.lines_of(part, has_header, has_end).into_iter();
            found.extend(lines.map(|line| start + line.start..start + line.end));
        }
        before = after;
    }
}

impl Patterns {
    /// `part` follows a key's header, or comes before its end, or both.
    fn lines_of(&self, part: &str, has_header: bool, has_end: bool) -> Vec<Range<usize>> {
        let is_close = |gap: &str, breaks: usize| {
            gap.len() <= GAP_BYTES && gap.matches('\n').count() <= breaks
        };
        let full = self.line.find_iter(part).filter(|line| looks_random(line.as_str()));
        let mut blocks = Vec::from_iter(full.map(|line| line.range()));
        blocks.dedup_by(|next, block| {
            let follows = is_close(&part[block.end..next.start], LATER_BREAKS);
            if follows {
                block.end = next.end;
            }
            follows
        });
        let first =
            blocks.first().filter(|it| has_header && is_close(&part[..it.start], FIRST_BREAKS));
        let last = blocks.last().filter(|it| has_end && is_close(&part[it.end..], LATER_BREAKS));

        let mut lines = Vec::new();
        for block in first.into_iter().chain(last.filter(|_| last != first)) {
            lines.extend(self.runs(part, block.clone()).filter(|run| run.len() >= WRAPPED_BYTES));
        }
        if let Some(last) = last {
            let is_number =
                |run: &Range<usize>| part[run.clone()].bytes().all(|it| it.is_ascii_digit());
            lines.extend(self.runs(part, last.end..part.len()).filter(|run| !is_number(run)));
        }
        lines
    }

    /// The runs of base64 `within` a text.
    fn runs(&self, text: &str, within: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let start = within.start;
        self.run
            .find_iter(&text[within])
            .map(move |run| {
                // Lines have an even length, so this sign is a diff's.
                let has_sign = run.as_str().starts_with('+') && run.len() % 2 == 1;
                start + run.start() + usize::from(has_sign)..start + run.end()
            })
            .filter(|run| !run.is_empty())
    }
}

/// Two in five letters of base64 are capitals. A path, a name or a hash has few, or only hex digits.
fn looks_random(line: &str) -> bool {
    line.bytes().filter(u8::is_ascii_uppercase).count() * 6 >= line.len()
        && !line.bytes().all(|byte| byte.is_ascii_hexdigit())
}
