use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Params or a result. A result takes the form of its params, so that a door never builds a tree
/// and a caller in the same process never parses text.
// With a tag of its own, a tree is copied whole; around a shared one, the copies stall.
#[repr(u64)]
#[derive(Clone, Debug)]
pub(crate) enum Json<'a> {
    Text(Cow<'a, str>),
    Value(Value),
}

impl Json<'_> {
    pub(crate) const NULL: Self = Self::Text(Cow::Borrowed("null"));

    #[inline]
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::NULL)
    }

    /// The start of the text, for an approver.
    pub(crate) fn excerpt(&self) -> Arc<str> {
        const MAX_BYTES: usize = 8192;
        let text = match self {
            Self::Text(text) => Cow::Borrowed(&**text),
            Self::Value(value) => Cow::Owned(value.to_string()),
        };
        match text.split_at(text.floor_char_boundary(MAX_BYTES)) {
            (whole, "") => whole.into(),
            (start, rest) => format!("{start}… [{} more bytes]", rest.len()).into(),
        }
    }

    #[inline]
    pub(crate) fn into_value(self) -> serde_json::Result<Value> {
        match self {
            Self::Text(text) => serde_json::from_str(&text),
            Self::Value(value) => Ok(value),
        }
    }
}

/// Reads `value` as a `T`. A `T` that is a JSON tree itself takes it without a copy; otherwise,
/// and on any error, `value` is left whole.
#[inline(always)]
pub(super) fn from_value<T: DeserializeOwned + 'static>(
    value: &mut Value,
) -> serde_json::Result<T> {
    let mut typed: Option<T> = None;
    let slot: &mut dyn Any = &mut typed;
    if let Some(slot) = slot.downcast_mut::<Option<Value>>() {
        *slot = Some(value.take());
    } else if let (Some(slot), Value::Object(map)) = (slot.downcast_mut(), &mut *value) {
        *slot = Some::<Map<String, Value>>(std::mem::take(map));
    }
    typed.map_or_else(|| T::deserialize(&*value), Ok)
}

/// The inverse of [`from_value`], with the same shortcut.
#[inline(always)]
pub(super) fn to_value<T: Serialize + 'static>(typed: T) -> serde_json::Result<Value> {
    let mut typed = Some(typed);
    let slot: &mut dyn Any = &mut typed;
    if let Some(value) = slot.downcast_mut().and_then(Option::<Value>::take) {
        Ok(value)
    } else if let Some(map) = slot.downcast_mut().and_then(Option::<Map<String, Value>>::take) {
        Ok(Value::Object(map))
    } else {
        serde_json::to_value(&typed)
    }
}
