use std::io::Read;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Probe, Resolved};

use crate::fault::At;
use crate::open::Found;
use crate::{READ, Root};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The file, relative to the root.
    path: String,
}

#[derive(Serialize, JsonSchema)]
struct Content {
    text: String,
}

pub(super) fn handler() -> Handler {
    Handler::define("fs.read")
        .covered_by(READ)
        .resolve(|probe: Probe, params: Params| async move {
            let root = probe.data::<Root>().cloned().ok_or_else(|| Error::denied("no root"))?;
            let found = move || Ok::<_, Error>((root.resource(READ, &params.path)?, root));
            let (resource, root) = probe.blocking(found).await??;
            Ok(Resolved::new((root, resource.as_str().to_owned())).using(resource))
        })
        .build(|cx: Context, (root, path): (Root, String)| async move {
            cx.blocking(move || {
                let mut text = String::new();
                Found::at(&root, &path)?.open_file()?.0.read_to_string(&mut text).at(&path)?;
                Ok(Content { text })
            })
            .await?
        })
}
