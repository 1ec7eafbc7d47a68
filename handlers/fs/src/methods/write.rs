use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Probe};

use crate::encoding::{Charset, MARK};
use crate::errors::At;
use crate::open::Found;
use crate::reply::READS;
use crate::target::Target;
use crate::{WRITE, replace};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The file, relative to the root. Missing folders above it are made.
    path: String,
    /// The file's whole new content, with its line ends as given. Give this or `base64`.
    text: Option<String>,
    /// The file's whole new content, as base64. Give this or `text`.
    base64: Option<String>,
    /// The encoding to store `text` in, such as `windows-1252`. Leave it out for UTF-8, and for a
    /// file with a byte-order mark, which keeps its encoding.
    encoding: Option<String>,
}

enum Content {
    Text(String, Option<Charset>),
    Bytes(Vec<u8>),
}

#[derive(Serialize, JsonSchema)]
struct Written {
    /// The file's new size.
    bytes: u64,
}

pub(super) fn handler() -> Handler {
    super::define("fs.write")
        .describe(
            "Create a file, or replace its whole content and keep its permissions. To change part \
             of a file, edit it instead",
        )
        .covered_by(WRITE)
        .destructive()
        .resolve(|probe: Probe, Params { path, text, base64, encoding }| async move {
            let content = match (text, base64, encoding.as_deref()) {
                (Some(text), None, label) => Content::Text(text, Charset::labelled(label)?),
                (None, Some(base64), None | Some("base64")) => {
                    let turn = READS.acquire(probe.caller()).await?;
                    Content::Bytes(probe.blocking(turn.held_during(|| decode(base64))).await??)
                }
                (None, Some(_), Some(_)) => {
                    return Err(Error::invalid_params("encoding", "it applies only to `text`"));
                }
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

/// The `old` file keeps its byte-order mark and its encoding, unless another is `asked` for.
fn encode(
    mut text: String,
    asked: Option<Charset>,
    old: Option<Found<'_>>,
    path: &str,
) -> Result<Vec<u8>, Error> {
    let marked = match old.as_ref().map(Found::open_file) {
        Some(Ok((file, _))) => Charset::marked(&file).at(path)?,
        Some(Err(error)) if error.code() != Some("permission_denied") => return Err(error),
        _ => None,
    };
    let charset = asked.or(marked).unwrap_or(Charset::UTF_8);
    let gets_mark =
        marked == Some(charset) || charset.is_utf16() && (old.is_none() || marked.is_some());
    if gets_mark && !text.starts_with(MARK) {
        text.insert(0, MARK);
    }
    charset.encode(path, text)
}

async fn write(cx: Context, target: Target, content: Content) -> Result<Written, Error> {
    let Target { root, path, names_a_folder, .. } = target;
    let lock = replace::lock_path(&cx, &root, &path).await?;
    // Apart from the effect, so that a refusal can say that nothing was changed.
    let look = move || {
        let old = Found::if_any(&root, &path)?;
        old.iter().try_for_each(|old| replace::ensure_replaceable(old, &path))?;
        if names_a_folder {
            let problem = "it ends in `/`, `.` or `..`, but must name a file";
            return Err(Error::invalid_params("path", problem));
        }
        let content = match content {
            Content::Text(text, asked) => encode(text, asked, old, &path)?,
            Content::Bytes(bytes) => bytes,
        };
        Ok((root, path, content))
    };
    let (root, path, content) = cx.blocking(look).await??;
    cx.blocking_effect(move || {
        let _lock = lock;
        replace::replace(&root, &path, &content, None)?;
        Ok(Written { bytes: content.len() as u64 })
    })
    .await?
}
