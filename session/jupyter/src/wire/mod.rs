//! The client's end of the Jupyter protocol, over ZeroMQ's framing on Unix sockets.
//!
//! The peer is untrusted, which the `zeromq` crate (and so `jupyter-zmq-client`) does not allow
//! for: it reserves whatever length a frame claims, so nine bytes from a guest abort the host, and
//! it dials and redials by path, through any link that the guest has planted.

mod dial;
mod inbox;
mod outbox;
pub(crate) mod zmtp;

use std::io;

use hmac::{Hmac, KeyInit};
use serde::de::DeserializeOwned;
use sha2::Sha256;

pub(crate) use dial::Folder;
pub(crate) use inbox::Inbox;
pub(crate) use outbox::Outbox;

/// Separates a message's routing frames from its signature.
pub(crate) const DELIMITER: &[u8] = b"<IDS|MSG>";

/// A guest's sockets, by their "ports" in the connection file.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Channel {
    Shell = 1,
    Control,
    IoPub,
}

/// Signs and checks messages.
#[derive(Clone)]
pub(crate) struct Key(pub(crate) Hmac<Sha256>);

impl Key {
    /// A fresh key, and its text for the connection file.
    pub(crate) fn generate() -> io::Result<(Self, String)> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
        let text = hex::encode(secret);
        Ok((Self(Hmac::new_from_slice(text.as_bytes()).map_err(io::Error::other)?), text))
    }
}

/// A message whose signature is good.
pub(crate) struct Message {
    pub(crate) kind: String,
    pub(crate) id: String,
    /// The id of the message that caused it, or nothing.
    pub(crate) parent: String,
    /// JSON text; only its end, if it is over the limit.
    pub(crate) content: Vec<u8>,
    /// The content's length on the wire.
    pub(crate) size: usize,
}

impl Message {
    pub(crate) fn is_whole(&self) -> bool {
        self.content.len() == self.size
    }

    /// Python sends a file name that is not UTF-8 as it is, so such bytes are replaced.
    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        let text = self.is_whole().then(|| String::from_utf8_lossy(&self.content))?;
        serde_json::from_str(&text).ok()
    }

    pub(crate) fn is_idle(&self) -> bool {
        #[derive(serde::Deserialize)]
        struct Status {
            execution_state: String,
        }
        self.kind == "status" && self.parse().is_some_and(|it: Status| it.execution_state == "idle")
    }
}

/// Connects to one of the guest's sockets, once it is there. A channel is never dialled again.
pub(crate) async fn connect(
    folder: &Folder,
    channel: Channel,
    key: &Key,
    max_content_bytes: usize,
) -> io::Result<(Inbox, Outbox)> {
    let (reader, mut writer) = folder.dial(channel).await?.into_split();
    let mut frames = zmtp::Frames::new(reader);
    zmtp::handshake(&mut frames, &mut writer, channel).await?;
    Ok((
        Inbox::new(frames, key.clone(), max_content_bytes),
        Outbox::new(writer, key.clone(), channel),
    ))
}
