//! Finds keys by their format. Prompts are full of code and images, which must stay whole.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::secrets::{KEY_FORMATS, PRIVATE_KEY_HEADER};

/// A match with this much base64 around it is a chance part of some data.
const DATA_BYTES: usize = 200;

static FORMATS: LazyLock<Result<Formats, regex::Error>> = LazyLock::new(Formats::new);

pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    match &*FORMATS {
        Ok(formats) => formats.find(text, found),
        Err(_) => found.push(0..text.len()),
    }
}

struct Formats {
    key: Regex,
    private_key: Regex,
    private_key_line: Regex,
}

impl Formats {
    fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            key: Regex::new(&format!(r"(?-u)\b(?:{KEY_FORMATS})"))?,
            private_key: Regex::new(&format!(r"(?s){PRIVATE_KEY_HEADER}.*?(?:-----END|\z)"))?,
            private_key_line: Regex::new("[A-Za-z0-9+/]{40,}=*")?,
        })
    }

    fn find(&self, text: &str, found: &mut Vec<Range<usize>>) {
        let keys = self.key.find_iter(text).filter(|key| !is_words(key.as_str()));
        found.extend(keys.map(|key| key.range()).filter(|key| !is_in_data(text, key)));
        // Code that only mentions the header has no such lines after it.
        for block in self.private_key.find_iter(text) {
            let mut lines = self.private_key_line.find_iter(block.as_str());
            let Some(first) = lines.next() else { continue };
            let last = lines.last().unwrap_or(first);
            let end = match block.as_str().strip_suffix("-----END") {
                Some(inside) => inside.len(),
                None => last.end(),
            };
            found.push(block.start() + first.start()..block.start() + end);
        }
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
