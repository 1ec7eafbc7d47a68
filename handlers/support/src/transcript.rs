//! What a guest has written so far.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenure_kernel::{Error, Scope, Task};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::excerpt::Excerpt;
use crate::runtime::Ended;

const MAX_OUTPUT_BYTES: usize = 1 << 20;
const MAX_ERROR_BYTES: usize = 8 << 10;
/// How long to wait on a pipe that something outside the ended tree holds open.
const LINGER: Duration = Duration::from_millis(200);

/// The start and the end of a guest's output, 1 MiB in all, and the last 8 KiB of its errors. Clones
/// share them.
///
/// A runtime adds to it as the guest works, so that a guest which is stopped still has a result.
#[derive(Clone)]
pub struct Transcript(Arc<Mutex<Written>>);

#[derive(Default)]
struct Written {
    output: Excerpt,
    max_output_bytes: usize,
    /// The last bytes of the output, if the next ones may make a character of them.
    partial: Vec<u8>,
    errors: Vec<u8>,
}

impl Default for Transcript {
    fn default() -> Self {
        Self::with_limit(MAX_OUTPUT_BYTES)
    }
}

impl Transcript {
    /// One that keeps this much of the output, and a line that says how much is left out.
    pub fn with_limit(max_output_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Written { max_output_bytes, ..Written::default() })))
    }

    /// Adds to the output.
    pub fn push_output(&self, bytes: &[u8]) {
        let Written { output, max_output_bytes, partial, .. } = &mut *self.0.lock();
        let mut bytes = [partial, bytes].concat();
        let undecided = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        *partial = bytes.split_off(bytes.len() - undecided);
        output.push(&String::from_utf8_lossy(&bytes), *max_output_bytes);
    }

    /// Adds to the errors.
    pub fn push_errors(&self, bytes: &[u8]) {
        let errors = &mut self.0.lock().errors;
        errors.extend_from_slice(bytes);
        errors.drain(..errors.len().saturating_sub(MAX_ERROR_BYTES));
    }

    /// Reads a program's pipes to their end, or until soon after it is `gone`. Revoking `scope`
    /// does not cut that short, and closing it waits for it.
    pub fn follow(
        &self,
        scope: &Scope,
        [stdout, stderr]: [Option<impl AsyncRead + Send + Unpin + 'static>; 2],
        gone: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Task<()>, Error> {
        let this = self.clone();
        scope.spawn_graceful("read the guest's output", |_| async move {
            let output = this.read(stdout, Self::push_output);
            let errors = this.read(stderr, Self::push_errors);
            tokio::select! {
                biased;
                _ = async { tokio::join!(output, errors) } => {}
                () = async { gone.await; tokio::time::sleep(LINGER).await } => {}
            }
        })
    }

    async fn read(&self, pipe: Option<impl AsyncRead + Unpin>, push: fn(&Self, &[u8])) {
        let (Some(mut pipe), mut buffer) = (pipe, vec![0; 16 << 10]) else { return };
        while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
            push(self, &buffer[..count]);
        }
    }

    /// All that is here now, as an end with this exit status.
    pub fn ended(&self, code: i32) -> Ended {
        let Written { output, max_output_bytes, partial, errors } = &*self.0.lock();
        let mut output = output.clone();
        output.push(&String::from_utf8_lossy(partial), *max_output_bytes);
        let (output, truncated) = output.take(*max_output_bytes, usize::MAX);
        Ended { code, output, truncated, errors: String::from_utf8_lossy(errors).into_owned() }
    }
}

/// Leaves out the text, which may hold secrets.
impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcript").finish_non_exhaustive()
    }
}
