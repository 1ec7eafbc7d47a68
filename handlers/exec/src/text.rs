//! A command's output as text, a piece at a time.

use std::time::Duration;

use encoding_rs::{Decoder, UTF_8};
use tenure_process::Tree;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

const CHUNK_BYTES: usize = 32 * 1024;
/// How long to wait on a pipe that something outside the ended tree holds open.
const LINGER: Duration = Duration::from_millis(200);

/// Reads one stream. Bytes that are not UTF-8 become U+FFFD, but a character that is split between
/// two reads stays whole.
pub(crate) struct TextStream {
    pipe: Option<pipe::Receiver>,
    tree: Tree,
    bytes: Vec<u8>,
    decoder: Decoder,
}

impl TextStream {
    pub(crate) fn new(pipe: Option<pipe::Receiver>, tree: &Tree) -> Self {
        let decoder = UTF_8.new_decoder_without_bom_handling();
        Self { pipe, tree: tree.clone(), bytes: Vec::new(), decoder }
    }

    /// The next piece, which is never empty, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Option<String> {
        let mut text = String::new();
        while text.is_empty() && self.pipe.is_some() {
            let is_last = !self.fill().await;
            text.reserve(self.decoder.max_utf8_buffer_length(self.bytes.len())?);
            let _all_fits = self.decoder.decode_to_string(&self.bytes, &mut text, is_last);
        }
        (!text.is_empty()).then_some(text)
    }

    /// Reads the next bytes, and says whether there may be more.
    async fn fill(&mut self) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        self.bytes.clear();
        self.bytes.reserve(CHUNK_BYTES);
        let abandoned = async {
            self.tree.gone().await;
            tokio::time::sleep(LINGER).await;
        };
        let is_open = tokio::select! {
            biased;
            read = pipe.read_buf(&mut self.bytes) => read.is_ok_and(|count| count > 0),
            () = abandoned => false,
        };
        if !is_open {
            self.pipe = None;
        }
        is_open
    }
}

/// How many bytes of JSON each of the two streams may take, in a result of this size.
pub(crate) fn room_for_stream(max_result_bytes: Option<usize>) -> usize {
    const OTHER_FIELDS_AND_MARKS: usize = 384;
    max_result_bytes.unwrap_or(usize::MAX).saturating_sub(OTHER_FIELDS_AND_MARKS) / 2
}
