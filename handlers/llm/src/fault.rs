//! A provider's failures, as errors. What the provider says is kept; what we say quotes nothing.

use std::time::Duration;

use serde_json::{Value, json};
use tenure_kernel::Error;
use tenure_support::mask::Mask;
use tenure_support::secrets;

use crate::Api;
use crate::headers::Headers;

/// These bound an error. A raw response has all of the body.
const MAX_MESSAGE_BYTES: usize = 2000;
const MAX_BODY_BYTES: usize = 64 << 10;

const KEY_REFUSED: &str =
    "the provider does not accept the host's key; check the key and its account";

/// What a provider said about its error, with secrets masked.
pub(crate) struct ProviderError {
    pub(crate) text: String,
    /// The text as JSON, or else as a string.
    body: Value,
}

impl ProviderError {
    pub(crate) fn new(text: String, mask: &Mask) -> Self {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        let text = if is_json { mask.json(text) } else { mask.text(&text) };
        Self { body: text.parse().unwrap_or_else(|_| text.as_str().into()), text }
    }

    /// Rewords a refusal of the host's `key`, which the guest would take to be about its own token.
    pub(crate) fn about_the_key(&self, api: Api, key: Option<&str>) -> Self {
        let said = without_pieces_of(key, &self.message());
        let lead = if said.is_empty() { "" } else { ". It says: " };
        let mut error = json!({"message": format!("{KEY_REFUSED}{lead}{said}")});
        for name in ["type", "code", "param"] {
            if let Some(value) = self
                .error()
                .get(name)
                .filter(|it| it.is_null() || it.is_u64() || as_name(it).is_some())
            {
                error[name] = value.clone();
            }
        }
        let mut body = json!({"error": error});
        if api == Api::Anthropic {
            body["type"] = "error".into();
        }
        Self { text: body.to_string(), body }
    }

    /// Gemini puts its error in a list, and a failed response has it inside.
    fn error(&self) -> &Value {
        let body = self.body.get(0).or(self.body.get("response")).unwrap_or(&self.body);
        body.get("error").unwrap_or(body)
    }

    /// Such as `context_length_exceeded`.
    fn code(&self) -> Option<&str> {
        ["code", "status", "type"].into_iter().find_map(|name| as_name(&self.error()[name]))
    }

    /// Mistral's is an object, and FastAPI calls it `detail`.
    fn message(&self) -> String {
        let error = self.error();
        let message = match error.get("message").or(error.get("detail")).unwrap_or(error) {
            Value::String(message) => message.clone(),
            other => other.to_string(),
        };
        message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].replace(char::is_control, " ")
    }

    fn to_error(&self, code: &str, summary: &str) -> Error {
        let (name, message) = (self.code(), self.message());
        let named = name.map(|name| format!(" ({name})")).unwrap_or_default();
        let colon = if message.is_empty() { "" } else { ": " };
        let error = Error::failed(code, format!("{summary}{named}{colon}{message}"));
        let error = name.into_iter().fold(error, |error, name| error.with("upstream_code", name));
        if self.text.len() > MAX_BODY_BYTES { error } else { error.with("body", self.body.clone()) }
    }

    /// For an error that came as a status of 400 or more.
    pub(crate) fn with_status(&self, status: u16, headers: &Headers) -> Error {
        let (code, summary) = match status {
            401..=403 | 407 => ("upstream_error", "refused the host's account"),
            408 | 504 => ("upstream_timeout", "timed out"),
            429 => ("rate_limited", "is at a limit, and answered"),
            400..500 => ("upstream_refused", "refused the request"),
            _ => ("upstream_error", "failed"),
        };
        let error = self.to_error(code, &format!("the provider {summary} with {status}"));
        let error = error.with("status", status).with("headers", json!(headers));
        retry_after(headers).into_iter().fold(error, |error, wait| error.with("retry_after", wait))
    }

    /// For an error that came after a status of success.
    pub(crate) fn in_reply(&self) -> Error {
        let is_limit = matches!(self.code(), Some("rate_limit_error" | "rate_limit_exceeded"));
        let code = if is_limit { "rate_limited" } else { "upstream_error" };
        self.to_error(code, "the provider failed during its reply")
    }
}

/// Providers quote the ends of a key that they refuse, so only plain words are kept. Comparing each
/// with the key would let a guest, whose text may be quoted too, try out the key piece by piece.
fn without_pieces_of(key: Option<&str>, message: &str) -> String {
    let Some(key) = key else { return message.to_owned() };
    let last_four = key.get(key.len().saturating_sub(4)..);
    let is_plain = |word: &str| {
        let bare = word.trim_matches(|it: char| !it.is_ascii_alphanumeric());
        word.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_digit() && byte != b'*')
            && !word.contains("..")
            && secrets::is_made_of_words(word)
            && bare != key
            && Some(bare) != last_four
    };
    let words = message.split_whitespace().map(|word| if is_plain(word) { word } else { "***" });
    Vec::from_iter(words).join(" ")
}

/// Whether the SDKs would take `body` for an error. Some servers put an empty one in every chunk.
pub(crate) fn has_error(body: &Value) -> bool {
    match &body["error"] {
        Value::Null => false,
        Value::Bool(is_set) => *is_set,
        Value::Number(code) => code.as_u64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(members) => !members.is_empty(),
    }
}

fn as_name(value: &Value) -> Option<&str> {
    let is_word = |name: &str| name.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_');
    value.as_str().filter(|name| (1..=64).contains(&name.len()) && is_word(name))
}

/// In whole seconds, rounded up.
fn retry_after(headers: &Headers) -> Option<u64> {
    let number = |name: &str| headers.get(name)?.parse::<f64>().ok();
    let seconds = number("retry-after").or_else(|| Some(number("retry-after-ms")? / 1000.0))?;
    (seconds.is_finite() && seconds >= 0.0).then(|| seconds.ceil() as u64)
}

pub(crate) fn redirected(status: u16) -> Error {
    let message = format!(
        "the provider redirects ({status}), which is never followed; configure the final URL"
    );
    Error::failed("upstream_error", message).with("status", status)
}

pub(crate) fn unreachable(error: reqwest::Error) -> Error {
    let code = if error.is_timeout() { "upstream_timeout" } else { "upstream_error" };
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    Error::failed(code, format!("the provider did not answer: {cause}; check the model's `url`"))
}

pub(crate) fn timed_out(what: &str, limit: Duration, setting: &str) -> Error {
    let message = format!(
        "the provider did not {what} in {limit:?}; try again, or raise the model's `{setting}`"
    );
    Error::failed("upstream_timeout", message)
}

pub(crate) fn broken(problem: &str) -> Error {
    let message = format!(
        "the provider's reply is broken: {problem}; try again, or check the model's `url` and `api`"
    );
    Error::failed("broken_reply", message)
}

pub(crate) fn cut() -> Error {
    broken("it was cut off")
}

pub(crate) fn oversize(limit: usize) -> Error {
    let message = format!("the provider's reply is over {limit} bytes; ask for less output");
    Error::failed("broken_reply", message).with("limit", limit)
}
