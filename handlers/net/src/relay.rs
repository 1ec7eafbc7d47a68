//! Moving bytes between two connections, and noticing when none move.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::{Instant, sleep};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

const BUFFER_BYTES: usize = 128 << 10;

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

/// The two halves of one connection. Dropping this before [`run`](Self::run) has ended resets both,
/// so that neither peer takes a cut for the end of the data.
pub(crate) struct Relay {
    inside: TcpStream,
    outside: TcpStream,
    has_ended: bool,
}

impl Relay {
    /// `inside` leads to the confined tree.
    pub(crate) fn new(inside: TcpStream, outside: TcpStream) -> Self {
        Self { inside, outside, has_ended: false }
    }

    /// Runs until both sides have closed, or the tree is `gone` and all that it sent has been passed
    /// on. `early` is what has been read already from inside, and from outside.
    pub(crate) async fn run(
        mut self,
        early: [&[u8]; 2],
        activity: &Activity,
        gone: &CancellationToken,
    ) -> io::Result<()> {
        self.inside.set_nodelay(true)?;
        self.outside.set_nodelay(true)?;
        let ((from_inside, to_inside), (from_outside, to_outside)) =
            (self.inside.split(), self.outside.split());
        let outwards = pass_on(early[0], from_inside, to_outside, activity);
        let inwards = pass_on(early[1], from_outside, to_inside, activity);
        // If the tree has stopped reading, what it sent before must still go out.
        let inwards = async { gone.run_until_cancelled(inwards).await.unwrap_or(Ok(())) };
        tokio::try_join!(outwards, inwards)?;
        self.has_ended = true;
        Ok(())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = (self.inside.set_zero_linger(), self.outside.set_zero_linger());
        }
    }
}

async fn pass_on(
    early: &[u8],
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    activity: &Activity,
) -> io::Result<()> {
    to.write_all(early).await?;
    let from = InspectReader::new(from, |_| activity.note());
    copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await?;
    to.shutdown().await
}
