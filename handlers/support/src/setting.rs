//! Readers for settings that have bounds, for use with `#[serde(deserialize_with = "…")]`.

use std::fmt::Display;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Parses a time such as `500ms` or `10m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write it like 500ms, 30s or 10m"))
}

/// As [`parse_duration`], and refuses zero.
pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text)?;
    if time.is_zero() { Err("it must be more than zero".to_owned()) } else { Ok(time) }
}

/// A time of more than zero.
pub fn duration<'de, D: Deserializer<'de>, T: From<Duration>>(value: D) -> Result<T, D::Error> {
    parse_positive_duration(&String::deserialize(value)?).map(T::from).map_err(Error::custom)
}

/// A time of more than zero, and at most an hour.
pub fn timeout<'de, D: Deserializer<'de>>(value: D) -> Result<Duration, D::Error> {
    let time = parse_positive_duration(&String::deserialize(value)?).ok();
    time.filter(|time| *time <= Duration::from_secs(3600)).ok_or_else(|| {
        Error::custom("the value must be a time such as \"2s\", more than zero and at most 1h")
    })
}

/// A whole number of more than zero.
pub fn nonzero<'de, D: Deserializer<'de>, T: TryFrom<u64>>(value: D) -> Result<T, D::Error> {
    let number = NonZeroU64::deserialize(value)?.get();
    number.try_into().map_err(|_| Error::custom("the value is too large"))
}

/// A whole number from `MIN` to `MAX`.
pub fn within<'de, const MIN: usize, const MAX: usize, D: Deserializer<'de>>(
    value: D,
) -> Result<usize, D::Error> {
    let number = Some(usize::deserialize(value)?).filter(|number| (MIN..=MAX).contains(number));
    number.ok_or_else(|| Error::custom(format!("the value must be from {MIN} to {MAX}")))
}

/// A string that parses as a `T`.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    value: D,
) -> Result<T, D::Error> {
    String::deserialize(value)?.parse().map_err(Error::custom)
}

/// A list of [`VariableName`]s.
pub fn variable_names<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::deserialize(value)?.into_iter().map(|VariableName(name)| name).collect())
}

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct VariableName(pub String);

impl TryFrom<String> for VariableName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err("give a variable's name alone, and set its value in Tenure's environment");
        }
        Ok(Self(name))
    }
}

/// An amount of money, in whichever currency the prices are in.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Money(pub f64);

impl TryFrom<f64> for Money {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        let is_valid = (0.0..=1e9).contains(&amount);
        is_valid.then_some(Self(amount)).ok_or("the amount must be from 0 to 1000000000")
    }
}
