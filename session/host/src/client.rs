//! The calling end of a JSON-RPC socket.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenure_support::lines::{Line, Lines};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

/// The most that a door's frame limit can be set to in a config file.
const MAX_LINE_BYTES: usize = 1 << 30;

/// Makes requests, one at a time, of a host that serves a [`Listener`](crate::Listener).
#[derive(Debug)]
pub struct Client {
    socket: UnixStream,
    lines: Lines,
    last_id: u64,
}

/// Why a [`Client`]'s request had no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The host answered with an error.
    #[error("{kind}: {message}")]
    #[non_exhaustive]
    Failed {
        /// Its kind, such as `denied`.
        kind: String,
        /// Its message.
        message: String,
        /// Whether an effect had begun.
        effect_started: bool,
    },
    /// No answer came.
    #[error(transparent)]
    Lost(#[from] io::Error),
}

#[derive(Deserialize)]
struct Incoming {
    id: Option<u64>,
    /// Only notifications have one.
    method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<Value>,
}

impl Client {
    /// Connects to the socket at `path`.
    pub async fn connect(path: impl AsRef<Path>) -> io::Result<Self> {
        let socket = UnixStream::connect(path).await?;
        Ok(Self { socket, lines: Lines::new(MAX_LINE_BYTES), last_id: 0 })
    }

    /// The result of `method`, as the host spelled it. If this is dropped while it waits, the
    /// reply is skipped when it comes.
    pub async fn call(
        &mut self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Box<RawValue>, CallError> {
        self.last_id += 1;
        // Raw params may have newlines. In JSON those are only space, but here they end the frame.
        let params = serde_json::to_string(&params).map_err(io::Error::from)?.replace('\n', " ");
        let (id, method) = (self.last_id, json!(method));
        let request =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{method},"params":{params}}}"#);
        self.socket.write_all((request + "\n").as_bytes()).await?;

        let reply = self.reply().await?;
        let Some(error) = reply.error else { return Ok(reply.result.unwrap_or_default()) };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Err(CallError::Failed {
            kind: text(&error["data"]["kind"]),
            message: text(&error["message"]),
            effect_started: error["data"]["effect_started"] == true,
        })
    }

    async fn reply(&mut self) -> io::Result<Incoming> {
        loop {
            let incoming: Incoming = match self.lines.read(&mut self.socket).await? {
                Some(Line::Whole(line)) => serde_json::from_slice(line)?,
                Some(Line::TooLong) => return Err(io::Error::other("a line is over 1 GiB")),
                _ => return Err(io::Error::other("the connection was closed")),
            };
            // A request that the host could not read is answered without its id.
            if incoming.method.is_none() && incoming.id.is_none_or(|id| id == self.last_id) {
                return Ok(incoming);
            }
        }
    }
}
