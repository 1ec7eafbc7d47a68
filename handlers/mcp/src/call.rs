//! One call of a tool: the body of every handler here, and of the stand-in.

use std::sync::{Arc, Weak};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tenure_kernel::{Context, Definition, Error, ErrorKind, Handler};
use tokio::time::Instant;

use crate::link::{Arguments, Failure, Link};
use crate::runner::Runner;
use crate::secret::shorten;
use crate::tool::Contract;

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// What the protocol defines for a tool's result.
const KNOWN_MEMBERS: [&str; 5] = ["content", "structuredContent", "_meta", "isError", "resultType"];
/// Where in `_meta` the others go. At the top, a client could take them for another kind of result.
const OTHER_MEMBERS: &str = "tenure.proxy/members";

type Members<'a> = IndexMap<String, &'a RawValue>;

/// `checked` is the contract that the kernel holds the request to. A stand-in has none.
///
/// The handler holds `server` weakly, because the server holds its handlers.
pub(crate) fn handler(
    definition: Definition,
    server: Weak<Runner>,
    checked: Option<Arc<Contract>>,
) -> Handler {
    definition.build(move |cx, params| run(server.clone(), checked.clone(), cx, params))
}

async fn run(
    server: Weak<Runner>,
    checked: Option<Arc<Contract>>,
    cx: Context,
    params: Box<RawValue>,
) -> Result<Box<RawValue>, Error> {
    let gone = || Error::new(ErrorKind::Closed, "the MCP server's kernel has shut down");
    let server = server.upgrade().ok_or_else(gone)?;
    let (method, began) = (cx.method(), Instant::now());
    let link = server.link().await?;
    // Not every server announces a new tool.
    let ensure_bound = || server.catalog.ensure_bound(&cx.authority());
    let misses_a_tool = !server.catalog.has(method) || ensure_bound().is_err();
    if misses_a_tool && link.state.changes.listed_at() < began {
        link.state.changes.announce();
    }
    link.catch_up().await;

    let (contract, handler) = server.catalog.find(method).unwrap_or_else(|| {
        let message = format!("there is no method {method:?}: its MCP server has no such tool");
        Err(Error::new(ErrorKind::UnknownMethod, message))
    })?;
    ensure_bound()?;
    let mut tree =
        serde_json::from_str(params.get()).map_err(|it| Error::invalid_params("", it))?;
    match &checked {
        None => tree = handler.check_params(tree)?,
        Some(checked) if *checked == contract => {}
        Some(_) => {
            let message = format!("`{method}` has just changed; read its schema, and call again");
            return Err(Error::failed("tool_changed", message));
        }
    }
    let arguments = Arguments::new(params, tree)?;

    let answer = match link.call(&cx, &contract.name, arguments, server.settings.timeout).await? {
        Ok(answer) => answer,
        Err(failure) => return Err(explain(&server, &link, failure).await),
    };
    // So that the caller's next request meets whatever tools this call has changed.
    link.catch_up().await;
    let result = read_answer(&answer)?;
    if cx.max_result_bytes().is_some() {
        cx.reserve_reply(result.get().len()).await?;
    }
    if checked.is_none() {
        handler.check_result(json!(result))?;
    }
    Ok(result)
}

/// The members of an answer that are the tool's own, as the server wrote them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    content: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<&'a RawValue>,
}

fn read_answer(answer: &str) -> Result<Box<RawValue>, Error> {
    let malformed = |_| Error::failed("server_error", "the tool's result is not an object");
    let members: Members<'_> = serde_json::from_str(answer).map_err(malformed)?;
    let given = |name: &str| members.get(name).copied().filter(|it| it.get() != "null");
    if given("resultType").is_some_and(|kind| json!(kind) != "complete") {
        let message = "the tool asks for input, a model or a task, and this host offers none";
        return Err(Error::failed("input_required", message));
    }
    let meta = meta_with_other_members(&members).map_err(malformed)?;
    let result = ToolResult {
        content: given("content")
            .map_or_else(|| serde_json::from_str("[]"), Ok)
            .map_err(malformed)?,
        structured_content: members.get("structuredContent").copied(),
        meta: meta.as_deref().or(given("_meta")),
    };
    if given("isError").is_none_or(|flag| flag.get() != "true") {
        return to_raw_value(&result).map_err(malformed);
    }
    let ToolResult { content, structured_content, meta } = result;
    let error = Error::failed("tool_error", text_of(&json!(content), structured_content))
        .with_raw("content", content);
    let details = [("structuredContent", structured_content), ("_meta", meta)];
    let given = details.into_iter().filter_map(|(name, it)| Some((name, it?)));
    Err(given.fold(error, |error, (name, it)| error.with_raw(name, it)))
}

/// `None` if there are no others.
fn meta_with_other_members(members: &Members<'_>) -> serde_json::Result<Option<Box<RawValue>>> {
    let mut others = members.clone();
    others.retain(|name, _| !KNOWN_MEMBERS.contains(&&**name));
    if others.is_empty() {
        return Ok(None);
    }
    let others = to_raw_value(&others)?;
    let own = members.get("_meta").and_then(|it| serde_json::from_str(it.get()).ok());
    let mut meta: Members<'_> = own.unwrap_or_default();
    meta.insert(OTHER_MEMBERS.to_owned(), &others);
    to_raw_value(&meta).map(Some)
}

fn text_of(content: &Value, structured: Option<&RawValue>) -> String {
    let blocks = content.as_array().into_iter().flatten();
    let mut text = blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
    if let Some(structured) = structured.filter(|it| text.trim().is_empty() && it.get() != "null") {
        text = structured.get().to_owned();
    }
    shorten(&mut text, MAX_MESSAGE_BYTES);
    if text.trim().is_empty() { "the tool failed, and did not say why".to_owned() } else { text }
}

async fn explain(server: &Runner, link: &Link, failure: Failure) -> Error {
    let message = server.about(&failure);
    match failure {
        Failure::Ended => {
            let cause = server.about(link.run.ended().await);
            let message = format!("{cause}. The call was not repeated; the next one starts afresh");
            Error::failed("server_failed", message)
        }
        Failure::Lost(_) => Error::failed("server_failed", message),
        Failure::Refused { code, data, .. } => {
            // A model is shown only the message, and the data may name the field to mend.
            let mut message = data.iter().fold(message, |text, data| format!("{text} {data}"));
            shorten(&mut message, MAX_MESSAGE_BYTES);
            let error = Error::failed("server_error", message).with("server_code", code);
            let data = data.and_then(|it| RawValue::from_string(it).ok());
            data.iter().fold(error, |error, data| error.with_raw("server_data", data))
        }
        Failure::TooLarge(_) => Error::new(ErrorKind::TooLarge, message),
        Failure::Slow(_) => Error::failed("timeout", message),
    }
}
