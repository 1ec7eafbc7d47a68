//! Undoing escapes, and finding the way back. An escape is a range, and the character it stands for.

use std::borrow::Cow;
use std::ops::Range;

/// `text` with its `escapes` undone. It is borrowed if it has none.
pub(crate) fn undo(
    text: &str,
    escapes: impl Iterator<Item = (Range<usize>, char)>,
) -> Cow<'_, str> {
    let (mut plain, mut done) = (String::new(), 0);
    for (range, character) in escapes {
        if done == 0 {
            plain.reserve(text.len());
        }
        plain += &text[done..range.start];
        plain.push(character);
        done = range.end;
    }
    if done == 0 { text.into() } else { (plain + &text[done..]).into() }
}

/// Turns ranges of a text whose `escapes` were undone into the ranges that they came from.
pub(crate) fn locate(
    escapes: impl Iterator<Item = (Range<usize>, char)>,
    ranges: &mut [Range<usize>],
) {
    let mut offsets: Vec<&mut usize> =
        ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end]).collect();
    offsets.sort_unstable();
    let (mut escapes, mut shift) = (escapes.peekable(), 0);
    for offset in offsets {
        while let Some((range, it)) = escapes.next_if(|(range, _)| range.start < *offset + shift) {
            shift += range.len() - it.len_utf8();
        }
        *offset += shift;
    }
}

/// The percent escapes of `text` that spell a character in UTF-8.
pub(crate) fn percent(text: &str) -> impl Iterator<Item = (Range<usize>, char)> {
    let byte = |at: usize| {
        let [b'%', high, low] = *text.as_bytes().get(at..)?.first_chunk()? else { return None };
        u8::try_from(char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?).ok()
    };
    memchr::memchr_iter(b'%', text.as_bytes()).filter_map(move |start| {
        let (length, mut bytes) = (byte(start)?.leading_ones().clamp(1, 4) as usize, [0; 4]);
        for (index, slot) in bytes[..length].iter_mut().enumerate() {
            *slot = byte(start + 3 * index)?;
        }
        Some((start..start + 3 * length, str::from_utf8(&bytes[..length]).ok()?.chars().next()?))
    })
}
