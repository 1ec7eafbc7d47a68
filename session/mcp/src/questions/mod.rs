//! What a request wants from its client, and what the client may say to it.

#![expect(deprecated, reason = "revision 2026-07-28 deprecates sampling, but has it")]

mod router;
mod tickets;

use std::fmt::Write;
use std::time::Duration;

use rmcp::model::{
    CreateMessageRequest, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationSchema,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenure::approval::visible;
use tenure::{Action, Ruling};
use tokio::sync::oneshot;

pub(crate) use router::{QuestionRouter, Questions};
pub(crate) use tickets::{Ticket, Tickets};

pub(crate) struct Question {
    pub(crate) action: Action,
    /// What the client's model is asked. Without one, the action wants approval.
    pub(crate) prompt: Option<CreateMessageRequest>,
    /// Closed once the request that asks is revoked.
    pub(crate) answer: oneshot::Sender<Result<Answer, Unanswered>>,
}

#[derive(Clone)]
pub(crate) enum Answer {
    Ruled(Ruling),
    Sampled(Sampled),
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Sampled {
    /// The text of the answer. Images and sounds are left out.
    text: String,
    /// The model that the client chose.
    model: String,
    /// Why it stopped, such as `endTurn` or `maxTokens`.
    stop_reason: Option<String>,
}

impl Sampled {
    fn read(result: &Value) -> Option<Self> {
        let content = result.get("content")?;
        let blocks = content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice);
        Some(Self {
            text: blocks.iter().filter_map(|block| block["text"].as_str()).collect(),
            model: result["model"].as_str()?.to_owned(),
            stop_reason: result["stopReason"].as_str().map(str::to_owned),
        })
    }
}

pub(crate) enum Unanswered {
    /// No call of the client's owns the request, or the client can say nothing more.
    NoClient,
    /// The client has not declared the capability.
    Incapable,
    /// Asking would mean running the call again, and an effect has begun.
    AfterAnEffect,
    /// The call has as many answers as a ticket can hold.
    TooMany,
    /// The client sent this error, or something that is no answer.
    Refused(String),
    Expired(Duration),
}

/// What identifies a question, to match it with its answer when the call runs again.
pub(crate) struct Asked {
    pub(crate) action: Action,
    /// The digest of the prompt, if it has one.
    pub(crate) prompt: Option<u64>,
}

impl Asked {
    pub(crate) fn is_the_same_as(&self, other: &Self) -> bool {
        let (this, that) = (&self.action, &other.action);
        (&this.principal, &this.method, self.prompt)
            == (&that.principal, &that.method, other.prompt)
            && (&this.resources, &this.params) == (&that.resources, &that.params)
    }

    /// The client's `result`, if it answers a question of this kind.
    pub(crate) fn read(&self, result: &Value) -> Option<Answer> {
        if self.prompt.is_some() {
            return Sampled::read(result).map(Answer::Sampled);
        }
        Some(Answer::Ruled(match ElicitResult::deserialize(result).ok()?.action {
            ElicitationAction::Accept => Ruling::Allow,
            ElicitationAction::Decline => Ruling::Deny("the user said no".to_owned()),
            _ => Ruling::Deny("the user dismissed the question".to_owned()),
        }))
    }
}

impl Answer {
    /// The bytes of it that the client chose.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Ruled(_) => 0,
            Self::Sampled(Sampled { text, model, stop_reason }) => {
                text.len() + model.len() + stop_reason.as_ref().map_or(0, String::len)
            }
        }
    }
}

/// A form with no fields: accepting it is the yes.
pub(crate) fn elicitation(action: &Action) -> ElicitRequest {
    let Action { principal, method, resources, params, .. } = action;
    let mut message = format!("Allow {} to call {method}, this once?", visible(principal));
    for resource in resources {
        _ = write!(message, "\naction: {}", visible(&resource.to_string()));
    }
    if !params.is_empty() {
        _ = write!(message, "\nparams: {}", visible(params));
    }
    let requested_schema = ElicitationSchema::new(Default::default());
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message,
        requested_schema,
    })
}
