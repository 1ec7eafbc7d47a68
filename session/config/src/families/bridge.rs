//! `[bridge]` and `[bridge.supervision]`, and the providers of a bridge that has no `[llm]`.

use tenure_http::{Bridge, Health, Supervision};
use tenure_support::setting;

use crate::Config;
use crate::section::{Result, Section};

impl Config {
    /// A bridge as `[bridge]` describes it.
    pub fn new_bridge(&self) -> Bridge {
        (self.adjust_bridge)(Bridge::new(self.bridge.clone()))
    }

    /// If no model is configured, offers the providers that the official SDKs would find by this
    /// process's variables, as the aliases `openai` and `anthropic`. Guests still need a rule.
    #[cfg(feature = "llm")]
    pub fn use_providers_from_env(&mut self) {
        use tenure_llm::{Api, Model};

        if self.llm.aliases().next().is_some() {
            return;
        }
        for api in [Api::OpenAi, Api::Anthropic] {
            match Model::from_env(api) {
                Ok(Some(model)) => self.llm = self.llm.clone().model(api.name(), model),
                Ok(None) => {}
                // The guest may have no use for this provider, so the host starts all the same.
                Err(error) => {
                    let variable = format!("{}_BASE_URL", api.name().to_uppercase());
                    (self.log)(&format!("the provider in {variable} is left out: {error}"));
                }
            }
        }
    }
}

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
