use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Probe};

use crate::READ;
use crate::errors::{self, At};
use crate::open;
use crate::reply::{self, Attempt, FRAME_BYTES};
use crate::target::Target;

/// The most bytes of one UTF-8 character that can lie before a given byte of it.
const MAX_LEAD: u64 = 3;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The file, relative to the root.
    path: String,
    /// Where to start, in bytes (not lines) from the start of the file. The default is 0.
    offset: Option<u64>,
    /// How many bytes (not lines) to read. The default is all the rest.
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// `utf-8` (the default) gives `text`; `base64` gives `base64`, and works for any file.
    encoding: Option<Encoding>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[schemars(inline)]
enum Encoding {
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "base64")]
    Base64,
}

#[derive(Default, Serialize, JsonSchema)]
struct Content {
    /// The text as it is stored. A character that a part's end would split goes to the next part.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    /// The bytes, with `encoding: "base64"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    /// Present if `limit` stopped the read before the end of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated: Option<bool>,
    /// If truncated, the `offset` of the next part.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u64>,
}

pub(super) fn handler() -> Handler {
    super::define("fs.read")
        .describe("Read a file, or a range of its bytes, as UTF-8 text or as base64")
        .covered_by(READ)
        .read_only()
        .resolve(|probe: Probe, params: Params| async move {
            Ok(Target::find(&probe, params.path.clone()).await?.claim(params))
        })
        .build(|cx: Context, (target, params): (Target, Params)| async move {
            reply::within_room(&cx, move |cx, room| read(cx, &target, &params, room)).await
        })
}

fn read(
    cx: &Context,
    target: &Target,
    params: &Params,
    room: usize,
) -> Result<Attempt<Content>, Error> {
    let path = &target.path;
    let (file, stat) = target.look()?.open_file()?;
    let size = open::size(&stat);
    let start = params.offset.unwrap_or(0).min(size);
    let end = params.limit.map_or(size, |limit| start.saturating_add(limit).min(size));

    let max = reply::max_bytes(cx);
    let needs = |encoded: u64| match usize::try_from(encoded.saturating_add(FRAME_BYTES as u64)) {
        Ok(needed) if needed <= max => Ok(needed),
        _ => {
            let problem = format!(
                "is {size} bytes, and what was asked for does not fit in a reply of {max}; \
                 read it in smaller parts with `offset` and `limit`"
            );
            Err(errors::too_large(path, problem, max).with("size", size))
        }
    };
    let is_base64 = params.encoding == Some(Encoding::Base64);
    let needed = needs(if is_base64 { (end - start).div_ceil(3) * 4 } else { end - start })?;
    if needed > room {
        return Ok(Attempt::Needs(needed));
    }

    let mut content = Content::default();
    if end < size {
        (content.truncated, content.next_offset) = (Some(true), Some(end));
    }
    if is_base64 {
        content.base64 = Some(STANDARD.encode(bytes(&file, start..end).at(path)?));
        return Ok(Attempt::Built(content));
    }
    let text = text(&file, path, start..end, size)?;
    let needed = needs(tenure_support::text::json_len(&text) as u64)?;
    content.text = Some(text);
    Ok(if needed > room { Attempt::Needs(needed) } else { Attempt::Built(content) })
}

pub(super) fn bytes(mut file: &File, range: Range<u64>) -> std::io::Result<Vec<u8>> {
    let length = range.end - range.start;
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The characters whose last byte lies in `range`, so that adjoining ranges lose and repeat none.
fn text(file: &File, path: &str, range: Range<u64>, size: u64) -> Result<String, Error> {
    let lead = range.start.min(MAX_LEAD);
    let mut bytes = bytes(file, range.start - lead..range.end).at(path)?;
    let continues = |at: usize| bytes.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let first = (0..=lead as usize).rfind(|at| !continues(*at)).unwrap_or(0);
    bytes.drain(..first.min(bytes.len()));

    let refuse = |bytes: &[u8], valid| {
        errors::not_utf8(path, bytes, range.start - lead + first as u64, valid)
    };
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text),
        Err(cut) if cut.utf8_error().error_len().is_none() && range.end < size => {
            let whole = &cut.as_bytes()[..cut.utf8_error().valid_up_to()];
            Ok(String::from_utf8_lossy(whole).into_owned())
        }
        Err(invalid) => Err(refuse(invalid.as_bytes(), invalid.utf8_error().valid_up_to())),
    }
}
