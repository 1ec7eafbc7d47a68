use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

use crate::lock;

const KEPT_BYTES: usize = 4 << 10;

/// The end of a guest's standard error, which is always read so that the guest never blocks on it.
pub(super) struct Tail {
    kept: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Tail {
    pub(super) fn follow(pipe: Option<pipe::Receiver>) -> Self {
        let kept = Arc::<Mutex<Vec<u8>>>::default();
        let shared = kept.clone();
        let reader = tokio::spawn(async move {
            let (Some(mut pipe), mut buffer) = (pipe, vec![0; 16 << 10]) else { return };
            while let Ok(size @ 1..) = pipe.read(&mut buffer).await {
                let mut kept = lock(&shared);
                kept.extend_from_slice(&buffer[..size]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        Self { kept, reader }
    }

    /// The text, once the pipe has ended or `patience` is over.
    pub(super) async fn finish(&mut self, patience: Duration) -> String {
        drop(tokio::time::timeout(patience, &mut self.reader).await);
        String::from_utf8_lossy(&lock(&self.kept)).into_owned()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
