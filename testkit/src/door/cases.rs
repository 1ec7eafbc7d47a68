//! What every door must do.

use std::time::Duration;

use serde_json::{Value, json};
use tenure_kernel::{Grant, Reason, ScopeSpec};

use super::Feature::{self, Cancel, GuestIds, Overlap, Progress, ReplyToCancelled};
use super::fixture::{Case, Checked, Fixture, Marker, PROGRESS_COUNT, Waiter, ensure, within};
use super::{Door, Message};

pub(super) fn all<D: Door>() -> Vec<(&'static str, &'static [Feature], Case<D>)> {
    macro_rules! cases {
        ($($case:ident: $needs:expr,)*) => {
            vec![$((stringify!($case), &$needs, |fixture| Box::pin($case(fixture))),)*]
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

async fn params_and_results_pass_unchanged<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let awkward = json!({
        "text": "a\nb\r\n\0\u{1b}[2J\u{2028}\"\\ é 🦀",
        "numbers": [0, -1, 9_007_199_254_740_991_u64, 0.1],
        "": {"null": null, "empty": [{}, []], "true": true},
    });
    for (id, params) in (1..).zip([json!({}), awkward, json!({"large": "é".repeat(200_000)})]) {
        client.send(id, "suite.echo", params.clone()).await?;
        client.expect_result(id, &params).await?;
    }
    Ok(())
}

async fn errors_keep_their_kind_and_the_connection_goes_on<D: Door>(
    fixture: &Fixture<'_, D>,
) -> Checked {
    let mut client = fixture.connect().await?;
    let errors = [
        ("suite.missing", json!({"kind": "unknown_method"})),
        ("suite.strict", json!({"kind": "invalid_params", "path": "count"})),
        ("suite.forbidden", json!({"kind": "denied"})),
        ("suite.fail", json!({"kind": "failed", "code": "not_found", "effect_started": false})),
        ("suite.panic", json!({"kind": "internal"})),
    ];
    for (id, (method, data)) in (1..).zip(errors) {
        client.send(id, method, json!({"count": "many"})).await?;
        client.expect_error(id, &data).await?;
    }
    client.expect_silence(9).await
}

async fn each_request_is_dispatched_once<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    client.send(1, "suite.fail", json!({})).await?;
    client.expect_error(1, &json!({"kind": "failed"})).await?;
    client.expect_silence(2).await?;
    let methods: Vec<_> =
        fixture.audit_log.records().into_iter().map(|record| record.method).collect();
    ensure(
        methods == ["suite.fail", "suite.echo"],
        &format!("the kernel was asked for {methods:?}"),
    )
}

async fn identity_comes_from_the_scope<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let _other = fixture.connect().await?;
    let (mut client, _) =
        fixture.connect_in(ScopeSpec::new().principal("guest").data(Marker)).await?;
    client.send(1, "suite.whoami", json!({})).await?;
    let Some(Message::Result(1, honest)) = client.receive().await? else {
        return Err("the request did not succeed".into());
    };
    ensure(honest["marker"] == true, "the request ran outside the scope that was given")?;
    let claims = json!({"principal": "host", "method": "suite.echo", "root": "/", "scope": 0});
    client.send(2, "suite.whoami", claims).await?;
    client.expect_result(2, &honest).await
}

async fn a_reply_follows_revocation_and_clean_up<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let waiter = fixture.park(&mut client, 1).await?;
    waiter.release.notify_one();
    client.expect_result(1, &json!({})).await?;
    ensure(waiter.cx.revoked() == Some(Reason::Settled), "the context outlived the reply")?;
    ensure(fixture.cleanups() == 1, "the reply came before the clean-up")
}

async fn a_slow_request_holds_up_no_other<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let waiters = [fixture.park(&mut client, 1).await?, fixture.park(&mut client, 2).await?];
    client.expect_silence(3).await?;
    for (id, waiter) in [2, 1].into_iter().zip(waiters.iter().rev()) {
        waiter.release.notify_one();
        client.expect_result(id, &json!({})).await?;
    }
    Ok(())
}

async fn progress_arrives_in_order_before_the_reply<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    client.send(7, "suite.count", json!({})).await?;
    for count in 0..PROGRESS_COUNT {
        client.expect(Message::Progress(7, json!({"count": count}))).await?;
    }
    client.expect_result(7, &json!({})).await?;
    client.expect_silence(8).await
}

async fn a_cancel_revokes_and_is_answered_once<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let waiter = fixture.park(&mut client, 1).await?;
    client.cancel(1).await?;
    client.cancel(1).await?;
    if fixture.has(ReplyToCancelled) {
        client.expect_error(1, &revoked(Reason::Cancelled)).await?;
        ensure(fixture.cleanups() == 1, "the reply came before the clean-up")?;
    }
    expect_revocation(&waiter, &[Reason::Cancelled]).await?;
    waiter.release.notify_one();
    client.expect_silence(2).await
}

async fn a_cancel_reaches_no_other_request<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let (spared, target) =
        (fixture.park(&mut client, 1).await?, fixture.park(&mut client, 2).await?);
    client.cancel(99).await?;
    client.cancel(2).await?;
    expect_revocation(&target, &[Reason::Cancelled]).await?;
    if fixture.has(ReplyToCancelled) {
        client.expect_error(2, &revoked(Reason::Cancelled)).await?;
    }
    spared.release.notify_one();
    client.expect_result(1, &json!({})).await
}

async fn a_cancel_reaches_no_other_connection<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let (mut owner, scope) = fixture.connect_in(ScopeSpec::new()).await?;
    let mut stranger = fixture.connect_to(&scope).await?;
    let waiter = fixture.park(&mut owner, 1).await?;
    stranger.cancel(1).await?;
    stranger.expect_silence(2).await?;
    waiter.release.notify_one();
    owner.expect_result(1, &json!({})).await
}

async fn a_stale_cancel_spares_the_next_use_of_its_id<D: Door>(
    fixture: &Fixture<'_, D>,
) -> Checked {
    let mut client = fixture.connect().await?;
    client.expect_silence(1).await?;
    client.cancel(1).await?;
    client.expect_silence(2).await?;
    fixture.park(&mut client, 1).await?.release.notify_one();
    client.expect_result(1, &json!({})).await
}

async fn an_id_in_flight_is_refused<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let first = fixture.park(&mut client, 5).await?;
    client.send(5, "suite.wait", json!({})).await?;
    client.expect_error(5, &json!({"kind": "invalid_request"})).await?;
    ensure(!fixture.has_stray_waiter().await, "the refused request ran")?;
    ensure(first.cx.revoked().is_none(), "the first request was revoked")?;
    if fixture.has(Cancel) {
        client.cancel(5).await?;
        expect_revocation(&first, &[Reason::Cancelled]).await?;
    }
    Ok(())
}

async fn a_disconnect_revokes_requests<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let mut client = fixture.connect().await?;
    let waiter = fixture.park(&mut client, 1).await?;
    client.disconnect().await?;
    expect_revocation(&waiter, &[Reason::Closed, Reason::Cancelled]).await
}

async fn a_disconnect_ends_its_own_leases_only<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let (mut leaving, scope) = fixture.connect_in(ScopeSpec::new()).await?;
    let mut staying = fixture.connect_to(&scope).await?;
    let (lost, kept) =
        (fixture.lease(&mut leaving, 1).await?, fixture.lease(&mut staying, 1).await?);
    ensure(lost.revoked().is_none(), "a lease ended with its request")?;
    leaving.disconnect().await?;
    within("the lease to end", lost.cancellation_token().cancelled()).await?;
    ensure(kept.revoked().is_none(), "another connection's lease ended too")?;
    staying.expect_silence(2).await
}

async fn a_deadline_is_answered<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let (mut client, _) =
        fixture.connect_in(ScopeSpec::new().timeout(Duration::from_millis(20))).await?;
    client.send(1, "suite.wait", json!({})).await?;
    client.expect_error(1, &revoked(Reason::Deadline)).await?;
    client.expect_silence(2).await
}

async fn a_change_of_grant_binds_an_open_connection<D: Door>(fixture: &Fixture<'_, D>) -> Checked {
    let (mut client, scope) = fixture.connect_in(ScopeSpec::new()).await?;
    fixture.park(&mut client, 1).await?;
    drop(scope.set_grant(Grant::new().allow("suite.echo")?));
    client.expect_error(1, &revoked(Reason::GrantChanged)).await?;
    client.send(2, "suite.wait", json!({})).await?;
    client.expect_error(2, &json!({"kind": "denied"})).await?;
    client.expect_silence(3).await
}

/// A door may answer or hang up, but must not leave its guest waiting or let it carry on.
async fn nothing_runs_after_a_close_restart_or_shutdown<D: Door>(
    fixture: &Fixture<'_, D>,
) -> Checked {
    for reason in [Reason::Closed, Reason::Restart, Reason::Shutdown] {
        let (mut client, scope) = fixture.connect_in(ScopeSpec::new()).await?;
        let waiter = fixture.park(&mut client, 1).await?;
        match reason {
            Reason::Closed => within("the close", scope.close()).await??,
            Reason::Restart => within("the restart", fixture.kernel.restart()).await??,
            _ => within("the shutdown", fixture.kernel.shutdown()).await??,
        }
        expect_revocation(&waiter, &[reason]).await?;
        let Some(reply) = client.receive().await? else { continue };
        client.ensure_error(Some(reply), 1, &revoked(reason))?;
        if client.send(2, "suite.echo", json!({})).await.is_ok()
            && let Some(reply) = client.receive().await?
        {
            client.ensure_error(Some(reply), 2, &json!({"kind": "closed"}))?;
        }
    }
    Ok(())
}
