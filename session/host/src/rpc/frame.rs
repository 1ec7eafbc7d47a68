//! Cuts a byte stream into lines, in bounded memory.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// What a line may have beyond its content: a byte-order mark and a carriage return.
const SLACK: usize = 4;

/// How much of an oversize line is kept, to find its id in.
const HEAD_BYTES: usize = 2048;

const MIN_READ: usize = 8 << 10;
const MAX_READ: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub(super) enum Frame<'a> {
    /// A line that is not blank, without its end.
    Line(&'a [u8]),
    /// The start of a line that is over the limit. The rest of it is skipped.
    Oversize(&'a [u8]),
}

pub(super) struct Framer {
    limit: usize,
    /// All initialized. The bytes that have been read and not yet framed are `start..end`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// There is no newline in `start..searched`.
    searched: usize,
    skipping: bool,
    ended: bool,
    /// Grows while reads fill it, so that idle connections stay small.
    read_size: usize,
}

impl Framer {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            searched: 0,
            skipping: false,
            ended: false,
            read_size: MIN_READ,
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Reads once. Call it only after [`next`](Self::next) has returned `None`.
    pub(super) fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        input: Pin<&mut impl AsyncRead>,
    ) -> Poll<io::Result<()>> {
        self.make_space();
        let mut space = ReadBuf::new(&mut self.buffer[self.end..][..self.read_size]);
        ready!(input.poll_read(cx, &mut space))?;
        let read = space.filled().len();
        if read == self.read_size {
            self.read_size = (read * 2).min(MAX_READ);
        }
        self.end += read;
        self.ended = read == 0;
        Poll::Ready(Ok(()))
    }

    fn make_space(&mut self) {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.end, self.searched) = (self.end - self.start, self.searched - self.start);
            self.start = 0;
        }
        let needed = self.end + self.read_size;
        if self.buffer.len() < needed {
            self.buffer.resize(needed, 0);
        } else if self.buffer.len() > needed + 4 * MAX_READ {
            self.buffer.truncate(needed);
            self.buffer.shrink_to_fit();
        }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<Frame<'_>> {
        while self.start < self.end {
            let newline = memchr::memchr(b'\n', &self.buffer[self.searched..self.end]);
            let mut line = self.start..newline.map_or(self.end, |at| self.searched + at);
            self.searched = line.end + usize::from(newline.is_some());
            let is_whole = newline.is_some() || self.ended;
            let is_too_long = line.len().saturating_sub(SLACK) > self.limit;
            if !(is_whole || is_too_long || self.skipping) {
                return None;
            }
            self.start = self.searched;
            if std::mem::replace(&mut self.skipping, !is_whole) {
                continue;
            }

            if self.buffer[line.clone()].starts_with(BYTE_ORDER_MARK) {
                line.start += BYTE_ORDER_MARK.len();
            }
            line.end -= usize::from(self.buffer[line.clone()].ends_with(b"\r"));
            if is_too_long || line.len() > self.limit {
                return Some(Frame::Oversize(&self.buffer[line][..HEAD_BYTES.min(self.limit)]));
            }
            if !self.buffer[line.clone()].trim_ascii_start().is_empty() {
                return Some(Frame::Line(&self.buffer[line]));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use proptest::prelude::*;

    use super::*;

    /// The frames of `chunks`, with `true` for an oversize one, and the most that was buffered.
    fn frames<'a>(
        limit: usize,
        chunks: impl Iterator<Item = &'a [u8]>,
    ) -> (Vec<(bool, Vec<u8>)>, usize) {
        let mut cx = Context::from_waker(Waker::noop());
        let (mut framer, mut frames, mut peak) = (Framer::new(limit), Vec::new(), 0);
        for mut chunk in chunks.filter(|chunk| !chunk.is_empty()).chain([&[][..]]) {
            loop {
                assert!(framer.poll_fill(&mut cx, Pin::new(&mut chunk)).is_ready());
                peak = peak.max(framer.buffer.capacity());
                while let Some(frame) = framer.next() {
                    frames.push(match frame {
                        Frame::Line(line) => (false, line.to_vec()),
                        Frame::Oversize(head) => (true, head.to_vec()),
                    });
                }
                if chunk.is_empty() {
                    break;
                }
            }
        }
        (frames, peak)
    }

    fn model(limit: usize, bytes: &[u8]) -> Vec<(bool, Vec<u8>)> {
        let frame = |line: &[u8]| {
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            if line.len() > limit {
                return Some((true, line[..limit].to_vec()));
            }
            (!line.trim_ascii().is_empty()).then(|| (false, line.to_vec()))
        };
        bytes.split(|byte| *byte == b'\n').filter_map(frame).collect()
    }

    #[test]
    fn g14_any_split_of_any_bytes_gives_the_same_frames() {
        let piece = prop_oneof![
            3 => prop::collection::vec(any::<u8>(), 0..12),
            4 => prop::sample::select(vec![&b"\n"[..], b"\r\n", b"\r", b" ", BYTE_ORDER_MARK]).prop_map(Vec::from),
        ];
        let bytes = prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat());
        let input = (0..24_usize, bytes, prop::collection::vec(1..20_usize, 1..8));
        tenure_testkit::Seeded::cases(2000).check(input, |(limit, bytes, sizes)| {
            let (mut rest, mut sizes) = (&bytes[..], sizes.iter().cycle());
            let chunks = std::iter::from_fn(|| {
                let size = rest.len().min(*sizes.next()?);
                rest.split_off(..size).filter(|chunk| !chunk.is_empty())
            });
            prop_assert_eq!(frames(limit, chunks).0, model(limit, &bytes));
            Ok(())
        });
    }

    #[test]
    fn g14_memory_stays_near_the_limit_however_long_a_line_is() {
        let flood = vec![b'x'; 1 << 20];
        let chunks = [&b"first\n"[..]].into_iter().chain([&flood[..]; 32]).chain([&b"\nlast"[..]]);
        let (frames, peak) = frames(64 << 10, chunks);
        let expected =
            [(false, b"first".to_vec()), (true, vec![b'x'; HEAD_BYTES]), (false, b"last".to_vec())];
        assert_eq!(frames, expected);
        assert!(peak <= 2 * ((64 << 10) + MAX_READ), "{peak} bytes were buffered");
    }
}
