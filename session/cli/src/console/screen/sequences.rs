//! Which of a guest's escape sequences reach the terminal.
//!
//! Each is parsed and written anew, so the terminal never sees half of one, or one that it could
//! read differently. What is not named here is dropped. No query that passes has a reply which the
//! guest can word, or which tells more than what the terminal is and how it looks.

use std::fmt::Write;

use vte::{Params, Perform};

use super::modes::Modes;

/// What the DEC line-drawing set shows for `` ` `` to `~`.
const LINE_DRAWING: &str = "◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·";

/// No row is longer, and each repeat is work for us.
const MAX_REPEATS: u16 = 1024;

/// The parser cuts a longer title or link short, which would make it another one.
const MAX_COMMAND_BYTES: usize = 1024;

/// Setting the scrolling region moves the cursor, which is therefore saved around it.
const WHOLE_REGION: &str = "\x1b7\x1b[r\x1b8";
const END_LINK: &str = "\x1b]8;;\x1b\\";

#[derive(Default)]
pub(super) struct Sequences {
    pub(super) out: String,
    pub(super) modes: Modes,
    pub(super) has_styled: bool,
    /// Which of G0 and G1 draw lines. We translate, so the terminal's own sets never change.
    draws_lines: [bool; 2],
    is_shifted: bool,
}

impl Sequences {
    /// The terminal does this by itself when it is resized.
    pub(super) fn forget_region(&mut self) {
        self.modes.note(WHOLE_REGION, WHOLE_REGION);
    }

    fn reset_softly(&mut self) {
        self.forget_region();
        self.out.extend([WHOLE_REGION, "\x1b[0m"]);
        self.modes.set_private(1, false, &mut self.out);
        self.modes.set_private(25, true, &mut self.out);
        self.modes.change("\x1b[4l", "\x1b[4l", &mut self.out);
        (self.draws_lines, self.is_shifted) = Default::default();
    }

    fn keyboard(&mut self, kind: u8, flags: u16, how: u16) {
        let change = |stack: &mut Vec<u16>| match kind {
            b'>' => stack.push(flags),
            b'<' => stack.truncate(stack.len().saturating_sub(flags.max(1).into())),
            _ => match (stack.pop().unwrap_or(0), how) {
                (before, 2) => stack.push(before | flags),
                (before, 3) => stack.push(before & !flags),
                _ => stack.push(flags),
            },
        };
        self.modes.change_keyboard(change, &mut self.out);
    }
}

impl Perform for Sequences {
    fn print(&mut self, character: char) {
        let index = (character as usize).checked_sub('`' as usize);
        let index = index.filter(|_| self.draws_lines[usize::from(self.is_shifted)]);
        let drawn = index.and_then(|index| LINE_DRAWING.chars().nth(index));
        self.out.extend(drawn.or(Some(character).filter(|it| !it.is_control())));
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\x07'..=b'\r' => self.out.push(byte.into()),
            b'\x0e' | b'\x0f' => self.is_shifted = byte == b'\x0e',
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        let sequence = format!("\x1b{}", char::from(byte));
        match (intermediates, byte) {
            ([], b'7' | b'8' | b'D' | b'E' | b'M') => self.out += &sequence,
            ([], b'=' | b'>') => self.modes.change(&sequence, "\x1b>", &mut self.out),
            ([set @ (b'(' | b')')], _) => {
                self.draws_lines[usize::from(*set == b')')] = byte == b'0'
            }
            ([], b'c') => {
                self.out += &std::mem::take(&mut self.modes).undo();
                self.reset_softly();
                self.out += "\x1b[H\x1b[2J";
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], is_cut: bool, action: char) {
        let numbers = Vec::from_iter(params.iter().flatten().copied());
        let is_style = marks.is_empty() && action == 'm';
        if is_cut || !is_style && numbers.len() != params.iter().count() {
            return;
        }
        let sequence = spell(params, marks, action);
        let Self { out, modes, .. } = self;
        match (marks, action, &numbers[..]) {
            ([], 'm', _) => {
                self.has_styled = true;
                *out += &sequence;
            }
            ([], 'b', [count]) => _ = write!(out, "\x1b[{}b", count.min(&MAX_REPEATS)),
            // Moving, erasing, inserting and scrolling.
            ([], '@'..='M' | 'P' | 'S' | 'T' | 'X' | 'Z' | '`' | 'a' | 'd' | 'e', [_])
            | ([], 'H' | 'f', [_] | [_, _])
            | ([], 's' | 'u', [0])
            // Asking what the terminal is, where its cursor is, and for its size, theme and keys.
            | ([] | b">", 'c', [0])
            | (b">", 'q', [0])
            | ([], 'n', [5 | 6])
            | (b"?", 'n', [6 | 996])
            | ([], 't', [14 | 16 | 18])
            | (b"?", 'u', [0])
            // Saving and restoring the title.
            | ([], 't', [22 | 23, ..]) => *out += &sequence,
            (b"?$", 'p', [mode]) if Modes::knows(*mode) => *out += &sequence,
            ([], 'r', [_] | [_, _]) => {
                *out += &sequence;
                modes.note(&format!("\x1b7{sequence}\x1b8"), WHOLE_REGION);
            }
            ([], 'h' | 'l', [4]) => modes.change(&sequence, "\x1b[4l", out),
            (b"?", 'h' | 'l', _) => {
                numbers.iter().for_each(|mode| modes.set_private(*mode, action == 'h', out));
            }
            // The cursor's shape, and xterm's way to report modified keys.
            (b" ", 'q', [_]) => modes.change(&sequence, "\x1b[ q", out),
            (b">", 'm', [4] | [4, 0]) => modes.change("\x1b[>4m", "\x1b[>4m", out),
            (b">", 'm', [4, _]) => modes.change(&sequence, "\x1b[>4m", out),
            ([kind @ (b'>' | b'<' | b'=')], 'u', [flags, how @ ..]) => {
                self.keyboard(*kind, *flags, how.first().copied().unwrap_or(1));
            }
            (b"!", 'p', _) => self.reset_softly(),
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], ends_with_bell: bool) {
        let Ok(text) = String::from_utf8(params.join(&b';')) else { return };
        let is_web = |link: &[u8]| link.starts_with(b"https://") || link.starts_with(b"http://");
        let sequence = format!("\x1b]{text}{}", if ends_with_bell { "\x07" } else { "\x1b\\" });
        match params {
            _ if text.len() >= MAX_COMMAND_BYTES || text.contains(char::is_control) => {}
            // Titles, which nothing that passes can read back, and questions about colours.
            [b"0" | b"1" | b"2", _, ..] | [b"10" | b"11" | b"12", b"?"] => self.out += &sequence,
            [b"4", index, b"?"] if index.iter().all(u8::is_ascii_digit) => self.out += &sequence,
            [b"8", _, link, ..] if is_web(link) => {
                self.out += &sequence;
                self.modes.note("", END_LINK);
            }
            [b"8", ..] => self.modes.change(END_LINK, END_LINK, &mut self.out),
            _ => {}
        }
    }
}

/// A control sequence in its usual spelling, in which a lone 0 is left out.
fn spell(params: &Params, marks: &[u8], action: char) -> String {
    let marked = |is_prefix| {
        marks.iter().filter(move |mark| (**mark >= b'<') == is_prefix).map(|it| char::from(*it))
    };
    let mut sequence = String::from_iter("\x1b[".chars().chain(marked(true)));
    let mut separator = "";
    for parts in params.iter().filter(|parts| params.len() > 1 || parts != &[0]) {
        for part in parts {
            _ = write!(sequence, "{separator}{part}");
            separator = ":";
        }
        separator = ";";
    }
    sequence.extend(marked(false).chain([action]));
    sequence
}
