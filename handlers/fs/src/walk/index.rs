//! Reading the paths in Git's index. See `gitformat-index(5)`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};

/// An index is not used if it is larger, or if its paths together are.
const MAX_BYTES: usize = 64 << 20;

/// What an entry has before its hash: times, device, inode, mode, owner, group and size.
const STAT_BYTES: usize = 40;

/// The flag of an entry that has two more bytes of flags.
const EXTENDED: usize = 0x4000;

/// The part of the flags that holds the length of the path, or as much of it as fits.
const LENGTH: usize = 0xfff;

/// The paths that start with `prefix`, without it, and sorted. `open` opens a file of the Git folder.
pub(super) fn paths(
    open: impl Fn(&str) -> io::Result<File>,
    prefix: &[u8],
) -> io::Result<Vec<Box<[u8]>>> {
    let reader = |name: &str| open(name).map(|it| BufReader::new(it.take(MAX_BYTES as u64)));
    let with_hashes_of = |hash_bytes| {
        let mut index = match reader("index") {
            // Nothing has been added to the repository yet.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            index => index?,
        };
        let mut paths = entries(&mut index, hash_bytes, prefix, &[])?;
        if let Some(link) = link_extension(index, hash_bytes)? {
            let (hash, bitmaps) =
                link.split_at_checked(hash_bytes).ok_or(ErrorKind::InvalidData)?;
            // A hash of zeros says that there is no shared part.
            if hash.iter().any(|byte| *byte != 0) {
                let hash = String::from_iter(hash.iter().map(|byte| format!("{byte:02x}")));
                let mut shared = reader(&format!("sharedindex.{hash}"))?;
                paths.extend(entries(&mut shared, hash_bytes, prefix, &deleted(bitmaps)?)?);
                paths.sort();
            }
        }
        Ok(paths)
    };
    // Only the config says whether they are SHA-1 or SHA-256, but the wrong one does not parse.
    with_hashes_of(20).or_else(|error: io::Error| match error.kind() {
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof => with_hashes_of(32),
        _ => Err(error),
    })
}

/// Reads one file up to its extensions, and passes over the entries at the `deleted` positions.
fn entries(
    mut index: impl BufRead,
    hash_bytes: usize,
    prefix: &[u8],
    deleted: &[usize],
) -> io::Result<Vec<Box<[u8]>>> {
    let (signature, version) = (number(&mut index, 4)?, number(&mut index, 4)?);
    if signature != u32::from_be_bytes(*b"DIRC") as usize || !(2..=4).contains(&version) {
        return Err(ErrorKind::InvalidData.into());
    }
    let (mut kept, mut path, mut total) = (Vec::new(), Vec::new(), 0);
    let mut unused = [0; STAT_BYTES + 32];
    for position in 0..number(&mut index, 4)? {
        index.read_exact(&mut unused[..STAT_BYTES + hash_bytes])?;
        let flags = number(&mut index, 2)?;
        let more_flags = if flags & EXTENDED == 0 { 0 } else { 2 };
        index.read_exact(&mut unused[..more_flags])?;
        // Version 4 gives only how a path differs from the one before it, and has no padding.
        let dropped = if version == 4 { varint(&mut index)? } else { path.len() };
        path.truncate(path.len().saturating_sub(dropped));
        index.read_until(0, &mut path)?;
        total += path.len();
        if path.pop() != Some(0) || path.len().min(LENGTH) != flags & LENGTH || total > MAX_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        if version < 4 {
            let length = STAT_BYTES + hash_bytes + 2 + more_flags + path.len() + 1;
            index.read_exact(&mut unused[..length.next_multiple_of(8) - length])?;
        }
        // An entry that replaces one in the shared part has no path of its own.
        if !path.is_empty() && deleted.binary_search(&position).is_err() {
            kept.extend(path.strip_prefix(prefix).map(Box::from));
        }
    }
    Ok(kept)
}

/// The extension that makes it a split index, among all that follows the entries.
fn link_extension(mut index: impl Read, hash_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    let (mut bytes, mut link) = (Vec::new(), None);
    index.read_to_end(&mut bytes)?;
    let mut rest = &bytes[..];
    // The file ends with its own hash.
    while rest.len() != hash_bytes {
        let is_link = rest.starts_with(b"link");
        let (_signature, length) = (number(&mut rest, 4)?, number(&mut rest, 4)?);
        let data = rest.split_off(..length).ok_or(ErrorKind::InvalidData)?;
        link = link.or(is_link.then_some(data));
    }
    Ok(link.map(Vec::from))
}

/// The positions of the shared entries that a split index deletes, in order.
fn deleted(bitmaps: &[u8]) -> io::Result<Vec<usize>> {
    let mut positions = Vec::new();
    if !bitmaps.is_empty() {
        let (bitmap, _) = gix_bitmap::ewah::decode(bitmaps).or(Err(ErrorKind::InvalidData))?;
        // A few bytes of a bitmap can name billions, which no index has room for.
        let note = |position| (position < MAX_BYTES / STAT_BYTES).then(|| positions.push(position));
        bitmap.for_each_set_bit(note).ok_or(ErrorKind::InvalidData)?;
    }
    Ok(positions)
}

/// A big-endian number of up to four `bytes`.
fn number(index: &mut impl Read, bytes: usize) -> io::Result<usize> {
    let mut number = [0; 4];
    index.read_exact(&mut number[4 - bytes..])?;
    Ok(u32::from_be_bytes(number) as usize)
}

/// A number in groups of seven bits. Each group that is not the last counts one more.
fn varint(index: &mut impl Read) -> io::Result<usize> {
    let mut value = 0_usize;
    loop {
        let byte = number(index, 1)?;
        value = value << 7 | byte & 0x7f;
        if byte < 0x80 {
            return Ok(value);
        }
        value = value.wrapping_add(1);
    }
}
