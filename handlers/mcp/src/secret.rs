//! Credentials, and taking them out of whatever a server says.

use std::env;

use memchr::memmem;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

const HIDDEN: &str = "[hidden]";
/// A shorter value, such as `1` or `true`, would be found in all kinds of innocent text.
const MIN_BYTES: usize = 8;

/// A value that a server gets and callers do not: where the server repeats it, they read
/// `[hidden]`. One of fewer than 8 bytes is not looked for.
#[derive(Clone, Debug)]
pub struct Secret(Source);

#[derive(Clone, Debug)]
enum Source {
    Given(SecretString),
    Variable(String),
}

impl Secret {
    /// This value.
    pub fn new(value: impl Into<String>) -> Self {
        Self(Source::Given(value.into().into()))
    }

    /// The value that the host's variable `name` has when the server starts. Without one, the
    /// start fails.
    pub fn from_env(name: impl Into<String>) -> Self {
        Self(Source::Variable(name.into()))
    }
}

/// The secrets that one run of a server was given.
#[derive(Clone, Default)]
pub(crate) struct Mask(Vec<SecretString>);

impl Mask {
    /// The value of `secret`, which is hidden from now on.
    pub(crate) fn reveal(&mut self, secret: &Secret) -> Result<String, String> {
        let value = match &secret.0 {
            Source::Given(value) => value.expose_secret().to_owned(),
            Source::Variable(name) => env::var(name).map_err(|_| {
                format!("needs the variable {name}; set it to text in the host's environment")
            })?,
        };
        self.add(value.trim());
        Ok(value)
    }

    pub(crate) fn add(&mut self, value: &str) {
        // A server that answers with JSON in a text block has escaped the value once more.
        let quoted = Value::from(value).to_string();
        for form in [value, &quoted[1..quoted.len() - 1]] {
            if value.len() >= MIN_BYTES && !self.values().any(|known| known == form) {
                self.0.push(form.into());
            }
        }
        // Longest first, since one may be part of another.
        self.0.sort_by_key(|secret| usize::MAX - secret.expose_secret().len());
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(ExposeSecret::expose_secret)
    }

    pub(crate) fn longest(&self) -> usize {
        self.values().next().map_or(0, str::len)
    }

    pub(crate) fn hide_in_text(&self, text: &mut String) {
        for secret in self.values() {
            if text.contains(secret) {
                *text = text.replace(secret, HIDDEN);
            }
        }
    }

    pub(crate) fn hide_in_bytes(&self, bytes: &mut Vec<u8>) {
        for secret in self.values() {
            let places: Vec<_> = memmem::find_iter(bytes, secret).collect();
            for start in places.into_iter().rev() {
                bytes.splice(start..start + secret.len(), HIDDEN.bytes());
            }
        }
    }

    pub(crate) fn hide_in_json(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::String(text) => self.hide_in_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_json(item)),
            Value::Object(members) => {
                for (mut name, mut member) in std::mem::take(members) {
                    self.hide_in_text(&mut name);
                    self.hide_in_json(&mut member);
                    members.insert(name, member);
                }
            }
            _ => {}
        }
    }

    /// A server's words, fit for a message: short, with no secret and no control character.
    pub(crate) fn quote(&self, words: impl ToString) -> String {
        let mut text = words.to_string();
        self.hide_in_text(&mut text);
        shorten(&mut text, 1024);
        printable(&text)
    }
}

pub(crate) fn shorten(text: &mut String, max_bytes: usize) {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
}

pub(crate) fn printable(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}
