//! Errors as a model reads them: what went wrong, and what to do next.

use serde_json::{Value, json};
use tenure_kernel::{Error, ErrorKind, Reason};
use tenure_support::numbers::{digits_in, may_be_rounded};

use super::content::{self, as_text, text_block};
use super::fit::Cuts;
use super::result::{ERROR_KEY, own_meta};
use super::{Tool, ToolResult};

/// The code of an error that a tool wrote for a model itself. It may have `content` and `_meta`.
const TOOL_ERROR: &str = "tool_error";

impl Tool {
    /// The result for a [request](Self::request) that failed.
    pub fn failure(&self, error: Error) -> ToolResult {
        self.failure_within(error, self.0.room)
    }

    pub(super) fn failure_within(&self, error: Error, room: usize) -> ToolResult {
        let mut cuts = Cuts::default();
        let is_a_tools_own = error.code() == Some(TOOL_ERROR);
        let digits = digits_of(&error);
        let own = error.detail("content").filter(|it| is_a_tools_own && it.is_array());
        let blocks = own.map(|it| content::into_blocks(it.clone(), &digits["content"]));
        let mut content =
            content::fit(blocks.unwrap_or_default(), &digits["content"], room, &mut cuts);
        if content.iter().all(|block| as_text(block).trim().is_empty()) {
            content.clear();
            let mut message = error.message().to_owned();
            cuts.fit_text(&mut message, room, "message");
            content.push(text_block(if is_a_tools_own {
                message
            } else {
                explain(&error, &message)
            }));
        }
        let meta = error.detail("_meta").filter(|_| is_a_tools_own).cloned().and_then(own_meta);
        let mut result = ToolResult { content, structured: None, meta, error: None, digits };
        result.note(cuts.summary().map(|it| format!("This error was cut to fit. Left out: {it}.")));
        result.note_unfinished(error.unfinished());
        ToolResult { error: Some(error), ..result }
    }
}

/// The digits of the numbers in `error`, at their places in its result.
fn digits_of(error: &Error) -> Value {
    if !may_be_rounded(&json!(error)) {
        return Value::Null;
    }
    let data = digits_in(&serde_json::to_string(error).unwrap_or_default())["data"].take();
    let (content, mut meta) = (data["content"].clone(), data["_meta"].as_object().cloned());
    meta.get_or_insert_default().insert(ERROR_KEY.to_owned(), data);
    json!({"content": content, "_meta": meta})
}

fn explain(error: &Error, message: &str) -> String {
    let advice = match (error.kind(), error.reason()) {
        (ErrorKind::Denied, _) => {
            "Do not retry this or work around it. If it is needed, ask the user to allow it."
        }
        (ErrorKind::InvalidParams, _) => "Make the arguments fit the input schema, and call again.",
        (ErrorKind::UnknownMethod, _) => "Call only the tools that are listed.",
        (ErrorKind::Busy, _) => "Wait for other calls to finish, then call again.",
        (ErrorKind::TooLarge, _) => "Ask for less at a time.",
        (ErrorKind::OverBudget, _) | (_, Some(Reason::Budget)) => {
            "The budget does not cover this. Stop, and tell the user."
        }
        (_, Some(Reason::Deadline)) => "It ran out of time. Split the work into shorter calls.",
        (_, Some(Reason::GrantChanged | Reason::Removed)) => "List the tools again.",
        (_, Some(Reason::Cancelled)) => "It was stopped on purpose. Call again only if asked to.",
        (ErrorKind::Revoked | ErrorKind::Closed, _) => "The host stopped it. Tell the user.",
        (ErrorKind::Internal, _) => "Other arguments are unlikely to help. Tell the user.",
        _ => "Mend the cause before calling again.",
    };
    let caution = match error.effect_started() {
        Some(true) => " The call had begun to take effect, so check what it did before any retry.",
        _ if error.reason().is_some() => " The call had not begun to take effect.",
        _ => "",
    };
    format!("{:.100}: {message}\n{advice}{caution}", error.code().unwrap_or(error.kind().as_str()))
}
