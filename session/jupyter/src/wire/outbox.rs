//! The one writer of a channel. Sending only queues, so a guest that does not read stalls nothing.

use std::collections::VecDeque;
use std::io;
use std::time::SystemTime;

use hmac::Mac;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;

use super::{Channel, DELIMITER, Key, zmtp};

/// An empty outbox keeps this much memory.
const SPARE_BYTES: usize = 64 << 10;

pub(crate) struct Outbox {
    socket: OwnedWriteHalf,
    key: Key,
    channel: Channel,
    count: u64,
    unsent: VecDeque<u8>,
}

impl Outbox {
    pub(super) fn new(socket: OwnedWriteHalf, key: Key, channel: Channel) -> Self {
        Self { socket, key, channel, count: 0, unsent: VecDeque::new() }
    }

    /// Queues a request, and returns its id.
    pub(crate) fn request(&mut self, kind: &str, content: &str) -> String {
        self.send(kind, "{}", content)
    }

    /// Queues a message that answers the one with the id `parent`.
    pub(crate) fn answer(&mut self, parent: &str, kind: &str, content: &str) {
        self.send(kind, &json!({"msg_id": parent}).to_string(), content);
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent.len()
    }

    /// Writes some of what is queued, or waits for ever if nothing is. Cancel safe.
    pub(crate) async fn write(&mut self) -> io::Result<()> {
        if self.unsent.is_empty() {
            return std::future::pending().await;
        }
        let written = self.socket.write(self.unsent.as_slices().0).await?;
        self.unsent.drain(..written);
        if self.unsent.is_empty() {
            self.unsent.clear();
            self.unsent.shrink_to(SPARE_BYTES);
        }
        Ok(())
    }

    fn send(&mut self, kind: &str, parent: &str, content: &str) -> String {
        self.count += 1;
        let id = format!("tenure-{}-{}", self.channel as u8, self.count);
        let date = humantime::format_rfc3339_micros(SystemTime::now());
        let header = format!(
            r#"{{"msg_id":"{id}","msg_type":"{kind}","date":"{date}","session":"tenure","username":"tenure","version":"5.3"}}"#
        );
        let [header, parent, metadata, content] =
            [&header, parent, "{}", content].map(str::as_bytes);
        let mac =
            [header, parent, metadata, content].iter().fold(self.key.0.clone(), Mac::chain_update);
        let signature = hex::encode(mac.finalize().into_bytes());
        let frames = [DELIMITER, signature.as_bytes(), header, parent, metadata, content];
        zmtp::write_message(&mut self.unsent, &frames);
        id
    }
}
