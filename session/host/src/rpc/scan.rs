//! Finds the members of a request in one pass over its line.
//!
//! Reading them with serde_json costs more than all of the kernel's work. This accepts only what
//! serde_json would, and leaves whatever it declines for serde_json to read or to explain.

const USUAL_START: &[u8] = br#"{"jsonrpc":"2.0","#;

/// The members of a request, each as the JSON text that it was written in.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Members<'a> {
    pub(crate) jsonrpc: Option<&'a str>,
    pub(crate) id: Option<&'a str>,
    pub(crate) method: Option<&'a str>,
    pub(crate) params: Option<&'a str>,
}

/// `None` unless `text` is a JSON object that has only a request's members, each at most once, and
/// nests no deeper than `max_nesting`.
#[inline]
pub(crate) fn members(text: &str, max_nesting: usize) -> Option<Members<'_>> {
    let (bytes, depth) = (text.as_bytes(), max_nesting.checked_sub(1)?);
    let mut members = Members::default();
    let mut at = if bytes.starts_with(USUAL_START) {
        members.jsonrpc = Some(r#""2.0""#);
        USUAL_START.len()
    } else {
        after(bytes, 0, b'{')?
    };
    loop {
        at = spaces(bytes, at);
        let named = |name: &[u8]| bytes.get(at..)?.starts_with(name).then_some(at + name.len());
        let (member, end) = match bytes.get(at + 1)? {
            b'j' => (&mut members.jsonrpc, named(br#""jsonrpc""#)?),
            b'i' => (&mut members.id, named(br#""id""#)?),
            b'm' => (&mut members.method, named(br#""method""#)?),
            _ => (&mut members.params, named(br#""params""#)?),
        };
        let start = spaces(bytes, after(bytes, end, b':')?);
        at = value(bytes, start, depth)?;
        if member.replace(text.get(start..at)?).is_some() {
            return None;
        }
        match after(bytes, at, b',') {
            Some(next) => at = next,
            None => {
                return (spaces(bytes, after(bytes, at, b'}')?) == bytes.len()).then_some(members);
            }
        }
    }
}

// Each of the rest takes the offset at which something starts, and gives the one just past it.

#[inline(always)]
fn spaces(bytes: &[u8], mut at: usize) -> usize {
    while let Some(b' ' | b'\t' | b'\r' | b'\n') = bytes.get(at).filter(|byte| **byte <= b' ') {
        at += 1;
    }
    at
}

/// Any space, and then `byte`.
#[inline(always)]
fn after(bytes: &[u8], at: usize, byte: u8) -> Option<usize> {
    if *bytes.get(at)? == byte {
        return Some(at + 1);
    }
    let at = spaces(bytes, at);
    (*bytes.get(at)? == byte).then_some(at + 1)
}

#[inline(always)]
fn value(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    let word = |word: &[u8]| bytes.get(at..)?.starts_with(word).then_some(at + word.len());
    match *bytes.get(at)? {
        b'"' => rest_of_string(bytes, at + 1),
        b'{' => rest_of_list(bytes, at + 1, b'}', depth.checked_sub(1)?),
        b'[' => rest_of_list(bytes, at + 1, b']', depth.checked_sub(1)?),
        b't' => word(b"true"),
        b'f' => word(b"false"),
        b'n' => word(b"null"),
        first => number(bytes, at + usize::from(first == b'-')),
    }
}

/// An object or an array, after its first bracket.
fn rest_of_list(bytes: &[u8], mut at: usize, close: u8, depth: usize) -> Option<usize> {
    if let Some(end) = after(bytes, at, close) {
        return Some(end);
    }
    loop {
        if close == b'}' {
            at = after(bytes, rest_of_string(bytes, after(bytes, at, b'"')?)?, b':')?;
        }
        at = value(bytes, spaces(bytes, at), depth)?;
        match after(bytes, at, b',') {
            Some(next) => at = next,
            None => return after(bytes, at, close),
        }
    }
}

/// A string, after its first quote.
#[inline(always)]
fn rest_of_string(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = plain_text(bytes, at);
        if *bytes.get(at)? == b'"' {
            return Some(at + 1);
        }
        at = character(bytes, at)?;
    }
}

/// One escape in a string, or one byte of it.
fn character(bytes: &[u8], at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(at + 2),
        [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => {
            Some(at + 6)
        }
        [b'\\' | ..b' ', ..] | [] => None,
        _ => Some(at + 1),
    }
}

/// Bytes that are no quote, backslash or control character, eight at a time while eight are left.
#[inline(always)]
fn plain_text(bytes: &[u8], mut at: usize) -> usize {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk);
        // With one bit flipped, a quote comes right after the control characters. A subtraction
        // then sets the top bit of the first byte that is wanted, and of no ASCII one before it.
        let quote_or_control = (word ^ each(2)).wrapping_sub(each(b'!'));
        let backslash = (word ^ each(b'\\')).wrapping_sub(each(1));
        let found = (quote_or_control | backslash) & !word & each(0x80);
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at
}

/// A number, after any minus sign.
#[inline(always)]
fn number(bytes: &[u8], mut at: usize) -> Option<usize> {
    let digits = |from: usize| {
        let count = bytes.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(from + count)
    };
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { digits(at)? };
    if bytes.get(at) == Some(&b'.') {
        at = digits(at + 1)?;
    }
    if matches!(bytes.get(at), Some(b'e' | b'E')) {
        at = digits(at + 1 + usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use tenure_testkit::Seeded;

    use super::super::message::{nests_deeper, read_members};
    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i8>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            "[a\"\\\\/\u{1}\n é😀]{0,20}".prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 16, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec(("[a\"]{0,2}", inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn g10_plain_text_ends_at_the_first_special_byte_whatever_its_neighbour_is() {
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ');
        for (at, pair) in (0..7).flat_map(|at| (0..=u16::MAX).map(move |pair| (at, pair))) {
            let mut word = [b'a'; 8];
            word[at..at + 2].copy_from_slice(&pair.to_le_bytes());
            let expected = word.iter().position(is_special).unwrap_or(8);
            assert_eq!(plain_text(&word, 0), expected, "{word:?}");
        }
    }

    #[test]
    fn g10_the_usual_start_counts_as_a_member() {
        assert_eq!(members(r#"{"jsonrpc":"2.0","jsonrpc":"2.0"}"#, 8), None);
        assert_eq!(members(r#"{"jsonrpc":"2.0",}"#, 8), None);
    }

    #[test]
    fn g10_it_takes_every_request_and_nothing_that_serde_json_would_not() {
        let stray = prop::sample::select(
            "{}[]\",:\\/u0-+.eEtx \t\u{0}\u{1f}\u{7f}é".chars().collect::<Vec<_>>(),
        );
        let edits = prop::collection::vec(
            (any::<prop::sample::Index>(), any::<bool>(), prop::option::of(stray)),
            0..3,
        );
        Seeded::cases(10_000).check(
            (json(), json(), 0..3, 0..6_usize, edits),
            |(id, params, layout, limit, edits)| {
                let request =
                    json!({"jsonrpc": "2.0", "id": id, "method": "a.b", "params": params});
                let text = match layout {
                    0 => format!(" {request:#} "),
                    1 => request.to_string(),
                    // A map sorts its keys, so only this one has the usual start.
                    _ => format!(r#"{{"jsonrpc":"2.0","id":{id},"params":{params}}}"#),
                };
                prop_assert_eq!(
                    members(&text, limit).is_some(),
                    !nests_deeper(text.as_bytes(), limit)
                );

                let mut characters: Vec<char> = text.chars().collect();
                for (place, removes, inserted) in edits {
                    let at = place.index(characters.len());
                    characters.splice(at..at + usize::from(removes), inserted);
                }
                let edited = String::from_iter(characters);
                if let Some(members) = members(&edited, 128) {
                    prop_assert_eq!(Some(members), read_members(&edited));
                }
                Ok(())
            },
        );
    }
}
