//! `POST /v1/policy/check`.

use std::sync::Arc;

use http::Response;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tenure::{Error, ErrorKind, Rule, Scope, Verdict};
use tokio::sync::Semaphore;

use super::exchange::json_response;
use super::problem::Problem;
use crate::Body;

/// Room for the longest shell line, with escapes.
const MAX_QUESTION_BYTES: usize = 1 << 20;
/// A check goes on after its client has left, so connections do not bound them.
const MAX_AT_ONCE: usize = 4;

/// What a [checker](crate::Bridge::checker) says of an action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    verdict: Verdict,
    rule: Option<Rule>,
    reason: String,
}

impl Answer {
    /// A verdict, the rule that gave it if one did, and why, for a person or a model to read.
    pub fn new(verdict: Verdict, rule: Option<Rule>, reason: impl Into<String>) -> Self {
        Self { verdict, rule, reason: reason.into() }
    }
}

type Check = dyn Fn(&Scope, &str, Option<&str>) -> Result<Answer, Error> + Send + Sync;

#[derive(Clone)]
pub(super) struct Checker {
    check: Arc<Check>,
    turns: Arc<Semaphore>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    method: String,
    resource: Option<String>,
    // Claims, which are dropped: these come from the token.
    #[serde(rename = "principal")]
    _principal: Option<IgnoredAny>,
    #[serde(rename = "job")]
    _job: Option<IgnoredAny>,
    #[serde(rename = "root")]
    _root: Option<IgnoredAny>,
}

impl Checker {
    pub(super) fn new(check: Arc<Check>) -> Self {
        Self { check, turns: Arc::new(Semaphore::new(MAX_AT_ONCE)) }
    }

    pub(super) async fn answer(&self, job: &Scope, body: &str) -> Result<Response<Body>, Problem> {
        if body.len() > MAX_QUESTION_BYTES {
            return Err(Error::new(ErrorKind::TooLarge, "a check is at most 1 MiB").into());
        }
        let Question { method, resource, .. } = serde_json::from_str(body).map_err(|_| {
            Error::invalid_params("", "give `method`, and perhaps `resource`, each as a string")
        })?;
        let turn = self.turns.clone().acquire_owned().await;
        let (check, job) = (self.check.clone(), job.clone());
        let checking = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            check(&job, &method, resource.as_deref())
        });
        let broken = |_| Error::new(ErrorKind::Internal, "the check broke off");
        let Answer { verdict, rule, reason } = checking.await.map_err(broken)??;
        let rule = rule.map(|rule| rule.to_string());
        let answer = json!({"verdict": verdict.as_str(), "rule": rule, "reason": reason});
        Ok(json_response(answer.to_string()))
    }
}
