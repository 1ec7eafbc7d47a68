//! `POST /v1/policy/check`.

use std::sync::Arc;

use http::Response;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tenure::{Decision, DryRun, Error, ErrorKind, Resource, Rule, Ruling, Scope, Verdict};
use tokio::sync::Semaphore;

use super::problem::Problem;
use crate::body::{Body, json_response};

/// Room for the longest shell line, with escapes.
const MAX_QUESTION_BYTES: usize = 1 << 20;
/// A checker goes on after its client has left, so connections do not bound them.
const MAX_AT_ONCE: usize = 4;

/// What the grants say to an action, as a [checker](crate::Bridge::checker) found it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    verdict: Verdict,
    rule: Option<Rule>,
    reason: String,
    resources: Vec<Resource>,
}

impl Answer {
    /// The `decision` on an action that would use `resources`, which the gates are then asked about.
    pub fn new(decision: Decision, resources: impl IntoIterator<Item = Resource>) -> Self {
        let Decision { verdict, rule, .. } = decision;
        let reason = match (&rule, verdict) {
            (Some(rule), _) => format!("the {verdict} rule `{rule}` matches"),
            (None, Verdict::Deny) => "no rule allows it".to_owned(),
            (None, _) => "it needs no rule".to_owned(),
        };
        Self { verdict, rule, reason, resources: resources.into_iter().collect() }
    }

    /// A no that no rule would change, as for a path outside the root.
    pub fn refused(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Deny, rule: None, reason: reason.into(), resources: Vec::new() }
    }

    /// Gives another reason, for a person or a model to read.
    #[must_use]
    pub fn because(mut self, reason: impl Into<String>) -> Self {
        self.reason = reason.into();
        self
    }

    /// Gates can only narrow what the grants allow.
    async fn past_gates(mut self, job: &Scope, method: &str) -> Result<Self, Error> {
        if self.verdict == Verdict::Deny {
            return Ok(self);
        }
        Ok(match job.consult_gates(method, std::mem::take(&mut self.resources)).await? {
            Ruling::Deny(reason) => Self::refused(reason),
            Ruling::Ask if self.verdict == Verdict::Allow => {
                Self { verdict: Verdict::Ask, rule: None, ..self }
                    .because("a gate wants approval for it")
            }
            Ruling::Allow | Ruling::Ask => self,
        })
    }
}

type Check = dyn Fn(&Scope, &str, Option<&str>) -> Result<Answer, Error> + Send + Sync;

#[derive(Clone)]
pub(super) struct Checker {
    /// `None` asks the handlers for a dry run.
    check: Option<Arc<Check>>,
    permits: Arc<Semaphore>,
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

impl Default for Checker {
    fn default() -> Self {
        Self { check: None, permits: Arc::new(Semaphore::new(MAX_AT_ONCE)) }
    }
}

impl Checker {
    pub(super) fn new(check: Arc<Check>) -> Self {
        Self { check: Some(check), ..Self::default() }
    }

    pub(super) async fn answer(&self, job: &Scope, body: &str) -> Result<Response<Body>, Problem> {
        if body.len() > MAX_QUESTION_BYTES {
            return Err(Error::new(ErrorKind::TooLarge, "a check is at most 1 MiB").into());
        }
        let Question { method, resource, .. } = serde_json::from_str(body).map_err(|_| {
            Error::invalid_params("", "give `method`, and perhaps `resource`, each as a string")
        })?;
        let answer = self.ask_grants(job, method.clone(), resource).await?;
        let Answer { verdict, rule, reason, .. } = answer.past_gates(job, &method).await?;
        let rule = rule.map(|rule| rule.to_string());
        let answer = json!({"verdict": verdict.as_str(), "rule": rule, "reason": reason});
        Ok(json_response(answer.to_string()))
    }

    async fn ask_grants(
        &self,
        job: &Scope,
        method: String,
        resource: Option<String>,
    ) -> Result<Answer, Error> {
        let permit = self.permits.clone().acquire_owned().await;
        let Some(check) = self.check.clone() else {
            let DryRun { decision, reason, resources, .. } =
                job.dry_run(&method, resource.as_deref()).await?;
            return Ok(Answer::new(decision, resources.into_iter().map(|it| it.0)).because(reason));
        };
        let job = job.clone();
        let checking = move || (check(&job, &method, resource.as_deref()), permit);
        let broken = |_| Error::new(ErrorKind::Internal, "the check broke off");
        tokio::task::spawn_blocking(checking).await.map_err(broken)?.0
    }
}
