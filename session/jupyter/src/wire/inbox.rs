//! Signed messages from the guest, in bounded memory.

use std::io;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hmac::Mac;
use serde::Deserialize;

use super::zmtp::Frames;
use super::{DELIMITER, Key, Message};

/// The most that is kept of a signature or a header, and of a content that is over the limit.
const SMALL_PART: usize = 4 << 10;

/// The frames after the delimiter. Buffers may follow, which are not signed and not used.
const SIGNATURE: usize = 0;
const HEADER: usize = 1;
const PARENT: usize = 2;
const CONTENT: usize = 4;

pub(crate) struct Inbox(BoxStream<'static, Message>);

#[derive(Deserialize)]
struct Header {
    msg_id: String,
    msg_type: String,
}

impl Inbox {
    pub(crate) fn new(frames: Frames, key: Key, max_content_bytes: usize) -> Self {
        let messages = stream::unfold((frames, key), move |(mut frames, key)| async move {
            loop {
                match read(&mut frames, &key, max_content_bytes).await.ok()? {
                    Some(message) => return Some((message, (frames, key))),
                    None => tracing::debug!("dropped a malformed or unsigned message from IPython"),
                }
            }
        });
        Self(messages.fuse().boxed())
    }

    /// The next message; `None` once the connection has ended. Cancel safe.
    pub(crate) async fn next(&mut self) -> Option<Message> {
        self.0.next().await
    }
}

/// Reads one message to its end, and returns it if it is well formed and its signature is good.
async fn read(frames: &mut Frames, key: &Key, limit: usize) -> io::Result<Option<Message>> {
    let (mut mac, mut size) = (key.0.clone(), 0);
    let (mut is_delimited, mut parts) = (false, Vec::with_capacity(CONTENT + 1));
    loop {
        let head = frames.head().await?;
        if head.is_command() || parts.len() > CONTENT {
            frames.body(&head, 0, |_| ()).await?;
        } else if !is_delimited {
            is_delimited = frames.body(&head, DELIMITER.len() + 1, |_| ()).await? == DELIMITER;
        } else if parts.len() == SIGNATURE {
            parts.push(frames.body(&head, SMALL_PART, |_| ()).await?);
        } else {
            size = head.size;
            let keep = match parts.len() {
                CONTENT if size <= limit => size,
                CONTENT => SMALL_PART.min(size - 1),
                _ => SMALL_PART,
            };
            parts.push(frames.body(&head, keep, |piece| mac.update(piece)).await?);
        }
        if head.ends_message() {
            break;
        }
    }

    let header = |part: &[u8]| serde_json::from_slice::<Header>(part).ok();
    let Some(content) = parts.get_mut(CONTENT).map(std::mem::take) else { return Ok(None) };
    let is_signed = hex::decode(&parts[SIGNATURE]).is_ok_and(|tag| mac.verify_slice(&tag).is_ok());
    let parent = header(&parts[PARENT]).map(|parent| parent.msg_id).unwrap_or_default();
    let header = header(&parts[HEADER]).filter(|_| is_signed);
    Ok(header.map(|it| Message { kind: it.msg_type, id: it.msg_id, parent, content, size }))
}
