//! `client.sample`: a question for the client's own model.

#![expect(deprecated, reason = "revision 2026-07-28 deprecates sampling, but has it")]

use std::num::NonZeroU32;
use std::sync::Arc;

use rmcp::model::{CreateMessageRequest, CreateMessageRequestParams};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tenure::{Context, Error, ErrorKind, Handler};

use crate::questions::{Answer, QuestionRouter, Sampled, Unanswered};

/// The code of the error for a client that has no sampling.
pub(super) const NO_SAMPLING: &str = "no_sampling";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The conversation so far.
    messages: Vec<Message>,
    /// The system prompt, which the client may change or leave out.
    system: Option<String>,
    /// The most tokens that the answer may have.
    max_tokens: NonZeroU32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Message {
    role: Role,
    /// Its text.
    content: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Role {
    User,
    Assistant,
}

/// Makes the handler `client.sample`, which asks the model of the MCP client whose call it is part
/// of. It needs a rule like any other method, and its question ends with its request.
///
/// On revision 2026-07-28 the whole call runs again for each answer, so it must come before any
/// effect, and ask the same each time.
///
/// ```
/// use serde_json::json;
/// use tenure::{Context, Handler, Session};
///
/// let summarize = Handler::define("notes.summarize").build(|cx: Context, note: String| async move {
///     let messages = [json!({"role": "user", "content": format!("Summarize: {note}")})];
///     cx.call("client.sample", json!({"messages": messages, "max_tokens": 100})).await
/// });
/// let builder = Session::builder()
///     .handlers([summarize, tenure_mcp::sampling_handler()])
///     .allow("notes.summarize")
///     .allow("client.sample");
/// ```
pub fn sampling_handler() -> Handler {
    Handler::define("client.sample")
        .describe("Ask the MCP client's model")
        .read_only()
        .build(sample)
}

async fn sample(cx: Context, params: Params) -> Result<Sampled, Error> {
    let router = cx.data::<Arc<QuestionRouter>>().ok_or_else(|| failure(Unanswered::NoClient))?;
    let prompt = prompt(params, router.max_prompt_bytes)?;
    match router.ask(cx.action(), Some(prompt)).await.map_err(failure)? {
        Answer::Sampled(sampled) => Ok(sampled),
        Answer::Ruled(_) => Err(Error::new(ErrorKind::Internal, "a prompt was given a ruling")),
    }
}

fn prompt(params: Params, limit: usize) -> Result<CreateMessageRequest, Error> {
    let Params { messages, system, max_tokens } = params;
    if messages.is_empty() {
        return Err(Error::invalid_params("messages", "there is none; give at least one"));
    }
    let messages = Vec::from_iter(messages.into_iter().map(
        |Message { role, content }| json!({"role": role, "content": {"type": "text", "text": content}}),
    ));
    let params = json!({"messages": messages, "systemPrompt": system, "maxTokens": max_tokens});
    let size = params.to_string().len();
    if size > limit {
        let message = format!("the prompt is {size} bytes, and the limit is {limit}; shorten it");
        return Err(Error::new(ErrorKind::TooLarge, message).with("limit", limit));
    }
    CreateMessageRequestParams::deserialize(params)
        .map(CreateMessageRequest::new)
        .map_err(|error| Error::invalid_params("messages", error))
}

fn failure(why: Unanswered) -> Error {
    match why {
        Unanswered::NoClient => Error::failed(
            "no_client",
            "no MCP client can be asked; sample only as part of a connected client's tool call",
        ),
        Unanswered::Incapable => {
            Error::failed(NO_SAMPLING, "this needs sampling; use an MCP client that has it")
        }
        Unanswered::AfterAnEffect => Error::failed(
            "after_effect",
            "this client can be asked only before the call has begun an effect; sample first",
        ),
        Unanswered::TooMany => Error::new(
            ErrorKind::TooLarge,
            "this call has had as many answers from the client as it can keep; split it up",
        ),
        Unanswered::Refused(why) => {
            Error::failed("refused", format!("the client did not sample: {why:.500}"))
        }
        Unanswered::Expired(wait) => {
            Error::failed("unanswered", format!("the client did not answer within {wait:?}"))
        }
    }
}
