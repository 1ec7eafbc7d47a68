//! A provider's failures, as errors that hold neither the request nor the key.

use std::collections::BTreeSet;
use std::time::Duration;

use aho_corasick::AhoCorasick;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tenure_kernel::Error;
use tenure_support::json::{strings, unescape};
use tenure_support::mask::{Mask, replace};

const MAX_MESSAGE_BYTES: usize = 400;

/// A stretch this long that a message shares with the request is taken for a quotation.
const QUOTATION_BYTES: usize = 12;

/// What a provider said about its error.
pub(crate) struct ProviderError {
    /// Such as `context_length_exceeded`.
    code: Option<String>,
    message: String,
}

impl ProviderError {
    pub(crate) fn new(body: &Value, request: &str, mask: &Mask) -> Self {
        let error = body.get("error").unwrap_or(body);
        let clean = |text: &str| {
            let text = mask.text(text).replace(char::is_control, " ");
            without_quotations(&text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)], request)
        };
        let is_name = |code: &&str| {
            (1..=64).contains(&code.len())
                && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
                && mask.text(code) == *code
        };
        let code = ["code", "type"].iter().filter_map(|name| error[name].as_str()).find(is_name);
        let message = error["message"].as_str().or(error.as_str()).map(clean).unwrap_or_default();
        Self { code: code.map(str::to_owned), message }
    }

    fn error(&self, code: &str, summary: &str) -> Error {
        let name = self.code.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let colon = if self.message.is_empty() { "" } else { ": " };
        let error = Error::failed(code, format!("{summary}{name}{colon}{}", self.message));
        self.code.iter().fold(error, |error, name| error.with("upstream_code", name.as_str()))
    }
}

/// `message` with whatever it repeats of the request's values left out.
fn without_quotations(message: &str, request: &str) -> String {
    // Each stretch once, or a run of one letter would match hundreds of times at every byte.
    let windows = || message.as_bytes().windows(QUOTATION_BYTES);
    let stretches = Vec::from_iter(BTreeSet::from_iter(windows()));
    let Ok(finder) = AhoCorasick::new(&stretches) else { return String::new() };
    let mut is_shared = vec![false; stretches.len()];
    let mut quoted = vec![false; message.len()];
    let is_content = |field: Option<&str>| !matches!(field, Some("role" | "type"));
    for string in strings(request).filter(|it| !it.is_name && is_content(it.field)) {
        let value = unescape(&request[string.range]);
        for found in finder.find_overlapping_iter(&*value) {
            is_shared[found.pattern().as_usize()] = true;
        }
        if (4..QUOTATION_BYTES).contains(&value.len()) {
            message.match_indices(&*value).for_each(|(at, it)| quoted[at..][..it.len()].fill(true));
        }
    }
    for (at, window) in windows().enumerate() {
        if stretches.binary_search(&window).is_ok_and(|index| is_shared[index]) {
            quoted[at..][..QUOTATION_BYTES].fill(true);
        }
    }
    let ranges = message.char_indices().filter(|(at, _)| quoted[*at]);
    replace(message, ranges.map(|(at, it)| at..at + it.len_utf8()).collect(), "…")
}

pub(crate) fn from_status(status: u16, retry_after: Option<u64>, reason: &ProviderError) -> Error {
    let failed = |message: String| Error::failed("upstream_error", message);
    let error = match status {
        ..400 => failed(format!(
            "the provider redirects ({status}), which is never followed; configure the final URL"
        )),
        // What the provider says here tends to quote a part of the key.
        401..=403 | 407 => failed(format!(
            "the provider does not accept the host's credentials ({status}); check the key and \
             its account"
        )),
        408 | 504 => {
            reason.error("upstream_timeout", &format!("the provider timed out with {status}"))
        }
        429 => {
            let when = retry_after.map_or("later".to_owned(), |seconds| format!("in {seconds} s"));
            // Its message names the host's account.
            let reason =
                ProviderError { code: reason.code.clone(), message: format!("try again {when}") };
            reason.error("rate_limited", "the provider's rate limit is reached")
        }
        400..500 => reason
            .error("upstream_refused", &format!("the provider refused the request with {status}")),
        _ => reason.error("upstream_error", &format!("the provider failed with {status}")),
    };
    retry_after
        .into_iter()
        .fold(error.with("status", status), |it, wait| it.with("retry_after", wait))
}

/// For an error that comes after a status of success.
pub(crate) fn from_event(reason: &ProviderError) -> Error {
    match reason.code.as_deref() {
        Some("rate_limit_error" | "rate_limit_exceeded") => from_status(429, None, reason),
        _ => reason.error("upstream_error", "the provider failed during its reply"),
    }
}

/// In whole seconds, rounded up.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<u64> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<f64>().ok();
    let seconds = number("retry-after").or_else(|| Some(number("retry-after-ms")? / 1000.0))?;
    (seconds.is_finite() && seconds >= 0.0).then(|| seconds.ceil() as u64)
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

pub(crate) fn cut(_: reqwest::Error) -> Error {
    broken("it was cut off")
}

pub(crate) fn oversize(limit: usize) -> Error {
    let message = format!("the provider's reply is over {limit} bytes; ask for less output");
    Error::failed("broken_reply", message).with("limit", limit)
}
