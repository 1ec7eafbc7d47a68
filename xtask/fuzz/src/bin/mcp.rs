//! The lines and messages of the MCP door, and of the MCP proxy.

#![no_main]

use tenure_support::fuzz::map_lines;
use tenure_support::lines::Line;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [mode, split, limit, bytes @ ..] = input else { return };
    let limit = 2 * usize::from(*limit);
    match mode % 3 {
        0 => check_lines(bytes, *split, limit),
        1 => tenure_mcp::fuzz::check(bytes, limit),
        _ => tenure_mcp_proxy::fuzz::check_answers(bytes, *split, limit),
    }
});

/// However the stream is cut up, each line that is not blank comes whole, or as too long.
fn check_lines(bytes: &[u8], split: u8, limit: usize) {
    let lines = map_lines(bytes, split, limit, |line| match line {
        Line::Whole(line) | Line::Unterminated(line) => Some(Some(line.to_vec())),
        Line::Skipped(_) => Some(None),
        Line::TooLong => None,
    });
    let expected = bytes.split(|byte| *byte == b'\n').filter_map(|line| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        match line.strip_suffix(b"\r").unwrap_or(line) {
            line if line.len() > limit => Some(None),
            line => (!line.trim_ascii().is_empty()).then(|| Some(line.to_vec())),
        }
    });
    assert_eq!(lines, Vec::from_iter(expected));
}
