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
use tenure_support::lines::{Envelope, Line, Lines};
use tokio::io::{Empty, empty};
use tokio::net::unix::pipe;

/// The code of the error that stands in for an answer which is too long.
pub(super) const TOO_LONG: ErrorCode = ErrorCode(i32::MIN);
/// The code of the error that stands in for an answer which cannot be parsed.
pub(super) const UNREADABLE: ErrorCode = ErrorCode(i32::MIN + 1);

pub(super) struct Pipes {
    stdout: pipe::Receiver,
    lines: Lines,
    writer: AsyncRwTransport<RoleClient, Empty, pipe::Sender>,
}

impl Pipes {
    pub(super) fn new(stdout: pipe::Receiver, stdin: pipe::Sender, max_bytes: usize) -> Self {
        Self { stdout, lines: Lines::new(max_bytes), writer: AsyncRwTransport::new(empty(), stdin) }
    }
}

/// The message on `line`, or an error in place of an answer that is of no use.
pub(crate) fn decode(line: Line<'_>) -> Option<ServerJsonRpcMessage> {
    let failure = |envelope: &Envelope, code, cause: String| {
        let id = envelope.id().filter(|_| envelope.is_response())?;
        let id: RequestId = serde_json::from_str(id).ok()?;
        Some(ServerJsonRpcMessage::error(ErrorData::new(code, cause, None), Some(id)))
    };
    match line {
        Line::Whole(text) => serde_json::from_slice(text).map(Some).unwrap_or_else(|error| {
            let cause = serde_json::from_slice::<Value>(text).err().unwrap_or(error);
            failure(&Envelope::of(text), UNREADABLE, cause.to_string())
        }),
        Line::Skipped(envelope) => failure(envelope, TOO_LONG, "too long".to_owned()),
        Line::TooLong | Line::Unterminated(_) => None,
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.writer.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let line = self.lines.read(&mut self.stdout).await.ok()??;
            if let Some(message) = decode(line) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.close().await
    }
}
