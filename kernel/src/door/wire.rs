//! Errors as JSON-RPC has them.

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use crate::error::{Parts, shorten};
use crate::{Error, ErrorKind};

impl ErrorKind {
    /// The JSON-RPC error code.
    pub fn rpc_code(self) -> i32 {
        match self {
            Self::ParseError => -32700,
            Self::InvalidRequest => -32600,
            Self::UnknownMethod => -32601,
            Self::InvalidParams => -32602,
            Self::Internal => -32603,
            Self::Revoked => -32800,
            Self::Failed => -32000,
            Self::Denied => -32001,
            Self::Busy => -32002,
            Self::TooLarge => -32003,
            Self::OverBudget => -32004,
            Self::Closed => -32005,
        }
    }
}

impl Error {
    /// This error with its message and code cut short and its other details left out, for a door
    /// whose frame it does not fit.
    #[must_use]
    pub fn abridged(&self) -> Self {
        let Parts { kind, reason, effect_started, .. } = *self.0;
        let mut brief = Self::new(kind, shorten(self.message()));
        (brief.0.reason, brief.0.effect_started) = (reason, effect_started);
        match self.code() {
            Some(code) => brief.with("code", shorten(code)),
            None => brief,
        }
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut error = serializer.serialize_map(Some(3))?;
        error.serialize_entry("code", &self.0.kind.rpc_code())?;
        error.serialize_entry("message", self.message())?;
        error.serialize_entry("data", &*self.0)?;
        error.end()
    }
}
