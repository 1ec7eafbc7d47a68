//! From a server's response to a result that holds no secret and fits its reply.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Serialize;
use tenure_support::mask::Mask;
use tenure_support::text::{json_len, start_that_fits};

/// Enough for the field names and the status.
const FRAME_BYTES: usize = 128;

#[derive(Serialize, JsonSchema)]
pub(super) struct Fetched {
    status: u16,
    /// Names are in lower case. A repeated header's values are joined by commas, or for
    /// `set-cookie` by line breaks.
    headers: BTreeMap<String, String>,
    /// The body, if it is text.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    /// The body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    /// The body was longer than the limit, and this is its beginning.
    truncated: bool,
}

pub(super) struct Response {
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    /// The body goes on past what was read.
    pub(super) is_cut: bool,
}

/// The secrets that must not come back.
pub(super) struct Secrets {
    pub(super) mask: Mask,
    /// No spelling of one is longer. So much of a cut body is dropped, as it may end within one.
    pub(super) margin: usize,
}

impl Secrets {
    pub(super) fn new(values: &[String]) -> Self {
        // A server may repeat `Bearer TOKEN` without its first word.
        let last_words = values.iter().filter_map(|value| value.rsplit(' ').next());
        let mask = Mask::new("***", values.iter().map(String::as_str).chain(last_words));
        Self { mask, margin: 12 * values.iter().map(String::len).max().unwrap_or(0) }
    }

    fn hide_in_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut hidden = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            hidden.extend(self.mask.text(chunk.valid()).as_bytes());
            hidden.extend(chunk.invalid());
        }
        hidden
    }
}

impl Response {
    /// Keeps `max_body_bytes` of the body, or less if the result would pass `max_result_bytes`.
    pub(super) fn into_result(
        self,
        secrets: &Secrets,
        max_body_bytes: usize,
        max_result_bytes: usize,
    ) -> Fetched {
        let mut headers = BTreeMap::<String, String>::new();
        for (name, value) in &self.headers {
            let value = secrets.mask.text(&String::from_utf8_lossy(value.as_bytes()));
            let separator = if name == http::header::SET_COOKIE { "\n" } else { ", " };
            let joined = headers.entry(secrets.mask.text(name.as_str()));
            joined.and_modify(|all| all.extend([separator, &value])).or_insert(value);
        }
        let frame: usize =
            headers.iter().map(|(name, value)| json_len(name) + json_len(value) + 2).sum();
        let room = max_result_bytes.saturating_sub(FRAME_BYTES + frame);
        let kept = |length: usize| match self.is_cut {
            true => length.saturating_sub(secrets.margin).min(max_body_bytes),
            false => length.min(max_body_bytes),
        };

        let (text, base64, is_shortened) = match self.text() {
            Some(text) => {
                let text = secrets.mask.text(&text);
                let start =
                    start_that_fits(&text[..text.floor_char_boundary(kept(text.len()))], room);
                (Some(start.to_owned()), None, start.len() < text.len())
            }
            None => {
                let is_plain = secrets.mask.is_empty();
                let bytes = if is_plain { self.body } else { secrets.hide_in_bytes(&self.body) };
                let start = &bytes[..kept(bytes.len()).min(room / 4 * 3)];
                (None, Some(BASE64_STANDARD.encode(start)), start.len() < bytes.len())
            }
        };
        Fetched {
            status: self.status,
            headers,
            text,
            base64,
            truncated: self.is_cut || is_shortened,
        }
    }

    /// The body in the charset that its type names, or else in UTF-8, unless it is not that.
    fn text(&self) -> Option<String> {
        let kind = self
            .headers
            .get(CONTENT_TYPE)
            .and_then(|it| it.to_str().ok()?.parse::<mime::Mime>().ok());
        let encoding = kind
            .and_then(|it| Encoding::for_label(it.get_param(mime::CHARSET)?.as_str().as_bytes()));
        let mut decoder = encoding.unwrap_or(UTF_8).new_decoder_without_bom_handling();
        let mut text = String::with_capacity(
            decoder.max_utf8_buffer_length_without_replacement(self.body.len())?,
        );
        let (result, _) =
            decoder.decode_to_string_without_replacement(&self.body, &mut text, !self.is_cut);
        (result == DecoderResult::InputEmpty && !text.contains('\0')).then_some(text)
    }
}
