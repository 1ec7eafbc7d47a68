//! Telling what a person types from what the terminal says by itself.

use vte::{Params, Perform};

pub(super) const CTRL_C: u8 = 0x03;
pub(super) const CTRL_D: u8 = 0x04;
pub(super) const CTRL_Z: u8 = 0x1a;

/// No terminal has more to say during one prompt.
const MAX_REPLY_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key {
    Text(char),
    Control(u8),
    /// One that comes as an escape sequence, such as an arrow.
    Other,
}

#[derive(Default)]
pub(super) struct Keys {
    parser: vte::Parser,
    /// The bytes since the last key or reply.
    pending: Vec<u8>,
    replies: Vec<u8>,
}

impl Keys {
    /// The key that `byte` completes, if any.
    pub(super) fn take(&mut self, byte: u8) -> Option<Key> {
        // No reply holds these, so they also end one that a person began with Alt and `]`.
        if matches!(byte, b'\r' | b'\n' | CTRL_C | CTRL_D | CTRL_Z) {
            (self.parser, self.pending) = Default::default();
            return Some(Key::Control(byte));
        }
        if self.pending.len() + self.replies.len() < MAX_REPLY_BYTES {
            self.pending.push(byte);
        }
        let mut found = Found::Nothing;
        self.parser.advance(&mut found, &[byte]);
        match found {
            Found::Nothing => return None,
            Found::Reply => self.replies.append(&mut self.pending),
            Found::Key(_) | Found::Mouse => self.pending.clear(),
        }
        if let Found::Key(key) = found { Some(key) } else { None }
    }

    /// The terminal's replies to earlier queries, for whoever asked.
    pub(super) fn take_replies(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.replies)
    }
}

#[derive(Clone, Copy)]
enum Found {
    Nothing,
    Key(Key),
    Reply,
    Mouse,
}

impl Perform for Found {
    fn print(&mut self, character: char) {
        *self = Self::Key(if character == '\x7f' { Key::Control(8) } else { Key::Text(character) });
    }

    fn execute(&mut self, byte: u8) {
        *self = Self::Key(Key::Control(byte));
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, byte: u8) {
        *self = if byte == b'\\' { Self::Reply } else { Self::Key(Key::Other) };
    }

    fn csi_dispatch(&mut self, params: &Params, marks: &[u8], _: bool, action: char) {
        *self = match (marks, action) {
            (_, 'c' | 'n' | 'R' | 't' | 'y' | 'I' | 'O') | (b"?", 'u') => Self::Reply,
            // The end of a paste, which a guest that saw its start waits for.
            (_, '~') if params.iter().eq([[201]]) => Self::Reply,
            (_, 'M' | 'm') => Self::Mouse,
            _ => Self::Key(Key::Other),
        };
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], ends_with_bell: bool) {
        if ends_with_bell {
            *self = Self::Reply;
        }
    }
}

#[test]
fn replies_are_kept_whole_and_are_no_keys() {
    let replies =
        "\x1b[12;1R\x1b]11;rgb:aaaa/aaaa/aaaa\x1b\\\x1b]10;a\x07\x1bP>|any\x1b\\\x1b[?1;2$y";
    let mut keys = Keys::default();
    let typed = format!("é\x1b[A{replies}\x1b[<0;1;1M\x1b[121u\x7f\x1b]y\ry");
    let found = Vec::from_iter(typed.bytes().filter_map(|byte| keys.take(byte)));
    use Key::{Control, Other, Text};
    assert_eq!(found, [Text('é'), Other, Other, Control(8), Control(b'\r'), Text('y')]);
    assert_eq!(keys.take_replies(), replies.as_bytes());
}
