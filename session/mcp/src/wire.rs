//! Messages as bytes, and the kernel's errors as the protocol's.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequest, CallToolRequestMethod, ClientJsonRpcMessage, ConstString, ErrorCode,
    ErrorData, JsonRpcMessage, JsonRpcRequest, RequestId, ServerJsonRpcMessage,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tenure::{DoorLimits, Error, ErrorKind};
use tenure_support::json::member;
use tenure_support::lines::Envelope;
use tenure_support::numbers::may_be_rounded;

use crate::verbatim;

/// Why some bytes are no message.
pub(crate) struct Malformed {
    pub(crate) id: Option<RequestId>,
    pub(crate) error: Error,
    /// It was meant as a notification or a response, which JSON-RPC never answers.
    pub(crate) wants_no_reply: bool,
}

impl Malformed {
    fn new(id: Option<RequestId>, kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { id, error: Error::new(kind, message), wants_no_reply: false }
    }

    pub(crate) fn too_large(id: Option<RequestId>, limits: &DoorLimits) -> Self {
        let limit = limits.max_frame_bytes;
        let message =
            format!("the message is over the limit of {limit} bytes; send less at a time");
        Self::new(id, ErrorKind::TooLarge, message)
    }

    pub(crate) fn reply(self) -> ServerJsonRpcMessage {
        JsonRpcMessage::error(protocol_error(&self.error), self.id)
    }
}

/// The text of a call's arguments. It travels with a call whose tree may have rounded a number.
#[derive(Clone)]
pub(crate) struct ExactArguments(pub(crate) Arc<str>);

impl ExactArguments {
    fn in_call(call: &str) -> Option<Self> {
        Some(Self(member(member(call, "params")?, "arguments")?.into()))
    }
}

pub(crate) fn decode(bytes: &[u8], limits: &DoorLimits) -> Result<ClientJsonRpcMessage, Malformed> {
    if bytes.len() > limits.max_frame_bytes {
        return Err(Malformed::too_large(id_in(&Envelope::of(bytes)), limits));
    }
    let unreadable =
        |message| Malformed::new(id_in(&Envelope::of(bytes)), ErrorKind::ParseError, message);
    let text = str::from_utf8(bytes).map_err(|error| {
        unreadable(format!("the message is not UTF-8 ({error}); UTF-16 and others are not read"))
    })?;
    if !limits.allows_nesting_of(bytes) {
        let limit = limits.max_nesting;
        return Err(unreadable(format!("the message nests more than {limit} deep; flatten it")));
    }
    let value: Value = serde_json::from_str(text)
        .map_err(|error| unreadable(format!("the message is not JSON: {error}")))?;

    let has = |member| value.get(member).is_some();
    let is_request = has("method") && has("id");
    // rmcp would try each kind of message in turn, and word an error for each that it is not.
    if value["method"] == CallToolRequestMethod::VALUE
        && !has("result")
        && !has("error")
        && let Ok(mut call) = JsonRpcRequest::<CallToolRequest>::deserialize(&value)
    {
        if may_be_rounded(&value["params"]["arguments"])
            && let Some(exact) = ExactArguments::in_call(text)
        {
            call.request.extensions.insert(exact);
        }
        return Ok(JsonRpcMessage::request(call.request.into(), call.id));
    }
    match ClientJsonRpcMessage::deserialize(&value) {
        // A request whose id is unusable would pass for a notification.
        Ok(message) if is_request == matches!(message, JsonRpcMessage::Request(_)) => Ok(message),
        _ => Err(Malformed {
            wants_no_reply: !is_request
                && (value["method"].is_string() || has("result") || has("error")),
            ..Malformed::new(
                RequestId::deserialize(&value["id"]).ok(),
                ErrorKind::InvalidRequest,
                "a request is one object with \"jsonrpc\": \"2.0\", a method, an object of params, \
                 and an id that is a string or a 64-bit integer; batches are not supported",
            )
        }),
    }
}

/// The id of a message that cannot be read whole, so that its sender is not left waiting.
pub(crate) fn id_in(envelope: &Envelope) -> Option<RequestId> {
    serde_json::from_str(envelope.id()?).ok()
}

pub(crate) fn encode(message: &ServerJsonRpcMessage, into: &mut Vec<u8>) -> serde_json::Result<()> {
    match message {
        JsonRpcMessage::Error(reply) if reply.id.is_none() => serde_json::to_writer(
            into,
            &json!({"jsonrpc": "2.0", "id": null, "error": reply.error}),
        ),
        message => {
            let start = into.len();
            serde_json::to_writer(&mut *into, message)?;
            if let Some(restored) = verbatim::restore(&into[start..]) {
                into.splice(start.., restored);
            }
            Ok(())
        }
    }
}

/// The `data` of `error`: its `kind`, and such details as `effect_started`.
pub(crate) fn details(error: &Error) -> Value {
    json!(error)["data"].take()
}

pub(crate) fn protocol_error(error: &Error) -> ErrorData {
    let code = match error.kind() {
        ErrorKind::ParseError | ErrorKind::InvalidRequest => ErrorCode(error.kind().rpc_code()),
        ErrorKind::UnknownMethod | ErrorKind::InvalidParams => ErrorCode::INVALID_PARAMS,
        // MCP gives some of the kernel's other codes meanings of its own.
        ErrorKind::TooLarge => ErrorCode::INVALID_REQUEST,
        _ => ErrorCode::INTERNAL_ERROR,
    };
    ErrorData::new(code, error.message().to_owned(), Some(details(error)))
}
