//! One dispatched request, and the response that owns it.

use std::sync::Arc;

use futures_util::stream;
use http::Response;
use serde_json::Value;
use tenure::{Call, Error, ErrorKind, Outcome, Outlet, Progress, Request, Scope};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::dialect::{Dialect, event};
use super::models;
use super::problem::Problem;
use super::settings::Settings;
use crate::body::{Body, event_response, holding, json_response};
use crate::traffic::Traffic;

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

pub(super) enum Step {
    Progress(Value),
    End(Outcome),
}

impl Exchange {
    pub(super) async fn start(
        settings: &Settings,
        job: &Scope,
        method: &str,
        params: &str,
        wants_progress: bool,
    ) -> Result<Self, Error> {
        let no_job = || Error::new(ErrorKind::Internal, "the scope is not a job's");
        let traffic: &Traffic = job.data().ok_or_else(no_job)?;
        let mut model_call = None;
        if models::ROUTES.iter().any(|(_, name)| *name == method) {
            // If the job ends meanwhile, the dispatch says so.
            let (ended, turn) =
                (job.cancellation_token(), self::model_call(traffic, settings.max_model_calls));
            model_call = ended.run_until_cancelled(turn).await.flatten();
        }

        let largest = settings.max_reply_bytes;
        let new_outlet = || Outlet::new(largest, largest.saturating_mul(REPLIES_HELD)).0;
        let (outlet, mut progress) = traffic.outlet.get_or_init(new_outlet).fork();
        if !wants_progress {
            progress.close();
        }
        let call = job.dispatch(Request::text(method, params).outlet(&outlet, 0));
        Ok(Self { call, progress, outcome: None, _model_call: model_call })
    }

    pub(super) async fn next(&mut self) -> Step {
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

    /// Waits for the outcome, past any progress.
    pub(super) async fn outcome(&mut self) -> Outcome {
        loop {
            if let Step::End(outcome) = self.next().await {
                return outcome;
            }
        }
    }

    /// The result as JSON.
    pub(super) async fn result(mut self) -> Result<Response<Body>, Problem> {
        // The reply keeps its room in the outlet until its text has been sent.
        let mut reply = self.outcome().await?;
        Ok(json_response(holding(reply.take_text(), reply)))
    }

    /// Events, unless an error comes first and so can have its own status.
    pub(super) async fn events(mut self) -> Result<Response<Body>, Problem> {
        let first = match self.next().await {
            Step::End(Err(error)) => return Err(error.into()),
            first => first,
        };
        let events = stream::unfold(Some((self, Some(first))), move |state| async move {
            let (mut exchange, first) = state?;
            let step = match first {
                Some(step) => step,
                None => exchange.next().await,
            };
            Some(match step {
                Step::Progress(value) => {
                    (event(Some("progress"), &value.to_string()).into(), Some((exchange, None)))
                }
                Step::End(Err(error)) => (Dialect::Tenure.error_event(&error.into()), None),
                Step::End(Ok(mut reply)) => {
                    (holding(event(Some("result"), &reply.take_text()), reply), None)
                }
            })
        });
        Ok(event_response(events))
    }
}

/// Waits for the job's turn. A client that makes many calls at once would not expect a refusal.
async fn model_call(traffic: &Traffic, limit: usize) -> Option<OwnedSemaphorePermit> {
    let new = || Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
    traffic.model_calls.get_or_init(new).clone().acquire_owned().await.ok()
}
