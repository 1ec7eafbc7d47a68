//! One call of a tool: the body of every handler here, and of the stand-in.

use std::sync::{Arc, Weak};

use serde_json::{Map, Value, json};
use tenure_kernel::{Context, Definition, Error, ErrorKind, Handler};
use tokio::time::Instant;

use crate::link::{Failure, Link, json_bytes};
use crate::runner::Runner;
use crate::secret::shorten;
use crate::tool::Contract;

const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// `checked` is the contract that the kernel holds the request to. A stand-in has none.
///
/// The handler holds `server` weakly, because the server holds its handlers.
pub(crate) fn handler(
    definition: Definition,
    server: Weak<Runner>,
    checked: Option<Arc<Contract>>,
) -> Handler {
    definition
        .build(move |cx: Context, params: Value| run(server.clone(), checked.clone(), cx, params))
}

async fn run(
    server: Weak<Runner>,
    checked: Option<Arc<Contract>>,
    cx: Context,
    mut params: Value,
) -> Result<Value, Error> {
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
    match &checked {
        None => params = handler.check_params(params)?,
        Some(checked) if *checked == contract => {}
        Some(_) => {
            let message = format!("`{method}` has just changed; read its schema, and call again");
            return Err(Error::failed("tool_changed", message));
        }
    }
    let Value::Object(arguments) = params else {
        return Err(Error::invalid_params("", "they must be an object, with named fields"));
    };

    let answer = match link.call(&cx, &contract.name, arguments, server.settings.timeout).await? {
        Ok(answer) => answer,
        Err(failure) => return Err(explain(&server, &link, failure).await),
    };
    // So that the caller's next request meets whatever tools this call has changed.
    link.catch_up().await;
    let result = read_answer(answer)?;
    if cx.max_result_bytes().is_some() {
        cx.reserve_reply(json_bytes(&result)).await?;
    }
    if checked.is_some() { Ok(result) } else { handler.check_result(result) }
}

fn read_answer(answer: Value) -> Result<Value, Error> {
    let mut answer: Map<String, Value> = match answer {
        Value::Object(members) => members,
        _ => return Err(Error::failed("server_error", "the tool's result is not an object")),
    };
    if answer.get("resultType").is_some_and(|kind| kind != "complete") {
        let message = "the tool asks for input, a model or a task, and this host offers none";
        return Err(Error::failed("input_required", message));
    }
    let content = answer.remove("content").unwrap_or_else(|| json!([]));
    let structured = answer.remove("structuredContent");
    let structured = structured.map(|value| ("structuredContent".to_owned(), value));
    let is_error = answer.get("isError").is_some_and(|flag| flag == true);
    let message = is_error.then(|| text_of(&content));
    let parts = [("content".to_owned(), content)].into_iter().chain(structured);
    match message {
        None => Ok(Value::Object(parts.collect())),
        Some(message) => Err(parts
            .fold(Error::failed("tool_error", message), |error, (key, it)| error.with(&key, it))),
    }
}

fn text_of(content: &Value) -> String {
    let blocks = content.as_array().into_iter().flatten();
    let mut text = blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n");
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
        Failure::Refused { code, .. } => {
            Error::failed("server_error", message).with("server_code", code)
        }
        Failure::TooLarge(_) => Error::new(ErrorKind::TooLarge, message),
        Failure::Slow(_) => Error::failed("timeout", message),
    }
}
