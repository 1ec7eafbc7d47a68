//! The kernel's spans, as an OpenTelemetry exporter gets them.
//!
//! It is a program of its own: `tracing` turns a span off for all threads if the first to reach it has
//! no subscriber.

use std::future::pending;
use std::sync::{Arc, Mutex};

use opentelemetry::trace::{SpanId, Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use serde_json::{Value, json};
use tenure::{Context, Error, Handler, Request, ScopeSpec, Session};
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

#[derive(Clone, Debug, Default)]
struct Ended(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Ended {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

impl Ended {
    fn take(&self) -> Vec<SpanData> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn attributes(span: &SpanData, keys: &[&str]) -> Value {
    let find = |key| span.attributes.iter().find(|it| it.key.as_str() == key);
    keys.iter().map(|key| find(*key).map(|it| it.value.to_string())).collect()
}

fn session() -> Session {
    let hang =
        |name| Handler::define(name).build(|_: Context, _: Value| pending::<Result<(), _>>());
    let fail = Handler::define("t.fail").build(|cx: Context, secret: String| async move {
        cx.effect(async {}).await?;
        Err::<(), _>(Error::failed("broken", secret))
    });
    let serve = Handler::define("t.serve").build(|cx: Context, secret: String| async move {
        cx.defer("tidy", async { tracing::info!("tidied") })?;
        let lease = cx.lease(ScopeSpec::new())?;
        let call = lease.dispatch(Request::value("t.hang", json!(null)));
        lease.spawn(async move { (call.await, cx) })?;
        Ok(secret)
    });
    let handlers = [hang("t.hang"), hang("t.denied"), fail, serve];
    Session::builder().handlers(handlers).allow("t.*").deny("t.denied").build().unwrap()
}

#[tokio::test]
async fn g14_a_span_has_the_outcome_and_no_payload_and_ends_with_its_request() {
    let ended = Ended::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(ended.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let session = session();
    let scope = session.scope().unwrap();

    let keys = ["outcome", "reason", "decision", "effect_started", "error.type", "rpc.method"];
    for (method, name, expected) in [
        ("t.fail", "t.fail", json!(["failed", null, "allow", "true", "broken", "t.fail"])),
        ("t.denied", "t.denied", json!(["denied", null, "deny", "false", "denied", "t.denied"])),
        (
            "t.hang",
            "t.hang",
            json!(["revoked", "cancelled", "allow", "false", "revoked", "t.hang"]),
        ),
        (
            "t.made_up",
            "request",
            json!(["unknown_method", null, null, "false", "unknown_method", null]),
        ),
    ] {
        let call = scope.dispatch(Request::value(method, json!("hunter2")));
        call.cancel();
        call.await.unwrap_err();
        let [span] = &ended.take()[..] else { panic!("{method} has not one span") };
        assert_eq!((&*span.name, attributes(span, &keys)), (name, expected));
        assert!(
            matches!(span.status, Status::Error { .. }) && !format!("{span:?}").contains("hunter2")
        );
    }

    let call = session.call("t.serve", json!("hunter2"));
    call.instrument(tracing::info_span!("turn")).await.unwrap();
    let [span, turn] = &ended.take()[..] else { panic!("the lease keeps the spans open") };
    assert_eq!(attributes(span, &keys), json!(["ok", null, "allow", "false", null, "t.serve"]));
    assert_eq!((span.parent_span_id, &span.status), (turn.span_context.span_id(), &Status::Unset));
    assert_eq!(Vec::from_iter(span.events.iter().map(|event| &*event.name)), ["tidied"]);
    assert!(!format!("{span:?}").contains("hunter2"));

    session.close().await.unwrap();
    let [leased] = &ended.take()[..] else { panic!("the lease's request has not one span") };
    assert_eq!((&*leased.name, leased.parent_span_id), ("t.hang", SpanId::INVALID));
}
