//! What the fuzz checks share: ways to take an input apart, and streams in memory.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
pub use regex::Regex;
use serde_json::Value;
use tokio::io;

use crate::lines::{Line, Lines};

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
#[derive(Debug)]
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

/// What `read` makes of each line of `bytes`, which arrive in pieces.
pub fn map_lines<T>(
    bytes: &[u8],
    split: u8,
    limit: usize,
    read: impl Fn(Line<'_>) -> Option<T>,
) -> Vec<T> {
    let (mut lines, mut input) = (Lines::new(limit), Trickle::new(bytes, split));
    std::iter::from_fn(|| now(lines.read(&mut input)).unwrap().map(&read)).flatten().collect()
}
