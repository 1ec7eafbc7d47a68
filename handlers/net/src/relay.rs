//! Moving bytes between two connections, and noticing when none move.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

#[cfg(target_os = "linux")]
use crate::splice::Pipe;

const BUFFER_BYTES: usize = 128 << 10;

/// How long the last bytes of a peer that has gone may be held up by the other one.
pub(crate) const MAX_STALL: Duration = Duration::from_secs(10);

/// A peer that is still sending gets this long to read the reply, before its next write fails.
const PAUSE_BEFORE_RESET: Duration = Duration::from_millis(50);

/// When a connection last carried anything. Clones share it.
#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    pub(crate) fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Waits until nothing has been carried for `limit`.
    pub(crate) async fn idle_for(&self, limit: Duration) {
        let left = || limit.checked_sub(self.0.lock().elapsed()).filter(|left| !left.is_zero());
        while let Some(left) = left() {
            sleep(left).await;
        }
    }
}

/// One side of a connection. Dropping it resets it, so that its peer does not take a cut for the end
/// of the data.
pub(crate) struct Side {
    pub(crate) stream: TcpStream,
    /// What has been read from it, and not yet passed on.
    pub(crate) buffered: Bytes,
    has_ended: bool,
}

impl Side {
    pub(crate) fn new(stream: TcpStream) -> Self {
        _ = stream.set_nodelay(true);
        Self { stream, buffered: Bytes::new(), has_ended: false }
    }

    /// Closes it in the ordinary way, after which all that was written still arrives.
    pub(crate) fn close(mut self) {
        self.has_ended = true;
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = self.stream.set_zero_linger();
        }
    }
}

/// Runs until both sides have closed, or the tree `inside` is `gone` and all that it sent has been
/// passed on. If one side breaks, the other is reset.
pub(crate) async fn relay(
    mut inside: Side,
    mut outside: Side,
    activity: &Activity,
    gone: &CancellationToken,
) {
    if exchange(&mut inside, &mut outside, activity, gone).await.is_ok() {
        inside.close();
        outside.close();
    } else {
        gone.run_until_cancelled(sleep(PAUSE_BEFORE_RESET)).await;
    }
}

/// The call that failed.
enum Failed {
    Read,
    Write,
}

async fn exchange(
    inside: &mut Side,
    outside: &mut Side,
    activity: &Activity,
    gone: &CancellationToken,
) -> Result<(), Failed> {
    let ((from_inside, to_inside), (from_outside, to_outside)) =
        (inside.stream.split(), outside.stream.split());
    let pump = Pump { activity, is_broken: AtomicBool::new(false) };
    let outwards = pin!(pump.pass_on(&inside.buffered, from_inside, to_outside));
    let inwards = pump.pass_on(&outside.buffered, from_outside, to_inside);
    // A tree that is gone reads no more, and its peer may never close.
    let inwards = pin!(async { gone.run_until_cancelled(inwards).await.unwrap_or(Ok(())) });
    let (first, other) = match select(outwards, inwards).await {
        Either::Left((first, other)) => (first, Either::Left(other)),
        Either::Right((first, other)) => (first, Either::Right(other)),
    };
    match first {
        Ok(()) => other.await,
        Err(Failed::Read) => first,
        // The peer that has stopped reading may have said why, as with a 413 during an upload.
        Err(Failed::Write) => {
            pump.is_broken.store(true, Ordering::Relaxed);
            select(other, pin!(activity.idle_for(MAX_STALL))).await;
            first
        }
    }
}

/// What the two directions share.
struct Pump<'a> {
    activity: &'a Activity,
    /// A reset is reported only once. If a write has met it, a read finds what looks like the end.
    is_broken: AtomicBool,
}

impl Pump<'_> {
    async fn pass_on(
        &self,
        buffered: &[u8],
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> Result<(), Failed> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        buffer.extend(buffered);
        loop {
            self.write_all(&buffer, &mut to).await.map_err(|_| Failed::Write)?;
            #[cfg(target_os = "linux")]
            if buffer.len() >= BUFFER_BYTES / 2
                && let Some(pipe) = Pipe::take()
            {
                self.pass_through(&pipe, from.as_ref(), to.as_ref()).await?;
                break;
            }
            buffer.clear();
            match from.read_buf(&mut buffer).await.map_err(|_| Failed::Read)? {
                0 => break,
                _ => self.activity.note(),
            }
        }
        match self.is_broken.load(Ordering::Relaxed) {
            true => Err(Failed::Read),
            false => to.shutdown().await.map_err(|_| Failed::Write),
        }
    }

    /// Passes on all the rest.
    #[cfg(target_os = "linux")]
    async fn pass_through(
        &self,
        pipe: &Pipe,
        from: &TcpStream,
        to: &TcpStream,
    ) -> Result<(), Failed> {
        while let mut held @ 1.. = pipe.fill(from).await.map_err(|_| Failed::Read)? {
            while held > 0 {
                held -= pipe.drain(to, held).await.map_err(|_| Failed::Write)?;
                self.activity.note();
            }
        }
        Ok(())
    }

    async fn write_all(&self, mut bytes: &[u8], to: &mut WriteHalf<'_>) -> io::Result<()> {
        while !bytes.is_empty() {
            to.write_buf(&mut bytes).await?;
            self.activity.note();
        }
        Ok(())
    }
}
