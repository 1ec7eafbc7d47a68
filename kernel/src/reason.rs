use serde::Serialize;
use strum::{Display, IntoStaticStr, VariantArray};

/// Why a context or a scope was revoked. The first reason stays.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Display, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The caller cancelled the request, or stopped waiting for it.
    Cancelled = 1,
    /// A scope above it was closed.
    Closed,
    /// The request has its outcome.
    Settled,
    /// The request ran out of time.
    Deadline,
    /// The kernel restarted.
    Restart,
    /// The kernel shut down.
    Shutdown,
    /// A budget was overspent.
    Budget,
    /// A grant no longer allows it.
    GrantChanged,
    /// Its handler was removed.
    Removed,
}

impl Reason {
    /// Every reason.
    pub const ALL: &[Self] = Self::VARIANTS;

    /// The name used on the wire and in audit records, such as `grant_changed`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub(crate) fn explanation(self) -> &'static str {
        match self {
            Self::Cancelled => "it was cancelled",
            Self::Closed => "its scope was closed",
            Self::Settled => "it has already ended",
            Self::Deadline => "it passed its deadline; raise the timeout to give it longer",
            Self::Restart => "the host restarted",
            Self::Shutdown => "the host shut down",
            Self::Budget => "a budget was overspent",
            Self::GrantChanged => "the grant no longer allows it",
            Self::Removed => "its handler was removed",
        }
    }

    /// The inverse of `reason as u8`, where zero means "not revoked".
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code.checked_sub(1)?)).copied()
    }
}
