//! What every door must do.

use std::time::Duration;

use serde_json::{Value, json};
use tenure_kernel::{Grant, Reason, ScopeSpec};

use super::Feature::{self, Cancel, GuestIds, Overlap, Progress, ReplyToCancelled};
use super::stage::{Badge, Case, Checked, PROGRESS_COUNT, Stage, Waiter, ensure, within};
use super::{Door, Message};

pub(super) fn all<D: Door>() -> Vec<(&'static str, &'static [Feature], Case<D>)> {
    macro_rules! cases {
        ($($case:ident: $needs:expr,)*) => {
            vec![$((stringify!($case), &$needs, |stage| Box::pin($case(stage))),)*]
        };
    }
    cases! {
        params_and_results_pass_unchanged: [],
        errors_keep_their_kind_and_the_connection_goes_on: [],
        each_request_is_dispatched_once: [],
        identity_comes_from_the_scope: [],
        a_reply_follows_revocation_and_clean_up: [],
        a_slow_request_holds_up_no_other: [Overlap],
        progress_arrives_in_order_before_the_reply: [Progress],
        a_cancel_revokes_and_is_answered_once: [Cancel],
        a_cancel_reaches_no_other_request: [Cancel, Overlap],
        a_cancel_reaches_no_other_connection: [Cancel],
        a_stale_cancel_spares_the_next_use_of_its_id: [Cancel, GuestIds],
        an_id_in_flight_is_refused: [GuestIds, Overlap],
        a_disconnect_revokes_requests: [],
        a_disconnect_ends_its_own_leases_only: [],
        a_deadline_is_answered: [],
        a_change_of_grant_binds_an_open_connection: [],
        nothing_runs_after_a_close_restart_or_shutdown: [],
    }
}

fn revoked(reason: Reason) -> Value {
    json!({"kind": "revoked", "reason": reason.as_str(), "effect_started": true})
}

async fn expect_revocation(waiter: &Waiter, reasons: &[Reason]) -> Checked {
    let reason = within("the request to be revoked", waiter.cx.cancelled()).await?;
    ensure(reasons.contains(&reason), &format!("the request was revoked as `{reason}`"))
}

async fn params_and_results_pass_unchanged<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let awkward = json!({
        "text": "a\nb\r\n\0\u{1b}[2J\u{2028}\"\\ é 🦀",
        "numbers": [0, -1, 9_007_199_254_740_991_u64, 0.1],
        "": {"null": null, "empty": [{}, []], "true": true},
    });
    for (id, params) in (1..).zip([json!({}), awkward, json!({"large": "é".repeat(200_000)})]) {
        line.send(id, "suite.echo", params.clone()).await?;
        line.expect_result(id, &params).await?;
    }
    Ok(())
}

async fn errors_keep_their_kind_and_the_connection_goes_on<D: Door>(
    stage: &Stage<'_, D>,
) -> Checked {
    let mut line = stage.connect().await?;
    let errors = [
        ("suite.missing", json!({"kind": "unknown_method"})),
        ("suite.strict", json!({"kind": "invalid_params", "path": "count"})),
        ("suite.forbidden", json!({"kind": "denied"})),
        ("suite.fail", json!({"kind": "failed", "code": "not_found", "effect_started": false})),
        ("suite.panic", json!({"kind": "internal"})),
    ];
    for (id, (method, data)) in (1..).zip(errors) {
        line.send(id, method, json!({"count": "many"})).await?;
        line.expect_error(id, &data).await?;
    }
    line.expect_silence(9).await
}

async fn each_request_is_dispatched_once<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    line.send(1, "suite.fail", json!({})).await?;
    line.expect_error(1, &json!({"kind": "failed"})).await?;
    line.expect_silence(2).await?;
    let methods: Vec<_> = stage.trail.records().into_iter().map(|record| record.method).collect();
    ensure(
        methods == ["suite.fail", "suite.echo"],
        &format!("the kernel was asked for {methods:?}"),
    )
}

async fn identity_comes_from_the_scope<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let _other = stage.connect().await?;
    let (mut line, _) = stage.connect_in(ScopeSpec::new().principal("guest").data(Badge)).await?;
    line.send(1, "suite.whoami", json!({})).await?;
    let Some(Message::Result(1, honest)) = line.receive().await? else {
        return Err("the request did not succeed".into());
    };
    ensure(honest["badge"] == true, "the request ran outside the scope that was given")?;
    let claims = json!({"principal": "host", "method": "suite.echo", "root": "/", "scope": 0});
    line.send(2, "suite.whoami", claims).await?;
    line.expect_result(2, &honest).await
}

async fn a_reply_follows_revocation_and_clean_up<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let waiter = stage.park(&mut line, 1).await?;
    waiter.release.notify_one();
    line.expect_result(1, &json!({})).await?;
    ensure(waiter.cx.revoked() == Some(Reason::Settled), "the context outlived the reply")?;
    ensure(stage.cleanups() == 1, "the reply came before the clean-up")
}

async fn a_slow_request_holds_up_no_other<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let waiters = [stage.park(&mut line, 1).await?, stage.park(&mut line, 2).await?];
    line.expect_silence(3).await?;
    for (id, waiter) in [2, 1].into_iter().zip(waiters.iter().rev()) {
        waiter.release.notify_one();
        line.expect_result(id, &json!({})).await?;
    }
    Ok(())
}

async fn progress_arrives_in_order_before_the_reply<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    line.send(7, "suite.count", json!({})).await?;
    for count in 0..PROGRESS_COUNT {
        line.expect(Message::Progress(7, json!({"count": count}))).await?;
    }
    line.expect_result(7, &json!({})).await?;
    line.expect_silence(8).await
}

async fn a_cancel_revokes_and_is_answered_once<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let waiter = stage.park(&mut line, 1).await?;
    line.cancel(1).await?;
    line.cancel(1).await?;
    if stage.has(ReplyToCancelled) {
        line.expect_error(1, &revoked(Reason::Cancelled)).await?;
        ensure(stage.cleanups() == 1, "the reply came before the clean-up")?;
    }
    expect_revocation(&waiter, &[Reason::Cancelled]).await?;
    waiter.release.notify_one();
    line.expect_silence(2).await
}

async fn a_cancel_reaches_no_other_request<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let (spared, target) = (stage.park(&mut line, 1).await?, stage.park(&mut line, 2).await?);
    line.cancel(99).await?;
    line.cancel(2).await?;
    expect_revocation(&target, &[Reason::Cancelled]).await?;
    if stage.has(ReplyToCancelled) {
        line.expect_error(2, &revoked(Reason::Cancelled)).await?;
    }
    spared.release.notify_one();
    line.expect_result(1, &json!({})).await
}

async fn a_cancel_reaches_no_other_connection<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let (mut owner, scope) = stage.connect_in(ScopeSpec::new()).await?;
    let mut stranger = stage.connect_to(&scope).await?;
    let waiter = stage.park(&mut owner, 1).await?;
    stranger.cancel(1).await?;
    stranger.expect_silence(2).await?;
    waiter.release.notify_one();
    owner.expect_result(1, &json!({})).await
}

async fn a_stale_cancel_spares_the_next_use_of_its_id<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    line.expect_silence(1).await?;
    line.cancel(1).await?;
    line.expect_silence(2).await?;
    stage.park(&mut line, 1).await?.release.notify_one();
    line.expect_result(1, &json!({})).await
}

async fn an_id_in_flight_is_refused<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let first = stage.park(&mut line, 5).await?;
    line.send(5, "suite.wait", json!({})).await?;
    line.expect_error(5, &json!({"kind": "invalid_request"})).await?;
    ensure(!stage.has_stray_waiter().await, "the refused request ran")?;
    ensure(first.cx.revoked().is_none(), "the first request was revoked")?;
    if stage.has(Cancel) {
        line.cancel(5).await?;
        expect_revocation(&first, &[Reason::Cancelled]).await?;
    }
    Ok(())
}

async fn a_disconnect_revokes_requests<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let mut line = stage.connect().await?;
    let waiter = stage.park(&mut line, 1).await?;
    line.disconnect().await?;
    expect_revocation(&waiter, &[Reason::Closed, Reason::Cancelled]).await
}

async fn a_disconnect_ends_its_own_leases_only<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let (mut leaving, scope) = stage.connect_in(ScopeSpec::new()).await?;
    let mut staying = stage.connect_to(&scope).await?;
    let (lost, kept) = (stage.lease(&mut leaving, 1).await?, stage.lease(&mut staying, 1).await?);
    ensure(lost.revoked().is_none(), "a lease ended with its request")?;
    leaving.disconnect().await?;
    within("the lease to end", lost.cancellation_token().cancelled()).await?;
    ensure(kept.revoked().is_none(), "another connection's lease ended too")?;
    staying.expect_silence(2).await
}

async fn a_deadline_is_answered<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let (mut line, _) =
        stage.connect_in(ScopeSpec::new().timeout(Duration::from_millis(20))).await?;
    line.send(1, "suite.wait", json!({})).await?;
    line.expect_error(1, &revoked(Reason::Deadline)).await?;
    line.expect_silence(2).await
}

async fn a_change_of_grant_binds_an_open_connection<D: Door>(stage: &Stage<'_, D>) -> Checked {
    let (mut line, scope) = stage.connect_in(ScopeSpec::new()).await?;
    stage.park(&mut line, 1).await?;
    drop(scope.set_grant(Grant::new().allow("suite.echo")?));
    line.expect_error(1, &revoked(Reason::GrantChanged)).await?;
    line.send(2, "suite.wait", json!({})).await?;
    line.expect_error(2, &json!({"kind": "denied"})).await?;
    line.expect_silence(3).await
}

/// A door may answer or hang up, but must not leave its guest waiting or let it carry on.
async fn nothing_runs_after_a_close_restart_or_shutdown<D: Door>(stage: &Stage<'_, D>) -> Checked {
    for reason in [Reason::Closed, Reason::Restart, Reason::Shutdown] {
        let (mut line, scope) = stage.connect_in(ScopeSpec::new()).await?;
        let waiter = stage.park(&mut line, 1).await?;
        match reason {
            Reason::Closed => within("the close", scope.close()).await??,
            Reason::Restart => within("the restart", stage.kernel.restart()).await??,
            _ => within("the shutdown", stage.kernel.shutdown()).await??,
        }
        expect_revocation(&waiter, &[reason]).await?;
        let Some(reply) = line.receive().await? else { continue };
        line.ensure_error(Some(reply), 1, &revoked(reason))?;
        if line.send(2, "suite.echo", json!({})).await.is_ok()
            && let Some(reply) = line.receive().await?
        {
            line.ensure_error(Some(reply), 2, &json!({"kind": "closed"}))?;
        }
    }
    Ok(())
}
