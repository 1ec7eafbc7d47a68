//! `[bridge]` and `[bridge.supervision]`.

use tenure_http::{Health, Supervision};
use tenure_support::setting;

use crate::Config;
use crate::section::{Result, Section};

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> Result<()> {
    let is_supervised = section.has("supervision");
    let supervised = section.section("supervision")?;
    config.supervision = is_supervised.then(|| supervision(supervised)).transpose()?;
    let bridge = &mut config.bridge;
    section.set("max_model_calls", &mut bridge.max_model_calls, setting::nonzero)?;
    bridge.listener = section.rest()?;
    bridge.max_reply_bytes = config.door_limits.max_frame_bytes;
    bridge.max_nesting = config.door_limits.max_nesting;
    Ok(())
}

fn supervision(section: Section<'_>) -> Result<Supervision> {
    let problem = "`start_timeout` needs a sign of life to wait for; set `health` to \"requests\" \
                   or to a URL";
    let needless_timeout = section.has("start_timeout").then(|| section.mistake(problem));
    let supervision: Supervision = section.rest()?;
    needless_timeout.filter(|_| supervision.health == Health::Process).map_or(Ok(supervision), Err)
}
