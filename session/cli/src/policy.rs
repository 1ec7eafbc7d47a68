//! The config file's `[policy]` section.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use tenure::SessionBuilder;
use tenure::policy::{Digest, Engine, Settings, SettingsError};

#[derive(Deserialize)]
#[serde(try_from = "Keys")]
pub(crate) struct PolicySection {
    pub(crate) engine: Engine,
}

impl PolicySection {
    pub(crate) fn apply(&self, builder: SessionBuilder) -> SessionBuilder {
        builder.policy(self.engine.clone())
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(deserialize_with = "command")]
    command: Settings,
    #[serde(default, deserialize_with = "digest")]
    sha256: Option<Digest>,
    #[serde(default, deserialize_with = "timeout")]
    timeout: Option<Duration>,
    #[serde(default, deserialize_with = "timeout")]
    start_timeout: Option<Duration>,
    max_in_flight: Option<NonZeroUsize>,
    max_queued: Option<NonZeroUsize>,
}

impl TryFrom<Keys> for PolicySection {
    type Error = SettingsError;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let mut settings = keys.command;
        settings.sha256 = keys.sha256;
        settings.timeout = keys.timeout.unwrap_or(settings.timeout);
        settings.start_timeout = keys.start_timeout.unwrap_or(settings.start_timeout);
        settings.max_in_flight = keys.max_in_flight.map_or(settings.max_in_flight, Into::into);
        settings.max_queued = keys.max_queued.map_or(settings.max_queued, Into::into);
        Ok(Self { engine: Engine::new(settings)? })
    }
}

fn command<'de, D: Deserializer<'de>>(value: D) -> Result<Settings, D::Error> {
    match Vec::<String>::deserialize(value)?.split_first() {
        Some((program, args)) if Path::new(program).is_absolute() => {
            let mut settings = Settings::new(program);
            settings.args = args.iter().map(Into::into).collect();
            Ok(settings)
        }
        _ => Err(de::Error::custom("the command must start with the engine's absolute path")),
    }
}

fn digest<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Digest>, D::Error> {
    String::deserialize(value)?.parse().map(Some).map_err(de::Error::custom)
}

fn timeout<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    match humantime::parse_duration(&String::deserialize(value)?) {
        Ok(time) if !time.is_zero() && time <= Settings::MAX_TIMEOUT => Ok(Some(time)),
        _ => Err(de::Error::custom("the value must be a time such as \"2s\", of at most 1h")),
    }
}
