//! Passing bulk data from socket to socket inside Linux, which spares two copies of each byte.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

const PIPE_BYTES: usize = 1 << 20;

/// Each takes two descriptors beyond those that connections may have, so there are few.
static PIPES: Semaphore = Semaphore::const_new(8);

/// Holds bytes on their way between two sockets.
pub(crate) struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    _permit: SemaphorePermit<'static>,
}

impl Pipe {
    /// `None` if there is none to spare.
    pub(crate) fn take() -> Option<Self> {
        let _permit = PIPES.try_acquire().ok()?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        fcntl_setpipe_size(&writer, PIPE_BYTES).ok()?;
        Some(Self { reader, writer, _permit })
    }

    /// It must be empty, or its being full would pass for the socket's being empty.
    pub(crate) async fn fill(&self, from: &TcpStream) -> io::Result<usize> {
        let fill = || splice(from, None, &self.writer, None, PIPE_BYTES, SpliceFlags::NONBLOCK);
        from.async_io(Interest::READABLE, || Ok(fill()?)).await
    }

    /// Passes on up to `most` bytes, and says how many.
    pub(crate) async fn drain(&self, to: &TcpStream, most: usize) -> io::Result<usize> {
        let drain = || splice(&self.reader, None, to, None, most, SpliceFlags::NONBLOCK);
        to.async_io(Interest::WRITABLE, || Ok(drain()?)).await
    }
}
