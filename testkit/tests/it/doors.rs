//! The example's door conforms. Each flaw put between it and its guest is caught.

use std::cell::RefCell;
use std::collections::VecDeque;

use serde_json::{Value, json};
use tenure_kernel::{BoxError, Reason, Scope, ScopeSpec};
use tenure_testkit::door::{Door, Feature, Guest, Message, check_door, try_check_door};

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
    FlattensErrors,
    RepliesEarly,
    ServesOneAtATime,
    CancelsAcrossConnections,
    AcceptsAnIdInFlight,
    IsSilentOnceClosed,
}

struct Flawed(Flaw, &'static [Feature]);

struct FlawedGuest {
    flaw: Flaw,
    inner: ChannelGuest,
    scope: Scope,
    cancelled: Vec<u64>,
    extra: VecDeque<Message>,
    unanswered: Vec<u64>,
    held_back: VecDeque<(u64, String, Value)>,
}

impl Door for Flawed {
    type Guest = FlawedGuest;

    async fn connect(&self, scope: &Scope) -> Result<FlawedGuest, BoxError> {
        let (flaw, inner) = (self.0, ChannelDoor.connect(scope).await?);
        let (cancelled, extra, unanswered, held_back) = Default::default();
        Ok(FlawedGuest {
            flaw,
            inner,
            scope: scope.clone(),
            cancelled,
            extra,
            unanswered,
            held_back,
        })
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
            (Flaw::RepliesEarly, _) if method == "suite.wait" => {
                self.extra.push_back(Message::Result(id, json!({})));
            }
            (Flaw::ServesOneAtATime, _) if !self.unanswered.is_empty() => {
                self.held_back.push_back((id, method.to_owned(), params));
                return Ok(());
            }
            (Flaw::AcceptsAnIdInFlight, _) if self.unanswered.contains(&id) => {
                return self.inner.send(id + 1000, method, params).await;
            }
            _ => {}
        }
        self.unanswered.push(id);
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
            Flaw::CancelsAcrossConnections => {
                for request in self.scope.inspect().children.iter().flat_map(|it| &it.children) {
                    drop(request.revoke(Reason::Cancelled));
                }
            }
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
            let message = self.inner.receive().await?;
            if let Some(Message::Result(id, _) | Message::Error(id, _)) = &message {
                self.unanswered.retain(|other| other != id);
                if let Some((id, method, params)) = self.held_back.pop_front() {
                    self.send(id, &method, params).await?;
                }
            }
            return Ok(match (self.flaw, message) {
                (Flaw::IsSilentOnceClosed, Some(Message::Error(_, data)))
                    if data["kind"] == "closed" =>
                {
                    continue;
                }
                (Flaw::FlattensErrors, Some(Message::Error(id, _))) => {
                    Some(Message::Error(id, json!({"kind": "failed"})))
                }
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
async fn each_flaw_fails_the_check_that_is_about_it_and_each_check_has_a_flaw() {
    let mut unproven = try_check_door(&ChannelDoor).await.unwrap().passed;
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
        (Flaw::FlattensErrors, "errors_keep_their_kind_and_the_connection_goes_on"),
        (Flaw::RepliesEarly, "a_reply_follows_revocation_and_clean_up"),
        (Flaw::ServesOneAtATime, "a_slow_request_holds_up_no_other"),
        (Flaw::CancelsAcrossConnections, "a_cancel_reaches_no_other_connection"),
        (Flaw::AcceptsAnIdInFlight, "an_id_in_flight_is_refused"),
        (Flaw::IsSilentOnceClosed, "nothing_runs_after_a_close_restart_or_shutdown"),
    ] {
        let conformance = try_check_door(&Flawed(flaw, &[])).await.unwrap_err();
        assert!(
            conformance.failed.iter().any(|(name, _)| *name == check),
            "{flaw:?}: {conformance}"
        );
        unproven.retain(|name| *name != check);
    }
    assert!(unproven.is_empty(), "no flaw fails {unproven:?}");
}

/// Serves every guest beneath the first scope that it was given, for as long as that lives.
#[derive(Default)]
struct Sticky(RefCell<Option<Scope>>);

impl Door for Sticky {
    type Guest = ChannelGuest;

    async fn connect(&self, scope: &Scope) -> Result<ChannelGuest, BoxError> {
        let first = self.0.take().filter(|first| first.revoked().is_none());
        let scope = first.unwrap_or_else(|| scope.clone());
        self.0.replace(Some(scope.clone()));
        ChannelDoor.connect(&scope).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_door_that_serves_a_guest_in_anothers_scope_is_caught() {
    let conformance = try_check_door(&Sticky::default()).await.unwrap_err().to_string();
    let expected = "identity_comes_from_the_scope: the request ran outside the scope";
    assert!(conformance.contains(expected), "{conformance}");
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
