//! From a file, as editors save it, to source text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::limits::size;

const MAX_BYTES: usize = 16 << 20;

pub(crate) fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len()).and_then(|()| decode(bytes)).map_err(io::Error::other)
}

/// Refuses what the engine cannot take.
pub(crate) fn check(source: &str) -> Result<(), String> {
    check_size(source.len())?;
    let Some(at) = source.find('\0') else { return Ok(()) };
    Err(format!("line {} holds a NUL character; write it as \\0", line(source.as_bytes(), at)))
}

fn check_size(bytes: usize) -> Result<(), String> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(format!("a script is at most {}; let it read its data with fs.read", size(MAX_BYTES)))
}

pub(crate) fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit = match bytes[..] {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let line = line(error.as_bytes(), error.utf8_error().valid_up_to());
                format!("line {line} is not UTF-8; save the file as UTF-8")
            });
        }
    };
    let (pairs, rest) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
    let text = text.ok().filter(|_| rest.is_empty());
    text.ok_or_else(|| "it is broken UTF-16; save the file as UTF-8".to_owned())
}

fn line(bytes: &[u8], at: usize) -> usize {
    1 + bytes.iter().take(at).filter(|byte| **byte == b'\n').count()
}
