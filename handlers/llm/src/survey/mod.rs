//! How large a request's input is, and whether it makes the provider run or fetch anything.
//!
//! Every member is looked at, however its name is spelled and however often it is repeated, since
//! servers differ in which one they would take.

mod items;
mod tools;
mod walk;

use std::collections::BTreeMap;

use tenure_kernel::Error;
use tenure_support::json::unescape;

use crate::operation::Operation;
use items::Items;
use tools::Tools;
pub(crate) use walk::fold;

/// Fields that turn on something that runs, or is kept, at the provider.
const REMOTE_FIELDS: [&str; 11] = [
    "container",
    "conversation",
    "data_sources",
    "enable_search",
    "mcp_servers",
    "multi_agent",
    "plugins",
    "prompt",
    "search_parameters",
    "thread",
    "web_search_options",
];

/// What an image is taken to count, and the least for a sound or a file.
const ATTACHMENT_TOKENS: u64 = 1600;
const FILE_BYTES_PER_TOKEN: u64 = 100;

/// Prose takes about four bytes a token, and code a little over three.
const BYTES_PER_TOKEN: u64 = 3;

pub(crate) fn tokens_in(bytes: usize) -> u64 {
    (bytes as u64).div_ceil(BYTES_PER_TOKEN)
}

/// A count of input tokens, before the provider has made its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Input {
    pub(crate) likely: u64,
    /// If every byte of text or of a file were a token.
    pub(crate) at_worst: u64,
}

pub(crate) struct Survey {
    pub(crate) input: Input,
    /// The first thing found that the provider would run or fetch.
    pub(crate) remote: Option<&'static str>,
    /// The ids of the responses and items that the provider would take from its store.
    pub(crate) stored: Vec<String>,
}

/// In rising order of tokens for each byte.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Media {
    Image,
    File,
    Text,
}

impl Media {
    fn of(media_type: &str) -> Self {
        match media_type.split_once('/') {
            Some(("image", _)) => Self::Image,
            Some(("text", _)) => Self::Text,
            _ => Self::File,
        }
    }
}

impl Survey {
    /// `keeps_reasoning` is whether the provider looks up reasoning by its id, whatever its text.
    pub(crate) fn of(json: &str, operation: Operation, keeps_reasoning: bool) -> Self {
        let (mut remote, mut attachments) = (None, Vec::new());
        let (mut tools, mut items) = (Tools::new(operation), Items::new(keeps_reasoning));
        // Anthropic gives the media type beside the data, before it or after.
        let (mut sources, mut media_types) = (Vec::new(), BTreeMap::new());
        walk::for_each_string(json, |path, objects, spelled| {
            let Some(&object) = objects.last() else { return };
            tools.visit(path, object, spelled);
            if operation == Operation::Responses {
                items.visit(path, objects, spelled);
            }
            let inner = match path {
                // A tool's definition and a call's arguments are text, whatever their members' names.
                ["input", "tools" | "action" | "arguments", ..] => return,
                ["messages" | "system" | "input", inner @ ..] if !inner.contains(&"input") => inner,
                _ => return,
            };
            let media = match inner {
                [.., "file_id"] => {
                    remote.get_or_insert("a file that the provider keeps");
                    return attachments.push((Media::File, spelled.len()));
                }
                [.., "source", "data"] => return sources.push((object, spelled.len())),
                [.., "source", "media_type"] => {
                    let media = Media::of(&unescape(spelled));
                    let costliest = media_types.entry(object).or_insert(media);
                    return *costliest = media.max(*costliest);
                }
                [.., "image_url"] | [.., "image_url", "url"] => Media::Image,
                [.., "file_data"] | [.., "input_audio", "data"] | [.., "source", "url"] => {
                    Media::File
                }
                [.., walk::OTHER_URL, "url"] | [.., walk::OTHER_URL] => Media::File,
                _ => return,
            };
            if !is_inline(&unescape(spelled)) {
                remote.get_or_insert("an image or a file by its URL");
            }
            attachments.push((media, spelled.len()));
        });
        let media_of = |object| media_types.get(&object).copied().unwrap_or(Media::Text);
        attachments.extend(sources.into_iter().map(|(object, size)| (media_of(object), size)));
        let input = Input::of(json.len(), &attachments);
        Self { input, remote: tools.remote().or(remote), stored: items.stored() }
    }
}

impl Input {
    fn of(mut text_bytes: usize, attachments: &[(Media, usize)]) -> Self {
        let mut input = Self::default();
        for &(media, size) in attachments.iter().filter(|(media, _)| *media != Media::Text) {
            text_bytes -= size;
            let file_bytes = if media == Media::File { size as u64 } else { 0 };
            input.likely += ATTACHMENT_TOKENS.max(file_bytes / FILE_BYTES_PER_TOKEN);
            input.at_worst += (ATTACHMENT_TOKENS * BYTES_PER_TOKEN).max(file_bytes);
        }
        input.likely += tokens_in(text_bytes);
        input.at_worst += text_bytes as u64;
        input
    }
}

/// The name under which a request's field turns on something at the provider, if it does.
pub(crate) fn remote_field(operation: Operation, name: &str, value: &str) -> Option<&'static str> {
    let is_empty_list = value.strip_prefix('[').is_some_and(|rest| rest.trim_start() == "]");
    let is_off = is_empty_list || matches!(value, "null" | "false");
    let name = fold(name);
    // Elsewhere, this is text and not the name of a stored prompt.
    let is_off = is_off || name == "prompt" && operation != Operation::Responses;
    REMOTE_FIELDS.into_iter().find(|field| !is_off && *field == name)
}

pub(crate) fn refusal(what: &str) -> Error {
    Error::denied(format!(
        "the request has {what}, which would let it reach beyond the sandbox through the provider; \
         leave it out, send the data itself, or set the model's `provider_tools = true`"
    ))
}

/// Whether it is the data itself: a `data:` URL, or bare base64.
fn is_inline(text: &str) -> bool {
    text.starts_with("data:")
        || text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(&byte))
}
