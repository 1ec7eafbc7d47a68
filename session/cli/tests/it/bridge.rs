//! `tenure run --bridge` and `tenure serve --http`.

mod example;
mod guests;
mod sdks;
mod sidecar;

use crate::upstream::Upstream;

/// The config file's section for a default model, whose key is in `MODEL_KEY`.
fn model_section(api: &str, upstream: &Upstream) -> String {
    format!(
        "[llm.models.default]\napi = '{api}'\nurl = '{}'\nmodel = 'real-model'\n\
         key_env = 'MODEL_KEY'\n",
        upstream.url()
    )
}
