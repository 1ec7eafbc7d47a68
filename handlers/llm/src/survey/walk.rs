//! The strings of a request, each with the names that lead to it.

use std::borrow::Cow;

use tenure_support::json::{strings, unescape};

/// Stands in a path for any name that ends in `_url`, but for `image_url`.
pub(super) const OTHER_URL: &str = "*_url";

/// A name as a server that ignores case would read it.
pub(crate) fn fold(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return name.into();
    }
    name.to_uppercase().to_lowercase().into()
}

/// Gives `visit` each string value as it is spelled, with the folded names that lead to it and a
/// number for each object on the way. Lists do not show in the path.
pub(super) fn for_each_string(json: &str, mut visit: impl FnMut(&[&str], &[usize], &str)) {
    let (mut path, mut objects, mut done) = (Vec::new(), Vec::new(), 0);
    for string in strings(json) {
        for (at, byte) in json[done..string.range.start].bytes().enumerate() {
            if byte == b'{' {
                path.push("");
                objects.push(done + at);
            } else if byte == b'}' {
                path.pop();
                objects.pop();
            }
        }
        done = string.range.end;
        let spelled = &json[string.range];
        match path.last_mut() {
            Some(name) if string.is_name => *name = known(&fold(&unescape(spelled))),
            Some(_) => visit(&path, &objects, spelled),
            None => {}
        }
    }
}

/// The survey's own copy of a name that it looks for, so that a path needs no allocation.
fn known(name: &str) -> &'static str {
    const NAMES: &[&str] = &[
        "type",
        "role",
        "content",
        "id",
        "action",
        "add",
        "arguments",
        "comparison_response_id",
        "data",
        "definition",
        "encrypted_content",
        "environment",
        "execution",
        "file_data",
        "file_id",
        "image_url",
        "input",
        "input_audio",
        "media_type",
        "messages",
        "previous_response_id",
        "prompt_cache_options",
        "replace",
        "source",
        "system",
        "text",
        "tool",
        "tools",
        "url",
    ];
    let other = || if name.ends_with("_url") { OTHER_URL } else { "" };
    NAMES.iter().copied().find(|known| *known == name).unwrap_or_else(other)
}
