//! Approvals as elicitations.
//!
//! Until revision 2026-07-28 we send the client a request, and ours waits. From then on the question
//! is the reply: our request is revoked, and the client sends it again with the answer. That is
//! sound only if nothing has happened yet, so a question that follows an effect is the operator's.

use std::fmt::Write;

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientResult, ElicitRequest, ElicitRequestParams,
    ElicitResult, ElicitationAction, ElicitationSchema, ErrorData, InputRequest,
    InputRequiredResult, ServerRequest,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use serde::Deserialize;
use tenure::approval::visible;
use tenure::{Action, CancellationToken, Error, Reason, Revoker, Ruling};
use tokio::time::{Instant, sleep};

use super::desk::{Answer, Question, Questions};
use super::failure;
use super::tickets::Ticket;
use crate::connection::PartOf;
use crate::flight::Flight;

/// The key of our one input request, and so of its response.
const KEY: &str = "approval";

/// How many questions one call may have answered across requests. More are the operator's.
const MAX_ROUNDS: usize = 32;

const CANNOT_PAUSE: &str = "it needs approval, which this client can give only before the call has \
    begun an effect, and no operator is attached; call that method as a tool of its own";

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Never,
    WithinTheRequest,
    AcrossRequests,
}

/// The approvals of one call.
pub(super) struct Asking<'a> {
    flight: &'a Flight,
    context: &'a RequestContext<RoleServer>,
    manner: Manner,
    digest: u64,
    /// What the client has said in earlier requests, and whether this run has used it.
    answers: Vec<(Action, Ruling, bool)>,
    since: Option<Instant>,
    /// The question for which the request was revoked.
    postponed: Option<Question>,
}

impl<'a> Asking<'a> {
    /// Redeems the call's ticket, if it has one.
    pub(super) fn new(
        flight: &'a Flight,
        context: &'a RequestContext<RoleServer>,
        method: &str,
        params: &CallToolRequestParams,
    ) -> Result<Self, Error> {
        let capability = context.client_capabilities().and_then(|it| it.elicitation);
        let manner = match context.protocol_version() {
            // One that names no mode has forms.
            _ if !capability.is_some_and(|it| it.form.is_some() || it.url.is_none()) => {
                Manner::Never
            }
            Some(version) if !version.has_initialize() => Manner::AcrossRequests,
            _ => Manner::WithinTheRequest,
        };
        let tickets = &flight.client.tickets;
        let digest =
            tickets.digest((method, params.arguments.as_ref().filter(|it| !it.is_empty())));
        let (mut answers, mut since) = (Vec::new(), None);
        if let Some(id) = &params.request_state {
            let ticket = tickets.redeem(id, digest)?;
            let response = params.input_responses.as_ref().and_then(|it| it.get(KEY));
            // Without an answer, the question comes up again.
            let ruling = response.and_then(|it| ElicitResult::deserialize(it).ok()).map(ruling);
            answers = ticket.answers;
            answers.extend(ruling.map(|ruling| (ticket.question, ruling)));
            since = Some(ticket.since);
        }
        let answers = answers.into_iter().map(|(action, ruling)| (action, ruling, false)).collect();
        Ok(Self { flight, context, manner, digest, answers, since, postponed: None })
    }

    /// Deals with the request's questions, one at a time, until it has `ended`.
    pub(super) async fn answer_all(
        &mut self,
        questions: &mut Questions<'_>,
        request: &Revoker,
        ended: &CancellationToken,
    ) {
        while let Some(Some(mut question)) =
            ended.run_until_cancelled(questions.receiver.recv()).await
        {
            if question.answer.is_closed() || !question.action.is_wanted() {
                continue;
            }
            let answer = match (self.recall(&question.action), self.manner) {
                (Some(ruling), _) => Answer::Given(ruling),
                (None, Manner::Never) => Answer::Referred(Ruling::Ask),
                (None, Manner::WithinTheRequest) => self.elicit(&mut question).await,
                _ if self.answers.len() >= MAX_ROUNDS => Answer::Referred(Ruling::Ask),
                _ if question.action.follows_an_effect() => {
                    Answer::Referred(Ruling::Deny(CANNOT_PAUSE.to_owned()))
                }
                (None, Manner::AcrossRequests) => {
                    // A denial would let a script go on, and would count against the client.
                    request.revoke(Reason::Cancelled);
                    self.postponed = Some(question);
                    return;
                }
            };
            drop(question.answer.send(answer));
        }
    }

    /// The answer that was given to just this action. Each serves once.
    fn recall(&mut self, action: &Action) -> Option<Ruling> {
        let (_, ruling, is_used) = self.answers.iter_mut().find(|(asked, _, is_used)| {
            !is_used
                && (&asked.principal, &asked.method) == (&action.principal, &action.method)
                && (&asked.resources, &asked.params) == (&action.resources, &action.params)
        })?;
        *is_used = true;
        Some(ruling.clone())
    }

    async fn elicit(&self, question: &mut Question) -> Answer {
        let unasked = Answer::Referred(Ruling::Ask);
        let mut request = elicitation(&question.action);
        request.extensions.insert(PartOf(self.context.id.clone()));
        let (request, options) =
            (ServerRequest::ElicitRequest(request), PeerRequestOptions::no_options());
        let Ok(mut sent) = self.context.peer.send_cancellable_request(request, options).await
        else {
            return unasked;
        };
        let expiry = self.flight.client.shared.settings.approvals.expiry;
        let answer = tokio::select! {
            biased;
            () = question.answer.closed() => unasked,
            response = &mut sent.rx => {
                return match response {
                    Ok(Ok(ClientResult::ElicitResult(result))) => Answer::Given(ruling(result)),
                    _ => unasked,
                };
            }
            () = self.flight.input_ended.cancelled() => unasked,
            () = sleep(expiry) => {
                Answer::Given(Ruling::Deny(format!("nobody approved it within {expiry:?}; ask again")))
            }
        };
        // This takes the question off the person's screen.
        drop(sent.cancel(None).await);
        answer
    }

    /// The reply to a request that ended in `error`.
    pub(super) fn conclude(self, error: &Error) -> Result<CallToolResponse, ErrorData> {
        let client = &self.flight.client;
        // The outcome has the last word: an effect may have begun just before the revocation.
        let can_rerun = error.reason() == Some(Reason::Cancelled)
            && error.effect_started() == Some(false)
            && error.unfinished().is_empty();
        let Some(Question { action, .. }) = self.postponed.filter(|_| can_rerun) else {
            return Ok(failure::tool_error(error, &client.shared.settings.limits).into());
        };
        let requests = [(KEY.to_owned(), InputRequest::Elicitation(elicitation(&action)))];
        let id = client.tickets.issue(Ticket {
            call: self.digest,
            question: action,
            answers: self.answers.into_iter().map(|(action, ruling, _)| (action, ruling)).collect(),
            since: self.since.unwrap_or_else(Instant::now),
        });
        Ok(InputRequiredResult::new(Some(requests.into()), Some(id)).into())
    }
}

/// A form with no fields: accepting it is the yes.
fn elicitation(action: &Action) -> ElicitRequest {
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

fn ruling(result: ElicitResult) -> Ruling {
    match result.action {
        ElicitationAction::Accept => Ruling::Allow,
        ElicitationAction::Decline => Ruling::Deny("the user said no".to_owned()),
        _ => Ruling::Deny("the user dismissed the question".to_owned()),
    }
}
