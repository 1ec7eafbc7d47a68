use std::fmt;

/// Why a context or a scope was revoked. The first reason stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    pub const ALL: &[Self] = &[
        Self::Cancelled,
        Self::Closed,
        Self::Settled,
        Self::Deadline,
        Self::Restart,
        Self::Shutdown,
        Self::Budget,
        Self::GrantChanged,
        Self::Removed,
    ];

    /// The name used on the wire and in audit records, such as `grant_changed`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cancelled => "cancelled",
            Self::Closed => "closed",
            Self::Settled => "settled",
            Self::Deadline => "deadline",
            Self::Restart => "restart",
            Self::Shutdown => "shutdown",
            Self::Budget => "budget",
            Self::GrantChanged => "grant_changed",
            Self::Removed => "removed",
        }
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

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
