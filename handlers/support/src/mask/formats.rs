//! Finds keys by their format. Prompts are full of code and images, which must stay whole.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::{KEY_FORMATS, PRIVATE_KEY_HEADER};

/// A match with this much base64 around it is a chance part of some data.
const DATA_BYTES: usize = 200;

/// A private key's lines are at least this long, except for the last.
const LINE_BYTES: usize = 40;

/// Between full lines, a run this long is taken for the rest of a line that was wrapped.
const WRAPPED_BYTES: usize = 12;

/// How much may lie between a private key's last full line and its end.
const LAST_LINE_BYTES: usize = 400;

static FORMATS: LazyLock<Result<Formats, regex::Error>> = LazyLock::new(Formats::new);

pub(super) fn find(text: &str, with_private_keys: bool, found: &mut Vec<Range<usize>>) {
    let Ok(formats) = &*FORMATS else { return found.push(0..text.len()) };
    let keys = formats.key.find_iter(text).filter(|key| !is_words(key.as_str()));
    found.extend(keys.map(|key| key.range()).filter(|key| !is_in_data(text, key)));
    if with_private_keys {
        for block in formats.private_key.find_iter(text) {
            let lines = formats.lines_of(block.as_str()).into_iter();
            found.extend(lines.map(|line| block.start() + line.start..block.start() + line.end));
        }
    }
}

struct Formats {
    key: Regex,
    private_key: Regex,
    base64: Regex,
}

impl Formats {
    fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            key: Regex::new(&format!(r"(?-u)\b(?:{KEY_FORMATS})"))?,
            private_key: Regex::new(&format!(r"(?s){PRIVATE_KEY_HEADER}.*?(?:-----END|\z)"))?,
            base64: Regex::new("[A-Za-z0-9+/]+=*")?,
        })
    }

    /// Each line of a private key by itself, since what lies between them belongs to the text
    /// around the key: indentation, quotes, line numbers or the marks of a diff.
    fn lines_of(&self, block: &str) -> Vec<Range<usize>> {
        let inside = block.strip_suffix("-----END");
        let runs = self.base64.find_iter(inside.unwrap_or(block)).map(|run| {
            // Lines have an even length, so this sign is a diff's.
            let has_sign = run.as_str().starts_with('+') && run.len() % 2 == 1;
            run.start() + usize::from(has_sign)..run.end()
        });
        let mut runs = Vec::from_iter(runs);
        let mut full = runs.iter().filter(|run| run.len() >= LINE_BYTES).cloned();
        // Code that only mentions the header has no full line after it.
        let Some(first) = full.next() else { return Vec::new() };
        let end = full.next_back().map_or(first.end, |last| last.end);
        let is_whole = inside.is_some_and(|inside| inside.len() - end <= LAST_LINE_BYTES);
        runs.retain(|run| {
            if run.start < end {
                run.start >= first.start && run.len() >= WRAPPED_BYTES
            } else {
                is_whole && !block[run.clone()].bytes().all(|byte| byte.is_ascii_digit())
            }
        });
        runs
    }
}

/// Whether it is a name, such as `hf_hub_download_url` or `sk-fading-circle-12`.
fn is_words(key: &str) -> bool {
    key.split(['-', '_', '.']).all(|word| {
        let letters = word.trim_end_matches(|it: char| it.is_ascii_digit());
        let is_one_case = letters.bytes().skip(1).all(|it| it.is_ascii_lowercase())
            || letters.bytes().all(|it| it.is_ascii_uppercase());
        word.len() < 16 && word.len() - letters.len() <= 4 && is_one_case
    })
}

fn is_in_data(text: &str, key: &Range<usize>) -> bool {
    let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let bytes = text.as_bytes();
    let before = bytes[..key.start].iter().rev().take(DATA_BYTES).take_while(is_base64).count();
    let after = bytes[key.start..].iter().take(DATA_BYTES).take_while(is_base64).count();
    before > 0 && after >= key.len().min(DATA_BYTES) && before + after >= DATA_BYTES
}
