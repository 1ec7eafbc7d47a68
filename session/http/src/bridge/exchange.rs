//! One dispatched request, and the response that owns it.

use std::sync::Arc;

use futures_util::stream;
use http::Response;
use serde_json::Value;
use tenure::{Call, Error, ErrorKind, Outcome, Outlet, Progress, Request, Scope};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::dialect::Dialect;
use super::problem::Problem;
use super::settings::Settings;
use crate::body::{Body, event_response, holding, json_response};
use crate::traffic::Traffic;

pub(super) const CHAT: &str = "llm.chat";
pub(super) const MESSAGES: &str = "llm.messages";

/// A job's unsent results may add up to this many of the largest.
const REPLIES_HELD: usize = 4;

/// Dropping this, as a client's going away does, cancels the request.
pub(super) struct Exchange {
    call: Call,
    progress: mpsc::Receiver<Progress>,
    /// An outcome that waits behind the last of the progress.
    outcome: Option<Outcome>,
    _model_call: Option<OwnedSemaphorePermit>,
}

enum Step {
    Progress(Value),
    End(Outcome),
}

impl Exchange {
    pub(super) fn start(
        settings: &Settings,
        job: &Scope,
        method: &str,
        params: &str,
        wants_progress: bool,
    ) -> Result<Self, Error> {
        let no_job = || Error::new(ErrorKind::Internal, "the scope is not a job's");
        let traffic: &Traffic = job.data().ok_or_else(no_job)?;
        let is_model_call = [CHAT, MESSAGES].contains(&method);
        let model_call = is_model_call.then(|| model_call(traffic, settings.max_model_calls));
        let model_call = model_call.transpose()?;

        let largest = settings.max_reply_bytes;
        let new_outlet = || Outlet::new(largest, largest.saturating_mul(REPLIES_HELD)).0;
        let (outlet, mut progress) = traffic.outlet.get_or_init(new_outlet).fork();
        if !wants_progress {
            progress.close();
        }
        let call = job.dispatch(Request::text(method, params).outlet(&outlet, 0));
        Ok(Self { call, progress, outcome: None, _model_call: model_call })
    }

    async fn next(&mut self) -> Step {
        let outcome = match self.outcome.take() {
            Some(outcome) => outcome,
            None => tokio::select! {
                biased;
                Some(progress) = self.progress.recv() => return Step::Progress(progress.value),
                outcome = &mut self.call => outcome,
            },
        };
        let Ok(progress) = self.progress.try_recv() else { return Step::End(outcome) };
        self.outcome = Some(outcome);
        Step::Progress(progress.value)
    }

    /// Events if progress comes first, and otherwise the result as JSON.
    pub(super) async fn stream_if_it_does(
        mut self,
        dialect: Dialect,
    ) -> Result<Response<Body>, Problem> {
        match self.next().await {
            Step::End(outcome) => {
                // The reply keeps its room in the outlet until its text has been sent.
                let mut reply = outcome?;
                Ok(json_response(holding(reply.take_text(), reply)))
            }
            first => Ok(self.stream(first, dialect)),
        }
    }

    /// Events, unless an error comes first and so can have its own status.
    pub(super) async fn stream_unless_it_fails(
        mut self,
        dialect: Dialect,
    ) -> Result<Response<Body>, Problem> {
        match self.next().await {
            Step::End(Err(error)) => Err(error.into()),
            first => Ok(self.stream(first, dialect)),
        }
    }

    fn stream(self, first: Step, dialect: Dialect) -> Response<Body> {
        let events = stream::unfold(Some((self, Some(first))), move |state| async move {
            let (mut exchange, first) = state?;
            let step = match first {
                Some(step) => step,
                None => exchange.next().await,
            };
            Some(match step {
                Step::Progress(value) => (dialect.progress_event(&value), Some((exchange, None))),
                Step::End(Err(error)) => (dialect.error_event(&error.into()), None),
                Step::End(Ok(mut reply)) => {
                    (holding(dialect.result_event(|| reply.take_text()), reply), None)
                }
            })
        });
        event_response(events)
    }
}

fn model_call(traffic: &Traffic, limit: usize) -> Result<OwnedSemaphorePermit, Error> {
    let new = || Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
    traffic.model_calls.get_or_init(new).clone().try_acquire_owned().map_err(|_| {
        let message =
            format!("{limit} model calls are in flight, which is the limit; wait for one to end");
        Error::new(ErrorKind::Busy, message).with("limit", limit)
    })
}
