use serde::Deserialize;
use tenure_kernel::DenialLimit;
use tenure_support::setting;

/// The bounds of one host's tasks. Start from [`Limits::default`] and change what you need.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// How many workers run at once; the rest queue. Default: 2.
    #[serde(deserialize_with = "setting::within::<1, 64, _>")]
    pub max_running: usize,
    /// How many tasks a repository may have before some must be cleaned. Default: 64.
    #[serde(deserialize_with = "setting::within::<1, 256, _>")]
    pub max_tasks: usize,
    /// The denials that cancel a worker. Default: 3 of one action, or 20 in all.
    #[serde(skip)]
    pub denial_limit: DenialLimit,
}

impl Default for Limits {
    fn default() -> Self {
        let mut denial_limit = DenialLimit::default();
        (denial_limit.repeated, denial_limit.total) = (Some(3), Some(20));
        Self { max_running: 2, max_tasks: 64, denial_limit }
    }
}
