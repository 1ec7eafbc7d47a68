//! What relayed output may do to the terminal: print, colour its letters, and redraw its own line.
//!
//! So it cannot look like a prompt, change how the next one looks, rewrite an earlier one, or have
//! the terminal type a reply.

use std::fmt::Write;

/// The longest sequence that is understood. A longer one is shown as text.
const MAX_SEQUENCE_BYTES: usize = 64;

/// Passes on a stream of untrusted output, with all other escape sequences made visible.
#[derive(Debug, Default)]
pub struct Filter {
    /// The start of a character whose rest has not come yet.
    partial: Vec<u8>,
    /// The start of an escape sequence.
    sequence: String,
    has_styled: bool,
}

impl Filter {
    /// The part of `bytes` that may be shown now. They may end anywhere.
    pub fn pass(&mut self, bytes: &[u8]) -> String {
        let bytes = [&std::mem::take(&mut self.partial), bytes].concat();
        let mut shown = String::with_capacity(bytes.len());
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            chunk.valid().chars().for_each(|character| self.take(character, &mut shown));
            match str::from_utf8(chunk.invalid()).map_err(|error| error.error_len()) {
                Ok(_) => {}
                Err(None) if chunks.peek().is_none() => self.partial = chunk.invalid().to_vec(),
                Err(_) => self.take(char::REPLACEMENT_CHARACTER, &mut shown),
            }
        }
        shown
    }

    /// What is left at the end, and then plain letters for whoever prints next.
    pub fn finish(mut self) -> String {
        let mut shown = String::new();
        self.give_up_sequence(&mut shown);
        shown += &String::from_utf8_lossy(&self.partial);
        shown + if self.has_styled { "\x1b[0m" } else { "" }
    }

    fn take(&mut self, character: char, shown: &mut String) {
        match (self.sequence.len(), character) {
            (0, '\x1b') | (1, '[') | (2..MAX_SEQUENCE_BYTES, ' '..='?') => {
                self.sequence.push(character);
            }
            (0, '\n' | '\r' | '\t' | '\x08') => shown.push(character),
            (0, _) if character.is_control() => _ = write!(shown, "\\u{:04x}", character as u32),
            (0, _) => shown.push(character),
            (2.., '@'..='~') => {
                let sequence = std::mem::take(&mut self.sequence);
                match (&sequence[2..], character) {
                    (params, 'm') => self.style(params, shown),
                    (params @ ("" | "0" | "1" | "2"), 'K') => _ = write!(shown, "\x1b[{params}K"),
                    _ => {}
                }
            }
            _ => {
                self.give_up_sequence(shown);
                self.take(character, shown);
            }
        }
    }

    fn give_up_sequence(&mut self, shown: &mut String) {
        *shown += &std::mem::take(&mut self.sequence).replace('\x1b', "\\u001b");
    }

    /// Keeps weight, slant, underline and the letters' colour. Backgrounds, reverse video and
    /// concealment are dropped.
    fn style(&mut self, params: &str, shown: &mut String) {
        let number = |text: &str| if text.is_empty() { Some(0) } else { text.parse::<u8>().ok() };
        let Some(numbers) = params.split(';').map(number).collect::<Option<Vec<_>>>() else {
            return;
        };
        let (mut rest, mut kept) = (&numbers[..], Vec::new());
        while let Some(first) = rest.first() {
            let length = match rest {
                [38 | 48 | 58, 5, _, ..] => 3,
                [38 | 48 | 58, 2, _, _, _, ..] => 5,
                [38 | 48 | 58, ..] => break,
                _ => 1,
            };
            if matches!(first, 0..=4 | 22..=24 | 30..=39 | 90..=97) {
                kept.extend(rest[..length].iter().map(u8::to_string));
            }
            rest = &rest[length..];
        }
        if !kept.is_empty() {
            self.has_styled = true;
            _ = write!(shown, "\x1b[{}m", kept.join(";"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_keeps_its_text_and_colours_and_nothing_else_wherever_it_is_split() {
        let long = format!("\x1b[{}m", "1".repeat(100));
        for (printed, shown) in [
            ("é\t日本\r\n".as_bytes(), "é\t日本\r\n"),
            (b"\x1b[1;31mred\x1b[m", "\x1b[1;31mred\x1b[0m\x1b[0m"),
            (b"\x1b[7;38;5;7;48;2;1;2;3;8mx", "\x1b[38;5;7mx\x1b[0m"),
            (b"\x1b[07m\x1b[48:5:1m\x1b[38;7mx", "x"),
            (b"\r\x1b[2K50%", "\r\x1b[2K50%"),
            (b"a\x1b[2J\x1b[3A\x1b[?1049h\x1b[6nb", "ab"),
            (b"\x1b]0;title\x07\x1b(0\x0e", r"\u001b]0;title\u0007\u001b(0\u000e"),
            (b"\xc2\x9b2J \x9b \xe6\x97", "\\u009b2J \u{fffd} \u{fffd}"),
            (b"\x1b[1\nx\x1b", "\\u001b[1\nx\\u001b"),
            (long.as_bytes(), &long.replace('\x1b', r"\u001b")),
        ] {
            for at in 0..=printed.len() {
                let mut filter = Filter::default();
                let passed = filter.pass(&printed[..at]) + &filter.pass(&printed[at..]);
                assert_eq!(passed + &filter.finish(), shown, "split at {at}");
            }
        }
    }
}
