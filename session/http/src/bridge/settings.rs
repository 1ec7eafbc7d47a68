use crate::Limits;

/// The bounds of a [`Bridge`](crate::Bridge). Start from [`Settings::default`] and change what you need.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Those of the listener that the bridge starts for a guest.
    pub listener: Limits,
    /// How many model calls one job may have in flight; more wait. Default: 64.
    pub max_model_calls: usize,
    /// The largest result. Default: 16 MiB.
    pub max_reply_bytes: usize,
    /// How deep arrays and objects may nest in a request. Default, and at most: 128.
    pub max_nesting: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listener: Limits::default(),
            max_model_calls: 64,
            max_reply_bytes: 16 << 20,
            max_nesting: 128,
        }
    }
}
