//! The kernel and the handlers behind a door under test, and the waits that the checks share.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use tenure_kernel::{BoxError, Context, Error, Grant, Handler, Kernel, Scope, ScopeSpec};
use tokio::sync::{Notify, mpsc};

use super::{Door, Feature, Guest, Message};
use crate::audit::AuditLog;

const PATIENCE: Duration = Duration::from_secs(30);
/// Long enough for a reply that does not wait for the clean-up to arrive before it.
const CLEANUP_TIME: Duration = Duration::from_millis(50);

pub(super) const PROGRESS_COUNT: u64 = 100;

pub(super) type Checked<T = ()> = Result<T, BoxError>;
pub(super) type Case<D> =
    for<'a> fn(&'a Fixture<'a, D>) -> Pin<Box<dyn Future<Output = Checked> + 'a>>;
type Object = Map<String, Value>;

/// Scope data, which tells one of the suite's scopes from the others.
pub(super) struct Marker;

/// A request to `suite.wait`, which has begun an effect and waits to be released.
pub(super) struct Waiter {
    pub(super) cx: Context,
    pub(super) release: Arc<Notify>,
}

#[derive(Default)]
struct Observed {
    cleanups: AtomicUsize,
    leases: Mutex<Vec<Scope>>,
}

pub(super) struct Fixture<'a, D> {
    door: &'a D,
    pub(super) kernel: Kernel,
    pub(super) audit_log: AuditLog,
    waiters: tokio::sync::Mutex<mpsc::UnboundedReceiver<Waiter>>,
    observed: Arc<Observed>,
}

/// Runs one check on a fresh fixture, and then sees that the door lets its kernel end.
pub(super) async fn run_case<D: Door>(door: &D, case: Case<D>) -> Checked {
    let fixture = Fixture::new(door)?;
    case(&fixture).await?;
    Ok(within("the shutdown", fixture.kernel.shutdown()).await??)
}

pub(super) async fn within<T>(what: &str, future: impl Future<Output = T>) -> Checked<T> {
    let timed = tokio::time::timeout(PATIENCE, future).await;
    timed.map_err(|_| format!("waited {PATIENCE:?} for {what}").into())
}

pub(super) fn ensure(holds: bool, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(problem.into()) }
}

impl<'a, D: Door> Fixture<'a, D> {
    fn new(door: &'a D) -> Checked<Self> {
        let (arrivals, waiters) = mpsc::unbounded_channel();
        let (audit_log, observed) = (AuditLog::default(), Arc::<Observed>::default());
        let grant = Grant::new().allow("suite.*")?.deny("suite.forbidden")?;
        let kernel = Kernel::builder()
            .handlers(simple_handlers())
            .handlers([wait(arrivals, observed.clone()), lease(observed.clone())])
            .root(ScopeSpec::new().grant(grant))
            .auditor(audit_log.clone())
            .build()?;
        Ok(Self { door, kernel, audit_log, waiters: waiters.into(), observed })
    }

    pub(super) fn has(&self, feature: Feature) -> bool {
        !self.door.lacks().contains(&feature)
    }

    pub(super) async fn connect(&self) -> Checked<Client<D::Guest>> {
        self.connect_in(ScopeSpec::new()).await.map(|(client, _)| client)
    }

    /// Connects beneath a new scope, which is returned too.
    pub(super) async fn connect_in(&self, spec: ScopeSpec) -> Checked<(Client<D::Guest>, Scope)> {
        let scope = self.kernel.root()?.open(spec)?;
        Ok((self.connect_to(&scope).await?, scope))
    }

    pub(super) async fn connect_to(&self, scope: &Scope) -> Checked<Client<D::Guest>> {
        let guest = within("a connection", self.door.connect(scope)).await??;
        Ok(Client { guest, has_details: self.has(Feature::ErrorDetails) })
    }

    /// Sends `suite.wait`, and returns once its body runs.
    pub(super) async fn park(&self, client: &mut Client<D::Guest>, id: u64) -> Checked<Waiter> {
        client.send(id, "suite.wait", json!({})).await?;
        let arrival =
            within("the request to start", async { self.waiters.lock().await.recv().await });
        Ok(arrival.await?.ok_or("the handler is gone")?)
    }

    /// Whether `suite.wait` has run for a request that [`park`](Self::park) did not send.
    pub(super) async fn has_stray_waiter(&self) -> bool {
        self.waiters.lock().await.try_recv().is_ok()
    }

    /// How many requests to `suite.wait` have finished their clean-up.
    pub(super) fn cleanups(&self) -> usize {
        self.observed.cleanups.load(Ordering::SeqCst)
    }

    /// Calls `suite.lease`, and returns the lease.
    pub(super) async fn lease(&self, client: &mut Client<D::Guest>, id: u64) -> Checked<Scope> {
        client.send(id, "suite.lease", json!({})).await?;
        client.expect_result(id, &json!({})).await?;
        Ok(self.observed.leases.lock().pop().ok_or("the handler made no lease")?)
    }
}

fn simple_handlers() -> [Handler; 7] {
    let echo = |_: Context, params: Object| async { Ok(params) };
    let schema = json!({"type": "object", "properties": {"count": {"type": "integer"}}});
    [
        Handler::define("suite.echo").build(echo),
        Handler::define("suite.forbidden").build(echo),
        Handler::define("suite.strict").params_schema(schema).build(echo),
        Handler::define("suite.fail").build(|_: Context, _: Object| async {
            Err::<Object, _>(Error::failed("not_found", "there is no such thing"))
        }),
        Handler::define("suite.panic").build(|_: Context, _: Object| async {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(())) as Result<Object, Error>
        }),
        Handler::define("suite.whoami").build(|cx: Context, _: Object| async move {
            let has_marker = cx.data::<Marker>().is_some();
            Ok(json!({"principal": cx.principal(), "method": cx.method(), "marker": has_marker}))
        }),
        Handler::define("suite.count").build(|cx: Context, _: Object| async move {
            for count in 0..PROGRESS_COUNT {
                cx.progress(json!({"count": count})).await?;
            }
            Ok(Object::new())
        }),
    ]
}

fn wait(arrivals: mpsc::UnboundedSender<Waiter>, observed: Arc<Observed>) -> Handler {
    Handler::define("suite.wait").build(move |cx: Context, _: Object| {
        let (arrivals, observed) = (arrivals.clone(), observed.clone());
        async move {
            cx.defer("count the clean-up", async move {
                tokio::time::sleep(CLEANUP_TIME).await;
                observed.cleanups.fetch_add(1, Ordering::SeqCst);
            })?;
            let release = Arc::new(Notify::new());
            cx.work(async {
                drop(arrivals.send(Waiter { cx: cx.clone(), release: release.clone() }));
                release.notified().await;
            })
            .await?;
            Ok(Object::new())
        }
    })
}

fn lease(observed: Arc<Observed>) -> Handler {
    Handler::define("suite.lease").build(move |cx: Context, _: Object| {
        let lease = cx.lease(ScopeSpec::new()).map(|lease| observed.leases.lock().push(lease));
        async { lease.map(|()| Object::new()) }
    })
}

/// A guest, with bounded waits and expectations.
pub(super) struct Client<G> {
    guest: G,
    has_details: bool,
}

impl<G: Guest> Client<G> {
    pub(super) async fn send(&mut self, id: u64, method: &str, params: Value) -> Checked {
        within("a request to be sent", self.guest.send(id, method, params)).await?
    }

    pub(super) async fn cancel(&mut self, id: u64) -> Checked {
        within("a cancel to be sent", self.guest.cancel(id)).await?
    }

    pub(super) async fn receive(&mut self) -> Checked<Option<Message>> {
        within("a message", self.guest.receive()).await?
    }

    pub(super) async fn disconnect(self) -> Checked {
        within("the disconnection", self.guest.disconnect()).await
    }

    pub(super) async fn expect(&mut self, expected: Message) -> Checked {
        let message = self.receive().await?;
        let problem =
            format!("expected {}, got {}", brief(Some(&expected)), brief(message.as_ref()));
        ensure(message == Some(expected), &problem)
    }

    pub(super) async fn expect_result(&mut self, id: u64, result: &Value) -> Checked {
        self.expect(Message::Result(id, result.clone())).await
    }

    pub(super) async fn expect_error(&mut self, id: u64, data: &Value) -> Checked {
        let message = self.receive().await?;
        self.ensure_error(message, id, data)
    }

    /// The error must have each member of `data` that the protocol can carry, and may have more.
    pub(super) fn ensure_error(&self, message: Option<Message>, id: u64, data: &Value) -> Checked {
        let mut members = data.as_object().into_iter().flatten();
        let fits = matches!(&message, Some(Message::Error(to, got)) if *to == id
            && members.all(|(key, value)| got[key] == *value || (key != "kind" && !self.has_details)));
        ensure(fits, &format!("expected Error({id}, {data}), got {}", brief(message.as_ref())))
    }

    /// A round trip, whose reply must be the next message: nothing else was on its way.
    pub(super) async fn expect_silence(&mut self, id: u64) -> Checked {
        let params = json!({"after": id});
        self.send(id, "suite.echo", params.clone()).await?;
        self.expect_result(id, &params).await
    }
}

fn brief(message: Option<&Message>) -> String {
    let text = match message {
        Some(Message::Progress(id, value)) => format!("Progress({id}, {value})"),
        Some(Message::Result(id, value)) => format!("Result({id}, {value})"),
        Some(Message::Error(id, value)) => format!("Error({id}, {value})"),
        None => "a hang-up".to_owned(),
    };
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}
