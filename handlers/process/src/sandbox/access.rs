use std::fmt;

/// What may be done with a file, or with a folder and everything beneath it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Access {
    /// List, read and run.
    Read,
    /// Create, change, rename and remove, but not read.
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
        })
    }
}

/// A set of [`Access`]es.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    /// [`Access::Read`].
    pub read: bool,
    /// [`Access::Write`].
    pub write: bool,
}

impl Rights {
    pub(super) const NONE: Self = Self { read: false, write: false };
    pub(super) const READ: Self = Self { read: true, write: false };
    pub(super) const ALL: Self = Self { read: true, write: true };

    /// The accesses for which `has` holds.
    pub fn from_fn(has: impl Fn(Access) -> bool) -> Self {
        Self { read: has(Access::Read), write: has(Access::Write) }
    }

    /// Whether `access` is among them.
    pub fn allow(self, access: Access) -> bool {
        if access == Access::Read { self.read } else { self.write }
    }

    /// What must be granted to get from `above` to these.
    pub fn gained(self, above: Self) -> impl Iterator<Item = Access> {
        let both = [Access::Read, Access::Write].into_iter();
        both.filter(move |access| self.allow(*access) && !above.allow(*access))
    }

    /// What must be withheld to get from `above` to these. Withholding reads also withholds writes.
    pub fn lost(self, above: Self) -> Option<Access> {
        above.gained(self).next()
    }
}
