use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::grant::Subject;
use crate::request::{self, RequestNode};
use crate::scope::Origin;
use crate::tree::{InEffect, Step};
use crate::{
    Authority, Call, CancellationToken, Error, Handler, Limits, Meter, Reason, Request, RequestId,
    Reservation, Resource, Scope, ScopeId, ScopeSpec, Task, TokenCap, provider,
};

/// The authority of one request. Only the kernel makes one.
///
/// It dies when the request settles, is cancelled, or loses its scope; so does every clone. From
/// then on each method that would start something returns a `revoked` error.
///
/// ```
/// use serde_json::json;
/// use tenure_kernel::{Context, Handler, Kernel, Reason};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tenure_kernel::BoxError> {
/// let (keep, kept) = std::sync::mpsc::channel();
/// let save = Handler::define("notes.save").needs_no_rule().build(move |cx: Context, _: String| {
///     keep.send(cx.clone()).unwrap();
///     async move { cx.effect(async { "saved" }).await }
/// });
/// let kernel = Kernel::builder().handler(save).build()?;
/// assert_eq!(kernel.root()?.call("notes.save", json!("a note")).await?, "saved");
///
/// let late = kept.recv()?.effect(async { "too late" }).await;
/// assert_eq!(late.unwrap_err().reason(), Some(Reason::Settled));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) Arc<RequestNode>);

/// Starting things.
impl Context {
    /// Runs a short section that commits a change, such as a rename.
    ///
    /// It starts only while the context is live. Once started it finishes, even if the request is
    /// revoked meanwhile, and the reply waits for it and says that an effect had begun.
    pub async fn effect<F: Future>(&self, effect: F) -> Result<F::Output, Error> {
        let _guard = self.0.track("an effect is still running")?;
        self.0.begin_effect()?;
        let _inside = InEffect::enter();
        let _observed = self.data().map(crate::EffectObserver::begin);
        Ok(effect.await)
    }

    /// As [`effect`](Self::effect), for code that blocks. It runs on the blocking pool, and starts
    /// only if the context is still live when it gets a thread.
    pub async fn blocking_effect<T: Send + 'static>(
        &self,
        effect: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let request = self.0.clone();
        let effect = move || {
            request.begin_effect()?;
            let _observed = request.scope.data().map(crate::EffectObserver::begin);
            Ok(effect())
        };
        let _inside = InEffect::enter();
        self.0.blocking("an effect is still running", effect).await?
    }

    /// Runs long work that changes things, such as a call to another service. It counts as an
    /// effect begun, but revocation drops it at once, or as soon as an [effect](Self::effect)
    /// inside it has finished.
    pub async fn work<F: Future>(&self, work: F) -> Result<F::Output, Error> {
        let guard = self.0.track("an effect is starting")?;
        self.0.begin_effect()?;
        drop(guard);
        let _observed = self.data().map(crate::EffectObserver::begin);
        self.0.until_revoked(work).await
    }

    /// Runs code that blocks and changes nothing, on the blocking pool. The reply waits for it, so
    /// a long loop should give up when [`revoked`](Self::revoked) says so.
    pub async fn blocking<T: Send + 'static>(
        &self,
        code: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.0.blocking("blocking work is still running", code).await
    }

    /// Runs a task that ends with this request: revocation drops it, unless it is inside an effect.
    pub fn spawn<F>(&self, task: F) -> Result<Task<F::Output>, Error>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.0.spawn(task)
    }

    /// Adds clean-up that runs however the request ends, newest first, before the reply.
    ///
    /// It is accepted for as long as anything of the request's still runs, so an effect can defer
    /// its own undoing without a race against revocation.
    pub fn defer(
        &self,
        name: impl Into<String>,
        cleanup: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Error> {
        self.0.defer(Step::once(name.into(), cleanup)?)
    }

    /// Adds clean-up that runs when the [caller](Self::caller)'s scope ends, for something that its
    /// requests share. Unlike a [lease](Self::lease), it stays if this request fails.
    pub fn defer_to_scope(
        &self,
        name: impl Into<String>,
        cleanup: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Error> {
        self.ensure_live()?;
        self.0.scope.caller().defer(Step::once(name.into(), cleanup)?)
    }

    /// As [`defer_to_scope`](Self::defer_to_scope), for the [principal's](Self::principal_scope).
    pub fn defer_to_principal(
        &self,
        name: impl Into<String>,
        cleanup: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Error> {
        self.ensure_live()?;
        self.0.scope.of_principal().defer(Step::once(name.into(), cleanup)?)
    }

    /// Calls another method, under the same scope's authority. It ends with this request.
    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Error> {
        self.dispatch(Request::value(method, params)).await?.into_value()
    }

    /// Starts a nested call, as [`Scope::dispatch`] starts a request.
    pub fn dispatch(&self, request: Request<'_>) -> Call {
        request::dispatch(&self.0.scope, Some(&self.0), request)
    }

    /// Opens a scope for work that should outlive this request. It belongs to the [caller](Self::caller).
    ///
    /// It is provisional until the outermost request succeeds, and is closed if any request on the
    /// way there does not. Later it is revoked if a grant stops allowing this request.
    pub fn lease(&self, spec: ScopeSpec) -> Result<Scope, Error> {
        self.0.lease(self.0.scope.caller(), spec).map(Scope)
    }

    /// As [`lease`](Self::lease), but it belongs to `owner`, and so can outlive the caller's scope.
    pub fn lease_in(&self, owner: &Scope, spec: ScopeSpec) -> Result<Scope, Error> {
        self.0.lease(&owner.0, spec).map(Scope)
    }

    /// Opens a scope that ends with this request, along with any lease made in it.
    pub fn open_scope(&self, spec: ScopeSpec) -> Result<Scope, Error> {
        self.0.scope.open(spec, Origin::Request(self.0.clone())).map(Scope)
    }
}

/// Authority.
impl Context {
    /// Takes one more resource through the grants and gates, for a need found only as the body
    /// runs.
    pub async fn authorize(&self, resource: Resource) -> Result<(), Error> {
        self.ensure_live()?;
        let subjects = [Subject::One(resource)];
        let ask = self.0.check_grants(&subjects)?;
        if let Some(ask) = self.0.check_gates(&subjects, ask).await? {
            self.0.ask_approver(&subjects, ask).await?;
        }
        self.ensure_live()
    }

    /// Has the approver agree to `resource`, which no rule can do in its place. A no, or the lack
    /// of an approver, is a `denied` error.
    pub async fn confirm(&self, resource: Resource) -> Result<(), Error> {
        self.0.confirm(resource).await
    }

    /// Revokes this request, and the leases that it makes from now on, as soon as a change of the
    /// grants makes `holds` false. This is for what was derived from the
    /// [authority](Self::authority) and cannot be taken back, such as a sandbox.
    ///
    /// A change since the request began counts too. `holds` runs in the call that changes a grant,
    /// so it must not block.
    pub fn rely_on(
        &self,
        holds: impl Fn(&Authority) -> bool + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.0.rely_on(Arc::new(holds))
    }

    /// Whether the grants allow `resource` outright. It asks no gate and is not audited: this is
    /// for leaving things out of a [filtered](crate::Resolved::filtered) listing.
    ///
    /// Once the approver has said yes to such a listing, or to a resource that it
    /// [authorized](Self::authorize), the ask rules that asked no longer hold anything back from
    /// it. Every other ask rule does.
    pub fn allows(&self, resource: &Resource) -> bool {
        self.0.allows(resource) && self.revoked().is_none()
    }

    /// The grants that bind this request now.
    pub fn authority(&self) -> Authority {
        self.0.authority().into_owned()
    }

    /// As [the kernel's](crate::Kernel::validate_rule), for a rule that the caller has written.
    pub fn validate_rule(&self, rule: &crate::Rule) -> Result<(), crate::RuleError> {
        self.0.scope.core.registry.validate([rule])
    }

    /// The handlers that this request's scope could be allowed to call, by name.
    pub fn capabilities(&self) -> Vec<Handler> {
        self.0.scope.capabilities()
    }

    /// As [`Scope::handler`].
    pub fn handler(&self, name: &str) -> Option<Handler> {
        Scope(self.0.scope.clone()).handler(name)
    }

    /// As [`Scope::discover`], for this request's scope, and only while the context is live.
    pub async fn discover(&self) -> Result<(), Error> {
        self.discover_starting_with("").await
    }

    /// As [`discover`](Self::discover), for the methods that begin with `start`, such as `mcp.git.`.
    /// It waits for no other provider.
    pub async fn discover_starting_with(&self, start: &str) -> Result<(), Error> {
        provider::discover(&self.0.scope, &*self.0, start).await;
        self.ensure_live()
    }

    /// What the tightest budget from this request's scope up has left; `None` if there is none.
    pub fn remaining(&self, meter: Meter) -> Option<u64> {
        Scope(self.0.scope.clone()).remaining(meter)
    }

    /// As [`Scope::tokens_spent`], for the [caller](Self::caller)'s scope.
    pub fn tokens_spent(&self) -> u64 {
        self.0.scope.caller().tokens_spent.total()
    }

    /// As [`Scope::cap_tokens`], for the [caller](Self::caller)'s scope.
    pub fn cap_tokens(&self, tokens: u64, purpose: &'static str) -> Result<TokenCap, Error> {
        self.ensure_live()?;
        Ok(Scope(self.0.scope.caller().clone()).cap_tokens(tokens, purpose))
    }

    /// Sets `amount` aside in every budget for `meter` from this request's scope up.
    pub fn reserve(&self, meter: Meter, amount: u64) -> Result<Reservation, Error> {
        self.ensure_live()?;
        Reservation::take(&self.0.scope, meter, amount)
    }
}

/// About the request.
impl Context {
    /// Tells [inspection](Scope::inspect) of something that the request owns, such as a process.
    pub fn label(&self, label: impl Into<String>) {
        self.0.add_label(label.into());
    }

    /// Puts the exit code of a program that this request ran in its last audit record.
    pub fn audit_exit_code(&self, code: i32) {
        self.0.details(|details| details.exit_code = Some(code));
    }

    /// This request as a gate would see it, with the resources judged so far. It tells a door's own
    /// handler [which](crate::Action::tag_at) of the guest's requests it is part of.
    pub fn action(&self) -> crate::Action {
        self.0.action(self.0.resources())
    }

    /// The request's id, which also names its scope.
    pub fn id(&self) -> RequestId {
        self.0.id
    }

    /// The scope to keep a caller's state by: the request's own, or the
    /// [single caller](ScopeSpec::single_caller) that this is a channel of.
    pub fn caller(&self) -> ScopeId {
        self.0.scope.caller().id
    }

    /// The scope that named the [principal](Self::principal), or else the root scope.
    pub fn principal_scope(&self) -> ScopeId {
        self.0.scope.of_principal().id
    }

    /// The kernel's limits, such as the grace that clean-up must fit in.
    pub fn limits(&self) -> &Limits {
        &self.0.scope.core.limits
    }

    /// The method that was called.
    pub fn method(&self) -> &str {
        self.0.handler().name()
    }

    /// Who is asking. It comes from the scope; nothing in a request can set it.
    pub fn principal(&self) -> &str {
        &self.0.scope.principal
    }

    /// The host's value of type `T` for this request's scope, or the nearest above it.
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.0.scope.data()
    }
}

/// Revocation.
impl Context {
    /// Why the context is dead, if it is.
    pub fn revoked(&self) -> Option<Reason> {
        self.0.reason()
    }

    /// A `revoked` error, if the context is dead.
    pub fn ensure_live(&self) -> Result<(), Error> {
        self.0.ensure_live()
    }

    /// Has the default [timeout](Limits::timeout) count from the end of a `wait` that begins now, for
    /// work that is still getting on, such as a stream. A timeout that somebody chose stays as it is.
    /// The handler must bound such work itself.
    pub fn renew_deadline(&self, wait: Duration) {
        // An `Instant` cannot be any distance away.
        let wait = wait.min(Duration::from_secs(u32::MAX.into()));
        self.0.details(|details| details.renewed = Some(tokio::time::Instant::now() + wait));
    }

    /// Waits until the context is dead. The body and its tasks have no need of this, since
    /// revocation drops them; it is for code that the kernel does not own.
    pub async fn cancelled(&self) -> Reason {
        self.cancellation_token().cancelled_owned().await;
        self.revoked().unwrap_or(Reason::Cancelled)
    }

    /// A token that is cancelled when the context dies. Cancelling it revokes nothing.
    pub fn cancellation_token(&self) -> CancellationToken {
        self.0.token()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("id", &format_args!("{}", self.id()))
            .field("method", &self.method())
            .field("revoked", &self.revoked())
            .finish()
    }
}

/// What a [resolve step](crate::Definition::resolve) gets: it can look, but start no effect.
#[derive(Clone, Debug)]
pub struct Probe(pub(crate) Context);

impl Probe {
    /// As [`Context::blocking`].
    pub async fn blocking<T: Send + 'static>(
        &self,
        code: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.0.blocking(code).await
    }

    /// As [`Context::id`].
    pub fn id(&self) -> RequestId {
        self.0.id()
    }

    /// The handler whose step this is, to ask the [grants](Authority::check) about.
    pub fn handler(&self) -> &Handler {
        self.0.0.handler()
    }

    /// As [`Context::caller`].
    pub fn caller(&self) -> ScopeId {
        self.0.caller()
    }

    /// As [`Context::principal`].
    pub fn principal(&self) -> &str {
        self.0.principal()
    }

    /// As [`Context::data`].
    pub fn data<T: Any>(&self) -> Option<&T> {
        self.0.data()
    }

    /// As [`Context::authority`].
    pub fn authority(&self) -> Authority {
        self.0.authority()
    }

    /// As [`Context::ensure_live`].
    pub fn ensure_live(&self) -> Result<(), Error> {
        self.0.ensure_live()
    }
}
