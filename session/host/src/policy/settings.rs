use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hex::FromHex;
use tenure_support::restart::RestartPolicy;

/// Which engine to run, and how patient to be with it. Start from [`Settings::new`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The absolute path of its program. It runs unconfined, in `/`, with an empty environment.
    pub program: PathBuf,
    /// The program's arguments.
    pub args: Vec<OsString>,
    /// What the program's file must hash to, at each start. What is run is then a sealed copy of
    /// the bytes that were hashed, under the name `/proc/self/fd/3`. Linux only.
    pub sha256: Option<Digest>,
    /// The time for one check, once those sent before it have been answered. Default: 2 s.
    pub timeout: Duration,
    /// The time to start and answer `initialize`. Default: 5 s.
    pub start_timeout: Duration,
    /// The longest line, in either direction. Default: 1 MiB.
    pub max_frame_bytes: usize,
    /// How many checks the engine may have at once. Default: 64.
    pub max_in_flight: usize,
    /// How many more may wait; the next is `busy`. Default: 65,536.
    pub max_queued: usize,
    /// When it is started again after a failure.
    pub restart: RestartPolicy,
}

impl Settings {
    /// The most that either time-out may be.
    pub const MAX_TIMEOUT: Duration = Duration::from_secs(3600);

    /// The defaults, for `program`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            sha256: None,
            timeout: Duration::from_secs(2),
            start_timeout: Duration::from_secs(5),
            max_frame_bytes: 1 << 20,
            max_in_flight: 64,
            max_queued: 65_536,
            restart: RestartPolicy::default(),
        }
    }

    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let is_sane = |time: Duration| !time.is_zero() && time <= Self::MAX_TIMEOUT;
        let problem = if !self.program.is_absolute() {
            format!("the policy engine {:?} must be named by its absolute path", self.program)
        } else if !is_sane(self.timeout) || !is_sane(self.start_timeout) {
            "the policy engine's time-outs must be more than 0 and at most 1h".to_owned()
        } else if self.max_frame_bytes < 1024 || self.max_in_flight == 0 || self.max_queued == 0 {
            "the policy engine needs room for 1,024 bytes a line, and for one check".to_owned()
        } else {
            return Ok(());
        };
        Err(SettingsError(problem))
    }
}

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

/// A SHA-256 hash. It parses from, and displays as, 64 hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest(pub(super) [u8; 32]);

impl FromStr for Digest {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let problem = "a SHA-256 hash is 64 hexadecimal digits, as `sha256sum` prints them";
        FromHex::from_hex(text).map(Self).map_err(|_| SettingsError(problem.to_owned()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
