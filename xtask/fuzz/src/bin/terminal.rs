//! The filter between a guest's output and the terminal.

#![no_main]

use std::sync::LazyLock;

use tenure_support::fuzz::{Regex, pieces};
use tenure_support::terminal::Filter;

/// Text, the erasing of a line, and styles other than a background, reverse video or concealment.
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    let style = "(?:[0-4]|2[2-4]|3[0-79]|9[0-7]|38;5;[0-9]+|38;2(?:;[0-9]+){3})";
    let sequence = format!(r"\x1b\[(?:[012]?K|{style}(?:;{style})*m)");
    Regex::new(&format!(r"^(?:[^\x00-\x1f\x7f-\x9f]|[\n\r\t\x08]|{sequence})*$")).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [split, bytes @ ..] = input else { return };
    let shown = show(pieces(bytes, *split));
    assert_eq!(shown, show([bytes]));
    assert!(HARMLESS.is_match(&shown), "{shown:?}");
    assert!(shown.len() <= 6 * bytes.len() + 4);
    let text = String::from_utf8_lossy(bytes);
    assert!(shown == text || text.contains(char::is_control));
});

fn show<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut filter = Filter::default();
    String::from_iter(chunks.into_iter().map(|chunk| filter.pass(chunk))) + &filter.finish()
}
