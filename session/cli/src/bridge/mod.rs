//! The bridge as `tenure run --bridge` and `tenure serve --http` set it up.

mod section;
mod sidecar;

use std::env;
use std::ffi::{OsStr, OsString};

use tenure_http::{Answer, Bridge};

use crate::Failure;
use crate::flags::HostFlags;
use crate::host::Plan;
use crate::judge::{Finding, Judge};
pub(crate) use section::Section;
pub(crate) use sidecar::{listen, loopback_address, token};

/// Where the providers' own clients look for a key.
const USUAL_KEYS: [&str; 4] =
    ["OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];
/// A shorter value is a stand-in for a server that wants no key, and may be part of anything.
const MIN_KEY_BYTES: usize = 16;

pub(crate) fn of(plan: &Plan<'_>) -> Bridge {
    let (mut settings, (_, door)) = (plan.config.bridge.settings(), plan.config.limits());
    (settings.max_reply_bytes, settings.max_nesting) = (door.max_frame_bytes, door.max_nesting);
    let judge = Judge::of(plan);
    Bridge::new(settings).checker(move |job, method, resource| {
        let Finding { decision, reason, resources, .. } = judge.judge(job, method, resource)?;
        Ok(match decision {
            Some(it) => reason.into_iter().fold(Answer::new(it, resources), Answer::because),
            None => Answer::refused(reason.unwrap_or_default()),
        })
    })
}

/// Keeps from every guest and command the variables that hold a real key, the one called
/// `token_env`, and any that hold a copy of either.
pub(crate) fn withhold_keys(
    flags: &mut HostFlags,
    token_env: Option<&OsStr>,
) -> Result<(), Failure> {
    let configured = flags.config()?.llm.key_variables();
    let named = configured.chain(USUAL_KEYS).map(OsStr::new).chain(token_env);
    let mut names: Vec<OsString> = named.map(Into::into).collect();
    let keys = names.iter().filter_map(|name| Some(env::var(name).ok()?.trim().to_owned()));
    let keys: Vec<_> = keys.filter(|key| key.len() >= MIN_KEY_BYTES).collect();
    let holds_one = |value: &OsStr| keys.iter().any(|key| value.to_string_lossy().contains(key));
    names.extend(env::vars_os().filter(|(_, value)| holds_one(value)).map(|(name, _)| name));
    flags.withheld = names;
    Ok(())
}
