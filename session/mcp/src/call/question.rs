//! What a request wants from its client, and what the client may say to it.

#![expect(deprecated, reason = "revision 2026-07-28 deprecates sampling, but has it")]

use std::fmt::Write;
use std::time::Duration;

use rmcp::model::{
    CreateMessageRequest, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction,
    ElicitationSchema,
};
use serde::Deserialize;
use serde_json::Value;
use tenure::approval::visible;
use tenure::{Action, Ruling};
use tokio::sync::oneshot;

use super::sampling::Sampled;

pub(super) struct Question {
    pub(super) action: Action,
    /// What the client's model is asked. Without one, the action wants approval.
    pub(super) prompt: Option<CreateMessageRequest>,
    /// Closed once the request that asks is revoked.
    pub(super) answer: oneshot::Sender<Result<Answer, Unanswered>>,
}

#[derive(Clone)]
pub(super) enum Answer {
    Ruled(Ruling),
    Sampled(Sampled),
}

pub(super) enum Unanswered {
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
pub(super) struct Asked {
    pub(super) action: Action,
    /// The digest of the prompt, if it has one.
    pub(super) prompt: Option<u64>,
}

impl Asked {
    pub(super) fn is_the_same_as(&self, other: &Self) -> bool {
        let (this, that) = (&self.action, &other.action);
        (&this.principal, &this.method, self.prompt)
            == (&that.principal, &that.method, other.prompt)
            && (&this.resources, &this.params) == (&that.resources, &that.params)
    }

    /// The client's `result`, if it answers a question of this kind.
    pub(super) fn read(&self, result: &Value) -> Option<Answer> {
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
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Ruled(_) => 0,
            Self::Sampled(sampled) => sampled.bytes(),
        }
    }
}

/// A form with no fields: accepting it is the yes.
pub(super) fn elicitation(action: &Action) -> ElicitRequest {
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
