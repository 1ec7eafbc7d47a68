//! The bounds on source text.

use std::io;
use std::path::Path;

use tenure_support::text;

use crate::error::size;

const MAX_BYTES: usize = 16 << 20;

pub(crate) fn read(path: &Path) -> io::Result<String> {
    text::read(path, MAX_BYTES).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => io::Error::new(error.kind(), too_large()),
        _ => error,
    })
}

/// Refuses what the engine cannot take.
pub(crate) fn check(source: &str) -> Result<(), String> {
    if source.len() > MAX_BYTES {
        return Err(too_large());
    }
    let Some((before, _)) = source.split_once('\0') else { return Ok(()) };
    Err(format!("line {} holds a NUL character; write it as \\0", before.split('\n').count()))
}

fn too_large() -> String {
    format!("a script is at most {}; let it read its data with fs.read", size(MAX_BYTES))
}
