//! Cuts a byte stream into lines, in bounded memory.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// What a line may have beyond its content: a byte-order mark, a carriage return and a newline.
const SLACK: usize = 5;

/// An oversize line is skipped in pieces of this size.
const PIECE: usize = 64 << 10;

pub(super) enum Line {
    /// It may still be a few bytes over the limit.
    Whole(Vec<u8>),
    /// The start and the end of a line that is over the limit.
    Oversize { head: Vec<u8>, tail: Vec<u8> },
}

/// The next line, or `None` at the end of the input. This is not cancel safe.
pub(super) async fn next(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Line>> {
    let mut head = Vec::new();
    if read(input, &mut head, limit.saturating_add(SLACK)).await? {
        return Ok((!head.is_empty()).then_some(Line::Whole(head)));
    }
    let mut tail = head.clone();
    loop {
        tail.drain(..tail.len().saturating_sub(PIECE));
        if read(input, &mut tail, PIECE).await? {
            return Ok(Some(Line::Oversize { head, tail }));
        }
    }
}

/// Appends at most `most` bytes of the line, and says whether that was the end of it.
async fn read(
    input: &mut (impl AsyncBufRead + Unpin),
    line: &mut Vec<u8>,
    most: usize,
) -> io::Result<bool> {
    let read = input.take(most as u64).read_until(b'\n', line).await?;
    Ok(read < most || line.ends_with(b"\n"))
}
