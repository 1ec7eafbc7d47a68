use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Probe};

use crate::open::Found;
use crate::target::Target;
use crate::{WRITE, replace};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The file, relative to the root. Missing folders above it are made.
    path: String,
    /// The file's whole new content, written as it is. Give this or `base64`.
    text: Option<String>,
    /// The file's whole new content, as base64. Give this or `text`.
    base64: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Written {
    /// The file's new size.
    bytes: u64,
}

pub(super) fn handler() -> Handler {
    super::define("fs.write")
        .describe("Create a file or replace its whole content, atomically")
        .covered_by(WRITE)
        .destructive()
        .resolve(|probe: Probe, Params { path, text, base64 }| async move {
            let content = match (text, base64) {
                (Some(text), None) => text.into_bytes(),
                (None, Some(base64)) => probe.blocking(move || decode(base64)).await??,
                _ => return Err(Error::invalid_params("text", "give one of `text` and `base64`")),
            };
            Ok(Target::find(&probe, path).await?.claim(content))
        })
        .build(|cx: Context, (target, content)| write(cx, target, content))
}

fn decode(base64: String) -> Result<Vec<u8>, Error> {
    let mut base64 = base64.into_bytes();
    // Many encoders wrap their lines.
    base64.retain(|byte| !byte.is_ascii_whitespace());
    let refuse = |error| Error::invalid_params("base64", format!("not standard base64: {error}"));
    STANDARD_PAD_INDIFFERENT.decode(base64).map_err(refuse)
}

async fn write(cx: Context, target: Target, content: Vec<u8>) -> Result<Written, Error> {
    let Target { root, path, names_a_folder, .. } = target;
    let lock = replace::lock_path(&root, &path).await;
    // Apart from the effect, so that a refusal can say that nothing was changed.
    let look = move || {
        if let Some(found) = Found::if_any(&root, &path)? {
            replace::ensure_replaceable(&found, &path)?;
        }
        if names_a_folder {
            let problem = "it ends in `/`, `.` or `..`, but must name a file";
            return Err(Error::invalid_params("path", problem));
        }
        Ok((root, path))
    };
    let (root, path) = cx.blocking(look).await??;
    cx.blocking_effect(move || {
        let _lock = lock;
        replace::replace(&root, &path, &content, None)?;
        Ok(Written { bytes: content.len() as u64 })
    })
    .await?
}
