use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use tenure::{Context, ErrorKind, Handler, Reason, Request, Session, SetupError};

use crate::support::{builder, session};

fn idle(name: &str) -> Handler {
    Handler::define(name).build(|_: Context, _: Value| async { Ok(()) })
}

#[tokio::test]
async fn g11_close_shuts_admission_and_registration_before_it_is_awaited() {
    let session = session();
    let scope = session.scope().unwrap();
    let closing = session.close();
    assert_eq!(scope.call("host.ping", json!({})).await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(session.kernel().register(idle("late")).unwrap_err(), SetupError::ShutDown);
    closing.await.unwrap();
}

#[tokio::test]
async fn g05_dropping_a_session_revokes() {
    let session = session();
    let call = session.scope().unwrap().dispatch(Request::value("test.hang", json!({})));
    drop(session);
    assert_eq!(call.await.unwrap_err().reason(), Some(Reason::Shutdown));
}

#[tokio::test]
async fn g12_a_session_keeps_what_it_holds_until_a_close_has_succeeded() {
    let held = Arc::new(());
    let in_handler = held.clone();
    let holder = Handler::define("test.holder").build(move |_: Context, _: Value| {
        let count = Arc::strong_count(&in_handler);
        async move { Ok(count) }
    });
    let session = builder().0.handler(holder).build().unwrap();
    assert_eq!(session.call("test.holder", json!({})).await.unwrap(), 2);

    let runs = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    for (name, failures, runs) in [("steady", 0, runs[0].clone()), ("flaky", 1, runs[1].clone())] {
        let step = move || {
            let fails = runs.fetch_add(1, Ordering::SeqCst) < failures;
            async move { if fails { Err("the disk is full".into()) } else { Ok(()) } }
        };
        session.scope().unwrap().defer(name, step).unwrap();
    }
    let (first, joined) = tokio::join!(session.close(), session.close());
    assert_eq!(first, joined);
    assert!(first.unwrap_err().to_string().contains("`flaky` failed: the disk is full"));
    assert_eq!(Arc::strong_count(&held), 2);

    session.close().await.unwrap();
    assert_eq!(runs.map(|runs| runs.load(Ordering::SeqCst)), [1, 2]);
    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn g10_mistakes_are_errors_at_the_start() {
    let files = || Session::builder().handlers(tenure_fs::handlers());
    for (builder, complaint) in [
        (files().deny("fs.raed"), "`fs.raed` names no known method"),
        (files().allow("fs.read:"), "nothing follows the colon"),
        (files().allow("host.ping:x"), "takes no resource"),
        (files().allow("mcp.other.tool"), "no known method"),
        (files().handler(idle("fs.read")), "already registered"),
        (files().root("/no/such/folder"), "as the root folder"),
        (files().audit_log("/no/such/folder/log"), "as the audit log"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
