//! The config file's `[bridge]` section.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};

use serde::Deserialize;
use tenure_http::{Health, Settings, Supervision};

use crate::config::{PositiveDuration, Within};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    max_body_bytes: Option<Within<1024, { 1 << 30 }>>,
    max_held_bytes: Option<NonZeroUsize>,
    header_timeout: Option<Wait>,
    body_timeout: Option<Wait>,
    max_connections: Option<NonZeroUsize>,
    max_model_calls: Option<NonZeroUsize>,
    supervision: Option<Supervised>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SupervisionSection {
    start_timeout: Option<PositiveDuration>,
    probe_interval: Option<PositiveDuration>,
    missed_probes: Option<NonZeroU32>,
    health: Option<HealthKind>,
    max_memory_bytes: Option<NonZeroU64>,
    max_restarts: Option<usize>,
    restart_window: Option<PositiveDuration>,
}

impl Section {
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        let limits = &mut settings.listener;
        set(&mut limits.max_body_bytes, self.max_body_bytes.map(|it| it.0));
        set(&mut limits.max_held_bytes, self.max_held_bytes);
        set(&mut limits.header_timeout, self.header_timeout.map(|it| it.0));
        set(&mut limits.body_timeout, self.body_timeout.map(|it| it.0));
        set(&mut limits.max_connections, self.max_connections);
        set(&mut settings.max_model_calls, self.max_model_calls);
        settings
    }

    /// The settings of `[bridge.supervision]`, if the file has it.
    pub(crate) fn supervision(&self) -> Option<Supervision> {
        self.supervision.as_ref().map(|it| it.0.clone())
    }
}

#[derive(Deserialize)]
#[serde(try_from = "SupervisionSection")]
struct Supervised(Supervision);

impl TryFrom<SupervisionSection> for Supervised {
    type Error = &'static str;

    fn try_from(keys: SupervisionSection) -> Result<Self, Self::Error> {
        let mut it = Supervision::default();
        set(&mut it.start_timeout, keys.start_timeout.map(|time| time.0));
        set(&mut it.probe_interval, keys.probe_interval.map(|time| time.0));
        set(&mut it.missed_probes, keys.missed_probes);
        set(&mut it.health, keys.health.map(|kind| kind.0));
        set(&mut it.max_restarts, keys.max_restarts);
        set(&mut it.restart_window, keys.restart_window.map(|time| time.0));
        it.max_memory_bytes = keys.max_memory_bytes.map(u64::from);
        if keys.start_timeout.is_some() && it.health == Health::Process {
            return Err("`start_timeout` needs a sign of life to wait for; set `health` to \
                        \"requests\" or to a URL");
        }
        Ok(Self(it))
    }
}

fn set<T>(setting: &mut T, value: Option<impl Into<T>>) {
    if let Some(value) = value {
        *setting = value.into();
    }
}

/// How long a client may take.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "PositiveDuration")]
struct Wait(std::time::Duration);

impl TryFrom<PositiveDuration> for Wait {
    type Error = &'static str;

    fn try_from(PositiveDuration(time): PositiveDuration) -> Result<Self, Self::Error> {
        (time.as_secs_f64() <= 3600.0).then_some(Self(time)).ok_or("it must be at most 1h")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct HealthKind(Health);

impl TryFrom<String> for HealthKind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let wrong = |error| format!(r#"write "process" or "requests", or {error}"#);
        Ok(Self(match text.as_str() {
            "process" => Health::Process,
            "requests" => Health::Requests,
            url => Health::url(url).map_err(wrong)?,
        }))
    }
}
