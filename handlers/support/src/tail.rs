//! The end of what a process writes to its standard error.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::JoinSet;

/// Reads a stream until it ends or this is dropped, so that the writer never blocks.
#[derive(Debug)]
pub struct Tail {
    kept: Arc<Mutex<Vec<u8>>>,
    max_bytes: usize,
    reader: JoinSet<()>,
}

impl Tail {
    /// Keeps the last `max_bytes` of `stream`. It needs a Tokio runtime.
    pub fn follow(
        stream: Option<impl AsyncRead + Send + Unpin + 'static>,
        max_bytes: usize,
    ) -> Self {
        Self::new(max_bytes).also(stream)
    }

    /// One that has no stream of its own.
    pub fn new(max_bytes: usize) -> Self {
        Self { kept: Arc::default(), max_bytes, reader: JoinSet::new() }
    }

    /// A tail that reads `stream`, and shares its text with this one.
    #[must_use]
    pub fn also(&self, stream: Option<impl AsyncRead + Send + Unpin + 'static>) -> Self {
        let max_bytes = self.max_bytes;
        let mut tail = Self { kept: self.kept.clone(), max_bytes, reader: JoinSet::new() };
        let kept = Arc::clone(&tail.kept);
        tail.reader.spawn(async move {
            let (Some(mut stream), mut buffer) = (stream, vec![0; 16 << 10]) else { return };
            while let Ok(count @ 1..) = stream.read(&mut buffer).await {
                let mut kept = kept.lock();
                kept.extend_from_slice(&buffer[..count]);
                let excess = kept.len().saturating_sub(max_bytes);
                kept.drain(..excess);
            }
        });
        tail
    }

    /// The text, once the stream has ended or `patience` is over: a daemon may hold a pipe open.
    pub async fn finish(&mut self, patience: Duration) -> String {
        drop(tokio::time::timeout(patience, self.reader.join_next()).await);
        self.text()
    }

    /// The text so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.kept.lock()).into_owned()
    }
}
