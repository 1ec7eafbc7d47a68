//! What a cell shows, and the bounded queue in which it waits to be read.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::wire::Message;

/// Each piece counts this much beside its bytes, so that empty ones are bounded too.
const PIECE_BYTES: usize = 64;

/// A piece of a cell's output. All text is the guest's own, control characters included.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// Text on standard output.
    Stdout(String),
    /// Text on standard error.
    Stderr(String),
    /// The value of the cell's last expression.
    Result(Bundle),
    /// Something that the cell displayed, or a new version of it.
    Display(Bundle),
    /// A traceback that IPython showed.
    Traceback(Exception),
    /// This many bytes were dropped here: too much was unread, or one message was too large.
    Dropped(usize),
}

/// One value in several forms, by MIME type.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle(pub(crate) Map<String, Value>);

impl Bundle {
    /// The `text/plain` form.
    pub fn text(&self) -> Option<&str> {
        self.get("text/plain")?.as_str()
    }

    /// The form of one type. An image is a string in Base64.
    pub fn get(&self, mime_type: &str) -> Option<&Value> {
        self.0.get(mime_type)
    }

    /// The types that it has.
    pub fn mime_types(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

/// A Python exception.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exception {
    /// Its class, such as `ValueError`.
    pub name: String,
    /// Its `str`.
    pub value: String,
    /// The traceback as IPython formats it, without colours.
    pub traceback: String,
}

impl Exception {
    /// The status that Python would exit with, if this is an `exit()` with a number or nothing.
    pub fn exit_code(&self) -> Option<u8> {
        match (&*self.name, &*self.value) {
            ("SystemExit", "" | "None" | "False") => Some(0),
            ("SystemExit", number) => number.parse::<i64>().ok().map(|it| it.to_le_bytes()[0]),
            _ => None,
        }
    }

    /// One that the host names, since the guest's own account did not arrive.
    pub(crate) fn presumed(name: &str, value: &str) -> Self {
        Self { name: name.into(), value: value.into(), traceback: String::new() }
    }

    /// From an `error` message, or the reply to a cell that failed.
    pub(crate) fn parse(message: &Message) -> Option<Self> {
        #[derive(Deserialize)]
        struct Content {
            ename: String,
            evalue: Option<String>,
            traceback: Option<Vec<String>>,
        }
        let Content { ename, evalue, traceback } = message.parse()?;
        let traceback = traceback.unwrap_or_default().join("\n");
        Some(Self { name: ename, value: evalue.unwrap_or_default(), traceback })
    }
}

impl Output {
    /// The output in a message from IOPub, if it is of a type that has some.
    pub(crate) fn parse(message: &Message) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(tag = "name", content = "text", rename_all = "lowercase")]
        enum Stream {
            Stdout(String),
            Stderr(String),
        }
        #[derive(Deserialize)]
        struct Rich {
            data: Map<String, Value>,
        }
        let bundle = || message.parse().map(|Rich { data }| Bundle(data));
        let output = match &*message.kind {
            "stream" => message.parse().map(|stream| match stream {
                Stream::Stdout(text) => Self::Stdout(text),
                Stream::Stderr(text) => Self::Stderr(text),
            }),
            "execute_result" => bundle().map(Self::Result),
            "display_data" | "update_display_data" => bundle().map(Self::Display),
            "error" => Exception::parse(message).map(Self::Traceback),
            _ => return None,
        };
        Some(output.unwrap_or(Self::Dropped(message.size)))
    }
}

pub(crate) struct Backlog {
    /// Each piece, and the room that it takes.
    pieces: VecDeque<(Output, usize)>,
    room: usize,
}

impl Backlog {
    pub(crate) fn new(room: usize) -> Self {
        Self { pieces: VecDeque::new(), room }
    }

    /// Keeps what fits of `output`, which is at most `bytes` long, and counts the rest.
    pub(crate) fn push(&mut self, mut output: Output, bytes: usize) {
        let room = self.room.saturating_sub(PIECE_BYTES);
        let (kept, dropped) = match &mut output {
            Output::Stdout(text) | Output::Stderr(text) => {
                let (whole, kept) = (text.len(), text.floor_char_boundary(room));
                text.truncate(kept);
                text.shrink_to_fit();
                (kept, whole - kept)
            }
            Output::Dropped(bytes) => (0, *bytes),
            _ if bytes <= room => (bytes, 0),
            _ => (0, bytes),
        };
        if kept > 0 {
            self.room -= kept + PIECE_BYTES;
            self.pieces.push_back((output, kept + PIECE_BYTES));
        }
        match self.pieces.back_mut() {
            _ if dropped == 0 => {}
            Some((Output::Dropped(total), _)) => *total = total.saturating_add(dropped),
            _ => self.pieces.push_back((Output::Dropped(dropped), 0)),
        }
    }

    /// Moves all of `other` here. It must fit.
    pub(crate) fn append(&mut self, other: &mut Self) {
        let taken = other.pieces.iter().map(|(_, room)| room).sum();
        (self.room, other.room) = (self.room.saturating_sub(taken), other.room + taken);
        self.pieces.append(&mut other.pieces);
    }

    pub(crate) fn pop(&mut self) -> Option<Output> {
        let (output, room) = self.pieces.pop_front()?;
        self.room += room;
        Some(output)
    }
}
