//! Messages on a pair of pipes, one to a line.
//!
//! rmcp's own reader skips a line that it cannot parse, so the call that it answers would wait for
//! its timeout. Ordinary servers write such lines: `NaN`, or text that was cut inside an emoji.

use std::io;

use rmcp::model::{ClientJsonRpcMessage, ErrorCode, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleClient};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Empty, empty};
use tokio::net::unix::pipe;

/// The code of the error that stands in for an answer which is too long.
pub(super) const TOO_LONG: ErrorCode = ErrorCode(i32::MIN);
/// The code of the error that stands in for an answer which cannot be parsed.
pub(super) const UNREADABLE: ErrorCode = ErrorCode(i32::MIN + 1);

const BOM: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Lines {
    reader: BufReader<pipe::Receiver>,
    writer: AsyncRwTransport<RoleClient, Empty, pipe::Sender>,
    max_bytes: usize,
    /// Kept here, since `receive` may be dropped in the middle of one.
    line: Line,
}

enum Line {
    Kept(Vec<u8>),
    TooLong(Envelope),
}

impl Lines {
    pub(super) fn new(stdout: pipe::Receiver, stdin: pipe::Sender, max_bytes: usize) -> Self {
        let (reader, writer) = (BufReader::new(stdout), AsyncRwTransport::new(empty(), stdin));
        Self { reader, writer, max_bytes, line: Line::Kept(Vec::new()) }
    }

    async fn next_line(&mut self) -> Option<Line> {
        loop {
            let ready = self.reader.fill_buf().await.ok().filter(|bytes| !bytes.is_empty())?;
            let end = memchr::memchr(b'\n', ready);
            let part = &ready[..end.unwrap_or(ready.len())];
            match &mut self.line {
                Line::Kept(kept) if kept.len() + part.len() <= self.max_bytes => kept.extend(part),
                Line::Kept(kept) => self.line = Line::TooLong(Envelope::of(&[kept, part])),
                Line::TooLong(envelope) => envelope.read(part),
            }
            let used = part.len() + usize::from(end.is_some());
            self.reader.consume(used);
            if end.is_some() {
                return Some(std::mem::replace(&mut self.line, Line::Kept(Vec::new())));
            }
        }
    }

    /// The message on `line`, or an error in place of an answer that is of no use.
    fn decode(line: Line) -> Option<ServerJsonRpcMessage> {
        let (envelope, error) = match line {
            Line::TooLong(envelope) => (envelope, ErrorData::new(TOO_LONG, "too long", None)),
            Line::Kept(bytes) => {
                let text = bytes.strip_prefix(BOM).unwrap_or(&bytes);
                match serde_json::from_slice(text) {
                    Ok(message) => return Some(message),
                    Err(error) => {
                        let cause = serde_json::from_slice::<Value>(text).err().unwrap_or(error);
                        (Envelope::of(&[text]), ErrorData::new(UNREADABLE, cause.to_string(), None))
                    }
                }
            }
        };
        Some(ServerJsonRpcMessage::error(error, Some(envelope.answered()?)))
    }
}

impl Transport<RoleClient> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.writer.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let line = self.next_line().await?;
            if let Some(message) = Self::decode(line) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.close().await
    }
}

/// The top level of a line, with `0` in place of each nested object or array.
#[derive(Default)]
struct Envelope {
    outline: Vec<u8>,
    depth: usize,
    is_in_text: bool,
    is_escaped: bool,
}

impl Envelope {
    const MAX_BYTES: usize = 4096;

    fn of(parts: &[&[u8]]) -> Self {
        let mut envelope = Self::default();
        parts.iter().for_each(|part| envelope.read(part));
        envelope
    }

    fn read(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let outer_depth = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.is_in_text,
                b'"' => self.is_in_text = !self.is_in_text,
                _ if self.is_in_text => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if outer_depth <= 1 && self.outline.len() < Self::MAX_BYTES {
                self.outline.push(if self.depth > 1 { b'0' } else { byte });
            }
        }
    }

    /// The request that the line answers, unless it is something else, such as a log record.
    fn answered(&self) -> Option<RequestId> {
        let outline = self.outline.strip_prefix(BOM).unwrap_or(&self.outline);
        let mut top: Value = serde_json::from_slice(outline).ok()?;
        let is_answer = top.get("jsonrpc").is_some() && top.get("method").is_none();
        serde_json::from_value(top.get_mut("id").filter(|_| is_answer)?.take()).ok()
    }
}
