//! Messages as bytes, on either transport.
//!
//! A call's arguments and its result stay text. rmcp's types would round large numbers, and drop
//! the members that the protocol does not define.
//!
//! rmcp's own readers also skip a message that they cannot parse, so the call that it answers would
//! wait for its timeout. Ordinary servers write such, with `NaN` in them.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientJsonRpcMessage, ClientRequest, CustomResult,
    ErrorCode, GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage, ServerResult,
};
use serde::{Deserialize, Serialize, de};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tenure_kernel::Error;
use tenure_support::json;
use tenure_support::lines::{Envelope, Line};
use tenure_support::numbers::may_be_rounded;

/// The code of the error that stands in for an answer which is too long.
pub(super) const TOO_LONG: ErrorCode = ErrorCode(i32::MIN);
/// The code of the error that stands in for an answer which cannot be parsed.
pub(super) const UNREADABLE: ErrorCode = ErrorCode(i32::MIN + 1);

/// The member under which an error's `data` passes rmcp as text.
const DATA_TEXT: &str = "tenure/text";

/// A call's arguments. The text is sent; over HTTP, rmcp makes headers from the tree.
pub(crate) struct Arguments {
    text: ArgumentsText,
    tree: Map<String, Value>,
}

/// Travels with a call's request, as far as [`encode`].
#[derive(Clone)]
struct ArgumentsText(Arc<RawValue>);

impl Arguments {
    /// `tree` is what `text` was parsed into, and what was held to the schema.
    pub(crate) fn new(mut text: Box<RawValue>, tree: Value) -> Result<Self, Error> {
        // Of two members with one name only the last was checked, and a server might read the first.
        if json::strings(text.get()).filter(|it| it.is_name).count() != count_members(&tree) {
            text = serde_json::value::to_raw_value(&tree)
                .map_err(|it| Error::invalid_params("", it))?;
        }
        match tree {
            Value::Object(tree) => Ok(Self { text: ArgumentsText(text.into()), tree }),
            _ => Err(Error::invalid_params("", "they must be an object, with named fields")),
        }
    }

    pub(super) fn into_request(self, tool: &str) -> ClientRequest {
        let params = CallToolRequestParams::new(tool.to_owned()).with_arguments(self.tree);
        let mut request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        request.extensions_mut().insert(self.text);
        request
    }
}

fn count_members(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_members).sum(),
        Value::Object(members) => members.values().map(|it| 1 + count_members(it)).sum(),
        _ => 0,
    }
}

#[derive(Serialize)]
struct Call<'a> {
    #[serde(flatten)]
    head: Map<String, Value>,
    params: CallParams<'a>,
}

#[derive(Serialize)]
struct CallParams<'a> {
    #[serde(flatten)]
    head: Value,
    arguments: &'a RawValue,
}

/// `message` as one line, without its end.
pub(super) fn encode(mut message: ClientJsonRpcMessage) -> serde_json::Result<String> {
    let mut text = None;
    if let JsonRpcMessage::Request(message) = &mut message
        && let ClientRequest::CallToolRequest(call) = &mut message.request
    {
        call.params.arguments = None;
        text = call.extensions.remove::<ArgumentsText>();
    }
    let Some(ArgumentsText(arguments)) = text else { return serde_json::to_string(&message) };
    let mut head = Map::deserialize(serde_json::to_value(message)?)?;
    let params = head.shift_remove("params").unwrap_or_default();
    let call = Call { head, params: CallParams { head: params, arguments: &arguments } };
    Ok(on_one_line(&serde_json::to_string(&call)?))
}

/// In valid JSON, a line break can only be white space.
fn on_one_line(json: &str) -> String {
    json.replace(['\n', '\r'], "")
}

/// The message on `line`, or an error in place of an answer that is of no use.
pub(crate) fn decode(line: Line<'_>) -> Option<ServerJsonRpcMessage> {
    let failure = |envelope: &Envelope, code, cause| {
        let id = envelope.id().filter(|_| envelope.is_response())?;
        Some(stand_in(serde_json::from_str(id).ok()?, code, cause))
    };
    match line {
        Line::Whole(text) => parse(text)
            .map(Some)
            .unwrap_or_else(|error| failure(&Envelope::of(text), UNREADABLE, error.to_string())),
        Line::Skipped(envelope) => failure(envelope, TOO_LONG, String::new()),
        Line::TooLong | Line::Unterminated(_) => None,
    }
}

pub(super) fn stand_in(id: RequestId, code: ErrorCode, cause: String) -> ServerJsonRpcMessage {
    JsonRpcMessage::error(ErrorData::new(code, cause, None), Some(id))
}

/// A tool's result becomes a string of its text, which rmcp passes on unread. So does a result that
/// is no object, and thus every string means the same to [`result_text`].
fn parse(bytes: &[u8]) -> serde_json::Result<ServerJsonRpcMessage> {
    let text = json::without_lone_surrogates(str::from_utf8(bytes).map_err(de::Error::custom)?);
    let mut message: Value = text.parse()?;
    let is_for_rmcp = |result: &Map<_, _>| {
        !result.contains_key("content") && !result.contains_key("structuredContent")
    };
    if let Some(result) = message.get_mut("result")
        && !result.as_object().is_some_and(is_for_rmcp)
    {
        *result = json::member(&text, "result").map(on_one_line).into();
    }
    // rmcp reads the data of some errors, but none that has such a number.
    if let Some(data) = message.pointer_mut("/error/data").filter(|it| may_be_rounded(it)) {
        let error = json::member(&text, "error");
        *data = json!({DATA_TEXT: error.and_then(|it| json::member(it, "data"))});
    }
    serde_json::from_value(message)
}

/// The JSON text of the `data` of an error that was [decoded](decode).
pub(super) fn data_text(data: &Value) -> String {
    data[DATA_TEXT].as_str().map_or_else(|| data.to_string(), Into::into)
}

/// The JSON text of a result that was [decoded](decode).
pub(super) fn result_text(result: ServerResult) -> serde_json::Result<String> {
    match result {
        ServerResult::CustomResult(CustomResult(Value::String(text))) => Ok(text),
        result => serde_json::to_string(&result),
    }
}
