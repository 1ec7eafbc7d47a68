//! ZMTP 3.0 with the NULL mechanism (ZeroMQ's RFC 23), for one peer.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::Channel;

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

const GREETING_BYTES: usize = 64;
/// The signature, the version and the mechanism. Zeros follow.
const GREETING: &[u8] = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL";
const SUBSCRIBE_TO_ALL: &[u8] = &[1];

pub(crate) struct Frames(BufReader<Box<dyn AsyncRead + Send + Unpin>>);

/// What comes before a frame's body.
pub(crate) struct Head {
    pub(crate) size: usize,
    flags: u8,
}

impl Head {
    pub(crate) fn ends_message(&self) -> bool {
        self.flags & (MORE | COMMAND) == 0
    }

    pub(crate) fn is_command(&self) -> bool {
        self.flags & COMMAND != 0
    }
}

impl Frames {
    pub(crate) fn new(socket: impl AsyncRead + Send + Unpin + 'static) -> Self {
        Self(BufReader::with_capacity(64 << 10, Box::new(socket)))
    }

    pub(crate) async fn head(&mut self) -> io::Result<Head> {
        let flags = self.0.read_u8().await?;
        let size = match flags & LONG {
            0 => self.0.read_u8().await?.into(),
            _ => usize::try_from(self.0.read_u64().await?).map_err(io::Error::other)?,
        };
        Ok(Head { size, flags })
    }

    /// Shows the whole body to `see`, piece by piece, and returns its last `keep` bytes.
    pub(crate) async fn body(
        &mut self,
        head: &Head,
        keep: usize,
        mut see: impl FnMut(&[u8]),
    ) -> io::Result<Vec<u8>> {
        let (mut left, mut kept) = (head.size, Vec::with_capacity(keep.min(head.size)));
        while left > 0 {
            let buffered = self.0.fill_buf().await?;
            let size = buffered.len().min(left);
            if size == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            see(&buffered[..size]);
            kept.extend_from_slice(&buffered[left.saturating_sub(keep).min(size)..size]);
            self.0.consume(size);
            left -= size;
        }
        Ok(kept)
    }
}

pub(crate) async fn handshake(
    frames: &mut Frames,
    socket: &mut (impl AsyncWrite + Unpin),
    channel: Channel,
) -> io::Result<()> {
    let mut greeting = GREETING.to_vec();
    greeting.resize(GREETING_BYTES, 0);
    socket.write_all(&greeting).await?;
    frames.0.read_exact(&mut greeting).await?;
    if greeting[0] != 0xff || greeting[10] < 3 || !greeting[12..].starts_with(b"NULL\0") {
        return Err(io::Error::other("its socket does not speak ZMTP 3"));
    }

    let ready: &[u8] = match channel {
        Channel::IoPub => b"\x05READY\x0bSocket-Type\0\0\0\x03SUB",
        Channel::Shell | Channel::Control => b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER",
    };
    let mut out = Vec::new();
    write_frame(&mut out, COMMAND, ready);
    socket.write_all(&out).await?;
    let head = frames.head().await?;
    if !head.is_command() || !frames.body(&head, 255, |_| ()).await?.starts_with(b"\x05READY") {
        return Err(io::Error::other("its socket refused the connection"));
    }

    out.clear();
    if let Channel::IoPub = channel {
        write_message(&mut out, &[SUBSCRIBE_TO_ALL]);
    }
    socket.write_all(&out).await
}

pub(crate) fn write_message(out: &mut impl for<'a> Extend<&'a u8>, frames: &[&[u8]]) {
    for (index, frame) in frames.iter().enumerate() {
        write_frame(out, if index + 1 < frames.len() { MORE } else { 0 }, frame);
    }
}

fn write_frame(out: &mut impl for<'a> Extend<&'a u8>, flags: u8, body: &[u8]) {
    match u8::try_from(body.len()) {
        Ok(size) => out.extend(&[flags, size]),
        Err(_) => out.extend([flags | LONG].iter().chain(&(body.len() as u64).to_be_bytes())),
    }
    out.extend(body);
}
