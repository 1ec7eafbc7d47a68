//! Here-documents. The parser's own handling of them differs from a shell's, so they are found
//! here and hidden from it.

use std::ops::Range;

/// Each search may read the rest of the line, so there must not be many.
const MAX_SEARCHES: usize = 64;

/// What would be a here-document if its `<<` turns out to be an operator.
#[derive(Clone)]
pub(super) struct HereDocument {
    /// Where its `<<` is.
    pub(super) operator: usize,
    /// From its first line through its delimiter's line.
    pub(super) body: Range<usize>,
    /// The delimiter is quoted, so nothing in the body is expanded.
    pub(super) is_quoted: bool,
}

/// Finds at most one on each line.
pub(super) fn find(source: &str) -> Vec<HereDocument> {
    let (mut found, mut from) = (Vec::new(), 0);
    for _ in 0..MAX_SEARCHES {
        let Some(offset) = source[from..].find("<<") else { break };
        let document = at(source, from + offset);
        from = document.as_ref().map_or(from + offset + 2, |document| document.body.end);
        found.extend(document);
    }
    found
}

fn at(source: &str, operator: usize) -> Option<HereDocument> {
    let after = &source[operator + 2..];
    let strips_tabs = after.starts_with('-');
    let after = after[usize::from(strips_tabs)..].trim_start_matches([' ', '\t']);
    let word = &after[..after.find([' ', '\t', '\n', ';', '&', '|', '<', '>', ')'])?];
    let within = |quote| word.strip_prefix(quote)?.strip_suffix(quote);
    let quoted = within('\'').or(within('"')).or(word.strip_prefix('\\'));
    let delimiter = quoted.unwrap_or(word);
    if delimiter.is_empty() || !delimiter.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
        return None;
    }

    let start = operator + source[operator..].find('\n')? + 1;
    let mut end = start;
    for line in source[start..].split_inclusive('\n') {
        end += line.len();
        let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
        match line.strip_prefix(delimiter) {
            Some("" | "\n") => {
                let is_quoted = quoted.is_some();
                return Some(HereDocument { operator, body: start..end, is_quoted });
            }
            // Within `$( )`, bash ends the document here and dash does not.
            Some(rest) if rest.contains(')') => return None,
            _ => {}
        }
    }
    None
}

/// What the parser is given in place of `source`. Offsets are kept, `<<` becomes `<`, and bodies
/// become blank. All is printable ASCII: the parser takes other characters for spaces where a shell
/// does not, and its scanner is not safe with large code points.
pub(super) fn disguise(source: &str, documents: &[HereDocument]) -> Vec<u8> {
    let bytes = source.as_bytes();
    let plain = |(at, &byte): (usize, &u8)| match byte {
        b'<' if bytes[..at].ends_with(b"<") => b' ',
        b'-' if bytes[..at].ends_with(b"<<") => b' ',
        b'\t' | b'\n' | b' '..=b'~' => byte,
        _ => b'%',
    };
    let mut text: Vec<u8> = bytes.iter().enumerate().map(plain).collect();
    for document in documents {
        text[document.body.clone()].fill(b' ');
    }
    text
}
