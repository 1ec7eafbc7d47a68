//! Keeping the digits of JSON numbers, which a [`Value`] rounds to 64 bits.
//!
//! ```
//! use tenure_support::numbers::{digits_in, with_digits};
//!
//! let text = r#"{"id": 123456789012345678901, "list": [1.10, 2]}"#;
//! let mut tree: serde_json::Value = text.parse()?;
//! tree["list"][1] = 3.5.into();
//! assert_eq!(with_digits(&tree, &digits_in(text)), r#"{"id":123456789012345678901,"list":[1.10,3.5]}"#);
//! # Ok::<_, serde_json::Error>(())
//! ```

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::numbers;
use crate::mask::splice;

/// Whether `tree` has a number that is no 64-bit integer, so that parsing may have changed its digits.
pub fn may_be_rounded(tree: &Value) -> bool {
    match tree {
        Value::Number(number) => number.is_f64(),
        Value::Array(items) => items.iter().any(may_be_rounded),
        Value::Object(members) => members.values().any(may_be_rounded),
        _ => false,
    }
}

/// The tree of `json`, with each number as a string of its digits. It is null if that is no JSON.
pub fn digits_in(json: &str) -> Value {
    let quoted = numbers(json).map(|range| (range.clone(), format!("\"{}\"", &json[range])));
    serde_json::from_str(&splice(json, quoted)).unwrap_or_default()
}

/// `tree` as JSON text. A number is spelled as at its place in `digits`, if that rounds to it. So the
/// tree may have been cut or changed since.
pub fn with_digits(tree: &Value, digits: &Value) -> String {
    serde_json::to_string(&Spelled(tree, digits)).unwrap_or_default()
}

struct Spelled<'a>(&'a Value, &'a Value);

impl Serialize for Spelled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(tree, digits) = *self;
        // A list or an object may have been parsed from a string.
        let inner = digits.as_str().filter(|_| tree.is_array() || tree.is_object()).map(digits_in);
        let digits = inner.as_ref().unwrap_or(digits);
        // If `digits` lacks a part, the tree may have wrapped the whole in a list or an object.
        match tree {
            Value::Array(items) => serializer.collect_seq(
                items
                    .iter()
                    .enumerate()
                    .map(|(at, it)| Spelled(it, digits.get(at).unwrap_or(digits))),
            ),
            Value::Object(members) => serializer.collect_map(
                members
                    .iter()
                    .map(|(key, it)| (key, Spelled(it, digits.get(key).unwrap_or(digits)))),
            ),
            _ => match digits.as_str().and_then(|it| spelling(tree, it.trim())) {
                Some(number) => number.serialize(serializer),
                None => tree.serialize(serializer),
            },
        }
    }
}

/// An integer stays as it is, unless it was made from a number with a fraction too small for a double.
fn spelling<'a>(number: &Value, digits: &'a str) -> Option<&'a RawValue> {
    let is_same = digits.parse() == Ok(number.as_f64()?);
    (is_same && (number.is_f64() || has_fraction(digits)))
        .then(|| serde_json::from_str(digits).ok())?
}

fn has_fraction(number: &str) -> bool {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let point = exponent.parse().map_or(0, |it| whole.len().saturating_add_signed(it));
    whole.chars().chain(fraction.chars()).skip(point).any(|it| matches!(it, '1'..='9'))
}
