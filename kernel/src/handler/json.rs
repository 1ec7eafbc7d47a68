use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use crate::door::value_len;

/// Params or a result. A result takes the form of its params, so that a door never builds a tree
/// and a caller in the same process never parses text. A result that is raw text stays text.
#[derive(Clone, Debug)]
pub(crate) enum Json<'a> {
    Text(Cow<'a, str>),
    Value(Value),
}

impl Json<'_> {
    pub(crate) fn as_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Value(value) => Cow::Owned(value.to_string()),
        }
    }

    pub(crate) fn text_len(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Value(value) => value_len(value),
        }
    }

    /// The start of the text, for an approver.
    pub(crate) fn excerpt(&self) -> Arc<str> {
        const MAX_BYTES: usize = 8192;
        let text = self.as_text();
        match text.split_at(text.floor_char_boundary(MAX_BYTES)) {
            (whole, "") => whole.into(),
            (start, rest) => format!("{start}… [{} more bytes]", rest.len()).into(),
        }
    }

    pub(crate) fn into_value(self) -> serde_json::Result<Value> {
        match self {
            Self::Text(text) => serde_json::from_str(&text),
            Self::Value(value) => Ok(value),
        }
    }
}
