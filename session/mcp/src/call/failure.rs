//! Errors as a model reads them: what went wrong, and what to do next.

use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::Deserialize;
use serde_json::json;
use tenure::{DoorLimits, Error, ErrorKind, Reason};

use crate::wire::details;

/// The member of a result's `_meta` that has the error's `data`. It cannot be structured content,
/// which some clients hold to the output schema even in an error.
const ERROR_KEY: &str = "tenure/error";

pub(super) fn unknown_tool(name: &str) -> Error {
    let message = format!("there is no tool `{name:.100}`; list the tools again");
    Error::new(ErrorKind::UnknownMethod, message)
}

pub(super) fn tool_error(error: &Error, limits: &DoorLimits) -> CallToolResult {
    let fits = json!(error).to_string().len() < limits.max_frame_bytes / 2;
    let error = if fits { error.clone() } else { error.abridged() };
    let mut data = details(&error);
    let is_a_tools_own = error.code() == Some("tool_error");
    let own = error.detail("content").filter(|_| is_a_tools_own);
    let content = match own.and_then(|blocks| Vec::<ContentBlock>::deserialize(blocks).ok()) {
        Some(blocks) if !blocks.is_empty() => {
            data.as_object_mut().map(|data| data.remove("content"));
            blocks
        }
        _ if is_a_tools_own => vec![ContentBlock::text(error.message())],
        _ => vec![ContentBlock::text(explain(&error))],
    };
    let mut result = CallToolResult::error(content);
    note_unfinished(&mut result, error.unfinished());
    result.with_meta(Some(JsonObject::from_iter([(ERROR_KEY.to_owned(), data)]).into()))
}

pub(super) fn note_unfinished(result: &mut CallToolResult, unfinished: &[String]) {
    if !unfinished.is_empty() {
        let note = format!("Not all that the call started has ended: {}", unfinished.join("; "));
        result.content.push(ContentBlock::text(note));
    }
}

fn explain(error: &Error) -> String {
    let advice = match (error.kind(), error.reason()) {
        (ErrorKind::Denied, _) => {
            "Do not retry this or work around it. If it is needed, ask the user to allow it."
        }
        (ErrorKind::InvalidParams, _) => "Make the arguments fit the input schema, and call again.",
        (ErrorKind::Busy, _) => "Wait for other calls to finish, then call again.",
        (ErrorKind::TooLarge, _) => "Ask for less at a time.",
        (ErrorKind::OverBudget, _) | (_, Some(Reason::Budget)) => {
            "The budget does not cover this. Stop, and tell the user."
        }
        (_, Some(Reason::Deadline)) => "It ran out of time. Split the work into shorter calls.",
        (_, Some(Reason::GrantChanged | Reason::Removed)) => "List the tools again.",
        (ErrorKind::Revoked | ErrorKind::Closed, _) => "The host stopped it. Tell the user.",
        (ErrorKind::Internal, _) => "Other arguments are unlikely to help. Tell the user.",
        _ => "Mend the cause before calling again.",
    };
    let caution = match error.effect_started() {
        Some(true) => " The call had begun to take effect, so check what it did before any retry.",
        _ => "",
    };
    format!(
        "{}: {}\n{advice}{caution}",
        error.code().unwrap_or(error.kind().as_str()),
        error.message()
    )
}
