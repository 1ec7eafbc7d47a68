//! The example's door conforms. Each flaw put between it and its guest is caught.

use std::collections::VecDeque;

use serde_json::{Value, json};
use tenure_kernel::{BoxError, Scope, ScopeSpec};
use tenure_testkit::door::{Door, Feature, Guest, Message, check_door, examine_door};

use crate::channel_door::{ChannelDoor, ChannelGuest};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    IgnoresCancel,
    CancelsEverything,
    AnswersCancelAtOnce,
    RemembersCancels,
    IgnoresDisconnect,
    ClosesTheSharedScope,
    RepliesTwice,
    RetriesFailures,
    DropsProgress,
    DropsErrorDetails,
    ManglesText,
    TrustsParams,
}

struct Flawed(Flaw, &'static [Feature]);

struct FlawedGuest {
    flaw: Flaw,
    inner: ChannelGuest,
    scope: Scope,
    cancelled: Vec<u64>,
    extra: VecDeque<Message>,
}

impl Door for Flawed {
    type Guest = FlawedGuest;

    async fn connect(&self, scope: &Scope) -> Result<FlawedGuest, BoxError> {
        let (flaw, inner) = (self.0, ChannelDoor.connect(scope).await?);
        Ok(FlawedGuest { flaw, inner, scope: scope.clone(), cancelled: vec![], extra: [].into() })
    }

    fn lacks(&self) -> &[Feature] {
        self.1
    }
}

impl Guest for FlawedGuest {
    async fn send(&mut self, id: u64, method: &str, mut params: Value) -> Result<(), BoxError> {
        match (self.flaw, params["principal"].as_str()) {
            (Flaw::ManglesText, _) => params = params.to_string().replace("\\r", "").parse()?,
            (Flaw::TrustsParams, Some(name)) => {
                let claimed = self.scope.open(ScopeSpec::new().principal(name))?;
                self.inner = ChannelDoor.connect(&claimed).await?;
            }
            (Flaw::RetriesFailures, _) if method == "suite.fail" => {
                drop(self.scope.call(method, params.clone()).await);
            }
            _ => {}
        }
        self.inner.send(id, method, params).await?;
        if self.flaw == Flaw::RemembersCancels && self.cancelled.contains(&id) {
            self.inner.cancel(id).await?;
        }
        Ok(())
    }

    async fn cancel(&mut self, id: u64) -> Result<(), BoxError> {
        self.cancelled.push(id);
        match self.flaw {
            Flaw::IgnoresCancel => return Ok(()),
            Flaw::CancelsEverything => self.inner.cancel(1).await?,
            Flaw::AnswersCancelAtOnce => {
                let data =
                    json!({"kind": "revoked", "reason": "cancelled", "effect_started": true});
                self.extra.push_back(Message::Error(id, data));
            }
            _ => {}
        }
        self.inner.cancel(id).await
    }

    async fn receive(&mut self) -> Result<Option<Message>, BoxError> {
        if let Some(extra) = self.extra.pop_front() {
            return Ok(Some(extra));
        }
        loop {
            return Ok(match (self.flaw, self.inner.receive().await?) {
                (Flaw::DropsProgress, Some(Message::Progress(..))) => continue,
                (Flaw::DropsErrorDetails, Some(Message::Error(id, data))) => {
                    Some(Message::Error(id, json!({"kind": data["kind"]})))
                }
                (Flaw::RepliesTwice, Some(error @ Message::Error(..))) => {
                    self.extra.push_back(error.clone());
                    Some(error)
                }
                (_, message) => message,
            });
        }
    }

    async fn disconnect(self) {
        match self.flaw {
            Flaw::IgnoresDisconnect => drop(tokio::spawn(async move {
                let _kept = self.inner;
                std::future::pending::<()>().await;
            })),
            Flaw::ClosesTheSharedScope => drop(self.scope.close()),
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_door_that_only_translates_passes_every_check() {
    let conformance = check_door(&ChannelDoor).await;
    assert_eq!((conformance.passed.len(), conformance.left_out.len()), (17, 0));
}

#[tokio::test(start_paused = true)]
async fn each_flaw_fails_the_check_that_is_about_it() {
    for (flaw, check) in [
        (Flaw::IgnoresCancel, "a_cancel_revokes_and_is_answered_once"),
        (Flaw::CancelsEverything, "a_cancel_reaches_no_other_request"),
        (Flaw::AnswersCancelAtOnce, "a_cancel_revokes_and_is_answered_once"),
        (Flaw::RemembersCancels, "a_stale_cancel_spares_the_next_use_of_its_id"),
        (Flaw::IgnoresDisconnect, "a_disconnect_revokes_requests"),
        (Flaw::ClosesTheSharedScope, "a_disconnect_ends_its_own_leases_only"),
        (Flaw::RepliesTwice, "a_deadline_is_answered"),
        (Flaw::RetriesFailures, "each_request_is_dispatched_once"),
        (Flaw::DropsProgress, "progress_arrives_in_order_before_the_reply"),
        (Flaw::DropsErrorDetails, "a_change_of_grant_binds_an_open_connection"),
        (Flaw::ManglesText, "params_and_results_pass_unchanged"),
        (Flaw::TrustsParams, "identity_comes_from_the_scope"),
    ] {
        let conformance = examine_door(&Flawed(flaw, &[])).await;
        assert!(
            conformance.failed.iter().any(|(name, _)| *name == check),
            "{flaw:?}: {conformance}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_protocol_lacks_is_left_out_and_listed() {
    let mute = check_door(&Flawed(Flaw::DropsProgress, &[Feature::Progress])).await;
    assert_eq!(mute.left_out, ["progress_arrives_in_order_before_the_reply"]);
    check_door(&Flawed(Flaw::IgnoresCancel, &[Feature::Cancel])).await;
    check_door(&Flawed(Flaw::DropsErrorDetails, &[Feature::ErrorDetails])).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(
    expected = "FAILED    a_disconnect_revokes_requests: waited 30s for the request to be revoked"
)]
async fn a_failure_names_the_check_and_what_went_wrong() {
    check_door(&Flawed(Flaw::IgnoresDisconnect, &[])).await;
}
