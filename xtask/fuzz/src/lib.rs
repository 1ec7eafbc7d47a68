//! What the fuzz targets share: ways to take an input apart, and streams in memory.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use serde_json::Value;
pub use tokio::io;

/// With `extern crate tenure_fuzz as tokio`, code that names a socket or a pipe reads from memory.
pub mod net {
    pub mod unix {
        pub use tokio::io::Sink as OwnedWriteHalf;

        pub use crate::Trickle as OwnedReadHalf;

        pub mod pipe {
            pub use super::{OwnedReadHalf as Receiver, OwnedWriteHalf as Sender};
        }
    }
}

/// Parts the fields of an input.
pub const SEPARATOR: char = '\x1f';

/// The first fields of `text`, of which the last has all the rest. Missing ones are empty.
pub fn fields<const N: usize>(text: &str) -> [&str; N] {
    let mut fields = text.splitn(N, SEPARATOR);
    std::array::from_fn(|_| fields.next().unwrap_or_default())
}

/// `bytes` in pieces that are not empty, whose sizes `seed` chooses.
pub fn pieces(mut bytes: &[u8], seed: u8) -> impl Iterator<Item = &[u8]> {
    (1..).map_while(move |count: usize| {
        let size = 1 + count * usize::from(seed) % 23;
        bytes.split_off(..size.min(bytes.len())).filter(|piece| !piece.is_empty())
    })
}

/// A stream that gives one of its [`pieces`] at a time, and then ends.
pub struct Trickle(VecDeque<Vec<u8>>);

impl Trickle {
    pub fn new(bytes: &[u8], seed: u8) -> Self {
        Self(pieces(bytes, seed).map(Vec::from).collect())
    }
}

impl io::AsyncRead for Trickle {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        space: &mut io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(piece) = self.0.front_mut() {
            space.put_slice(piece.drain(..piece.len().min(space.remaining())).as_slice());
        }
        self.0.pop_front_if(|piece| piece.is_empty());
        Poll::Ready(Ok(()))
    }
}

/// The result of a future that has nothing to wait for.
pub fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("a stream in memory is always ready")
}

/// Gives `read` a file that holds `content`, in a temporary folder.
pub fn with_file<T>(content: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    thread_local!(static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap());
    let path = FOLDER.with(|folder| folder.path().join("input"));
    fs::write(&path, content).unwrap();
    let result = read(&path);
    // Some file systems flush a file that is written over.
    fs::remove_file(path).unwrap();
    result
}

/// What serde_json makes of `text`.
pub fn tree(text: impl AsRef<[u8]>) -> Option<Value> {
    serde_json::from_slice(text.as_ref()).ok()
}

/// Whether `text` is JSON, however deep it is and however large its numbers are.
pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Every string in `value`, the names of members included.
pub fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(members) => members
            .keys()
            .map(String::as_str)
            .chain(members.values().flat_map(strings_in))
            .collect(),
        _ => Vec::new(),
    }
}
