use std::io;

use crate::support::*;

#[test]
fn each_kind_has_its_name_and_code_on_the_wire() {
    for (kind, name, code) in [
        (ErrorKind::ParseError, "parse_error", -32700),
        (ErrorKind::InvalidRequest, "invalid_request", -32600),
        (ErrorKind::UnknownMethod, "unknown_method", -32601),
        (ErrorKind::InvalidParams, "invalid_params", -32602),
        (ErrorKind::Internal, "internal", -32603),
        (ErrorKind::Revoked, "revoked", -32800),
        (ErrorKind::Failed, "failed", -32000),
        (ErrorKind::Denied, "denied", -32001),
        (ErrorKind::Busy, "busy", -32002),
        (ErrorKind::TooLarge, "too_large", -32003),
        (ErrorKind::OverBudget, "over_budget", -32004),
        (ErrorKind::Closed, "closed", -32005),
    ] {
        let error = Error::new(kind, "why");
        assert_eq!(json!(error), json!({"code": code, "message": "why", "data": {"kind": name}}));
        assert_eq!(format!("{kind}: {error}"), format!("{name}: why"));
    }
}

#[apply(paused_test)]
async fn each_reason_has_its_name_and_its_explanation() {
    let expected = [
        ("cancelled", "it was cancelled"),
        ("closed", "its scope was closed"),
        ("settled", "it has already ended"),
        ("deadline", "it passed its deadline; raise the timeout to give it longer"),
        ("restart", "the host restarted"),
        ("shutdown", "the host shut down"),
        ("budget", "a budget was overspent"),
        ("grant_changed", "the grant no longer allows it"),
        ("removed", "its handler was removed"),
    ];
    assert_eq!(Reason::ALL.len(), expected.len());
    let (_kernel, root) = boot(builder());
    for (reason, (name, why)) in Reason::ALL.iter().zip(expected) {
        let request = root.park();
        request.call.revoker().revoke(*reason);
        let data = json!({"kind": "revoked", "reason": name, "effect_started": false});
        let message = format!("the request was revoked: {why}");
        assert_eq!(
            json!(request.error().await),
            json!({"code": -32800, "message": message, "data": data})
        );
        assert_eq!(reason.to_string(), name);
    }
    root.revoke(Reason::Restart);
    assert_eq!(root.ping().await.unwrap_err().message(), "admission is closed: the host restarted");
}

#[apply(paused_test)]
async fn g06_g09_a_handler_cannot_set_what_the_kernel_says_of_its_request() {
    let (_kernel, root) = boot(builder());
    let call = root.start(|cx| async move {
        cx.effect(async {}).await?;
        cx.defer("step", async { blow_up() })?;
        let keys = ["kind", "reason", "effect_started", "unfinished", "line"];
        Err(keys.iter().fold(Error::failed("stale", "why"), |error, key| error.with(key, 3)))
    });
    let data = json!({
        "kind": "failed",
        "code": "stale",
        "line": 3,
        "effect_started": true,
        "unfinished": ["request 1.1 for test.run: clean-up `step` panicked"],
    });
    assert_eq!(json!(call.await.unwrap_err())["data"], data);
}

#[test]
fn a_detail_that_came_as_text_is_sent_as_it_is_but_on_one_line() {
    let text = serde_json::from_str("[\r\n123456789012345678901,1.10]").unwrap();
    let error = Error::denied("no").with_raw("a", text).with_raw("kind", text);
    assert_eq!(error.detail("a").unwrap()[1], 1.1);
    let sent = |error: &Error| serde_json::to_string(error).unwrap();
    assert!(sent(&error).ends_with(r#"{"kind":"denied","a":[  123456789012345678901,1.10]}}"#));
    assert!(sent(&error.with("a", 2)).ends_with(r#""a":2}}"#));
}

#[test]
fn an_io_error_becomes_a_failure_with_a_code() {
    for (kind, code) in [
        (io::ErrorKind::NotFound, "not_found"),
        (io::ErrorKind::PermissionDenied, "permission_denied"),
        (io::ErrorKind::AlreadyExists, "already_exists"),
        (io::ErrorKind::BrokenPipe, "io"),
    ] {
        assert_eq!(Error::from(io::Error::new(kind, "why")), Error::failed(code, "why"));
    }
    assert_eq!(Error::denied("why").code(), None);
}

#[test]
fn another_error_keeps_its_causes_and_one_of_ours_keeps_its_kind() {
    #[derive(Debug, thiserror::Error)]
    #[error("cannot load it")]
    struct Load(#[source] BoxError);

    let error = Error::other(Load("the disk is gone".into()));
    assert_error(&error, ErrorKind::Failed, "cannot load it: the disk is gone");
    assert_eq!(Error::other(Load(Error::denied("no").into())), Error::denied("no"));
}

#[apply(paused_test)]
async fn an_error_debug_prints_only_what_is_set() {
    let (_kernel, root) = boot(builder());
    assert_eq!(format!("{:?}", Error::denied("no\n")), r#"Denied { message: "no\n" }"#);
    assert_eq!(
        format!("{:?}", root.park().fail().await),
        r#"Failed { message: "it broke", code: "broken", effect_started: false }"#
    );
}

#[test]
fn an_abridged_error_keeps_only_its_kind_and_the_start_of_its_code_and_message() {
    let brief = Error::failed("broken", "é".repeat(301)).with("more", "text").abridged();
    assert_error(&brief, ErrorKind::Failed, &format!("{}…", "é".repeat(300)));
    assert_eq!((brief.code(), brief.detail("more")), (Some("broken"), None));
}

#[test]
fn a_reasons_name_is_the_one_on_the_wire() {
    for reason in Reason::ALL {
        assert_eq!(json!(reason), reason.as_str());
    }
}
