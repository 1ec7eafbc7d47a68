use std::time::Duration;

use serde::Deserialize;
use tenure_support::setting;

/// The bounds of the network. Start from [`Settings::default`] and change what you need.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// How many connections may be open at once; one more is refused as busy. Default: 1,024.
    #[serde(deserialize_with = "setting::nonzero")]
    pub max_connections: usize,
    /// How long finding a host may take, and then connecting to it. Default: 30 seconds.
    #[serde(deserialize_with = "setting::timeout")]
    pub connect_timeout: Duration,
    /// How long a connection may carry nothing before it is cut. Default: 1 hour.
    #[serde(deserialize_with = "setting::duration")]
    pub idle_timeout: Duration,
    /// The most that `net.fetch` sends of a body, and keeps of one. Default: 8 MiB.
    #[serde(deserialize_with = "setting::within::<1, { 1 << 30 }, _>")]
    pub max_body_bytes: usize,
    /// The secrets that `net.fetch` adds, by their names.
    #[cfg(feature = "fetch")]
    pub credentials: std::collections::BTreeMap<String, crate::Credential>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_connections: 1024,
            connect_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(3600),
            max_body_bytes: 8 << 20,
            #[cfg(feature = "fetch")]
            credentials: Default::default(),
        }
    }
}
