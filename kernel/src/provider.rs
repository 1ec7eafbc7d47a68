//! Methods that come and go while the kernel runs, such as the tools of another server.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, select};

use crate::grant::is_method_name;
use crate::lifecycle::Lifecycle;
use crate::scope::ScopeNode;
use crate::tree::{Node, catch_panic};
use crate::{Assets, Error, Handler, Reason, Registration, Rule, Scope, SetupError};

/// The source of the methods beneath one prefix. Rules may name any method there, known or not.
///
/// Its handlers come from the factory and take the one path through the kernel, like all others.
///
/// ```
/// use serde_json::json;
/// use tenure_kernel::{
///     Context, Grant, Handler, Kernel, Provider, Registrar, ScopeSpec, SetupError,
/// };
///
/// struct Plugin;
///
/// impl Provider for Plugin {
///     fn prefix(&self) -> &str {
///         "plugin"
///     }
///
///     fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
///         let echo = |_: Context, text: String| async { Ok(text) };
///         registrar.register(Handler::define("plugin.echo").build(echo)).map(drop)
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tenure_kernel::BoxError> {
/// let grant = Grant::new().allow("plugin.echo")?.allow("plugin.not_there_yet")?;
/// let kernel = Kernel::builder().provider(Plugin).root(ScopeSpec::new().grant(grant)).build()?;
/// assert_eq!(kernel.root()?.call("plugin.echo", json!("hi")).await?, "hi");
/// # Ok(()) }
/// ```
pub trait Provider: Send + Sync + 'static {
    /// Such as `mcp.git`, for the methods `mcp.git.*`.
    fn prefix(&self) -> &str;

    /// Called once, as the kernel is built. Keep `registrar` to register handlers later.
    fn attach(&self, registrar: Registrar) -> Result<(), SetupError>;

    /// The files and secrets that it relies on, for the host to keep from guests.
    fn assets(&self) -> Assets {
        Assets::new()
    }

    /// A handler named `method`, for one request to a method that is not registered. It lets a
    /// provider start on first use: its body runs only once grants and gates have passed it.
    ///
    /// It is the stand-in that is judged, so give it the real handler's permission. It is made
    /// before that, for anybody who asks, so making it must be cheap and start nothing. No
    /// [`Registration`] reaches its request, and a method that was removed gets one too.
    fn stand_in(&self, method: &str) -> Option<Handler> {
        let _ = method;
        None
    }

    /// Registers what it has to offer, before a [listing](Scope::discover). It must bound its own
    /// wait, and may be dropped at any point.
    fn discover(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// A [`Provider`]'s way into its kernel. It does not keep the kernel alive.
#[derive(Clone)]
pub struct Registrar {
    kernel: Weak<Lifecycle>,
    prefix: Arc<str>,
}

impl Registrar {
    /// Adds a handler. Its name must be free, and beneath the provider's prefix.
    pub fn register(&self, handler: Handler) -> Result<Registration, SetupError> {
        if !is_beneath(handler.name(), &self.prefix) {
            let problem = format!("its provider's methods start with `{}.`", self.prefix);
            return Err(SetupError::InvalidHandler { name: handler.name().to_owned(), problem });
        }
        self.kernel.upgrade().ok_or(SetupError::ShutDown)?.register(&handler)
    }

    /// As [the kernel's](crate::Kernel::validate_rule), for rules that the provider brings.
    pub fn validate_rule(&self, rule: &Rule) -> Result<(), SetupError> {
        let kernel = self.kernel.upgrade().ok_or(SetupError::ShutDown)?;
        Ok(kernel.top.core.registry.validate([rule])?)
    }

    /// The kernel's root scope, to own what outlives a request, such as a server's process. Each
    /// restart makes a new one.
    pub fn root(&self) -> Result<Scope, Error> {
        self.kernel.upgrade().ok_or_else(|| Error::closed(Reason::Shutdown))?.root().map(Scope)
    }
}

impl fmt::Debug for Registrar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registrar").field(&self.prefix).finish()
    }
}

/// [`Provider`], in the form that can be a trait object.
trait Erased: Send + Sync {
    fn attach(&self, registrar: Registrar) -> Result<(), SetupError>;
    fn stand_in(&self, method: &str) -> Option<Handler>;
    fn discover(&self) -> BoxFuture<'_, ()>;
}

impl<P: Provider> Erased for P {
    fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
        Provider::attach(self, registrar)
    }

    fn stand_in(&self, method: &str) -> Option<Handler> {
        Provider::stand_in(self, method)
    }

    fn discover(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { Provider::discover(self).await })
    }
}

/// A provider of any type.
#[derive(Clone)]
pub(crate) struct AnyProvider {
    prefix: Arc<str>,
    provider: Arc<dyn Erased>,
}

impl AnyProvider {
    pub(crate) fn new(provider: impl Provider) -> Self {
        Self { prefix: provider.prefix().into(), provider: Arc::new(provider) }
    }

    /// Checks that each prefix is a name, and that no method could have two providers.
    pub(crate) fn ensure_distinct(providers: &[Self]) -> Result<(), SetupError> {
        for (index, Self { prefix, .. }) in providers.iter().enumerate() {
            let overlaps = |Self { prefix: other, .. }: &Self| {
                prefix == other || is_beneath(prefix, other) || is_beneath(other, prefix)
            };
            let problem = if !is_method_name(prefix) {
                "a prefix is words of letters, digits, `_` and `-`, joined by dots"
            } else if providers[..index].iter().any(overlaps) {
                "another provider has methods there"
            } else {
                continue;
            };
            let (name, problem) = (format!("{prefix}.*"), problem.to_owned());
            return Err(SetupError::InvalidHandler { name, problem });
        }
        Ok(())
    }

    pub(crate) fn attach(&self, kernel: &Arc<Lifecycle>) -> Result<(), SetupError> {
        let registrar = Registrar { kernel: Arc::downgrade(kernel), prefix: self.prefix.clone() };
        self.provider.attach(registrar)
    }

    pub(crate) fn stand_in(&self, method: &str) -> Option<Handler> {
        if !self.could_have(method) {
            return None;
        }
        // Under another name it would be judged, and audited, as something that was not asked for.
        catch_panic(|| self.provider.stand_in(method)).ok()?.filter(|it| it.name() == method)
    }

    /// `PREFIX.*`, which stands for whichever of its methods no narrower rule names.
    pub(crate) fn wildcard(&self) -> String {
        format!("{}.*", self.prefix)
    }

    pub(crate) fn could_have(&self, method: &str) -> bool {
        is_beneath(method, &self.prefix) && is_method_name(method)
    }

    /// Whether `rule` could match one of its methods.
    pub(crate) fn is_named_by(&self, rule: &Rule) -> bool {
        is_beneath(rule.method(), &self.prefix) || rule.names(&self.wildcard())
    }
}

fn is_beneath(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.'))
}

/// Asks the providers that `scope` could be allowed to call, all at once, while `asker` is live.
/// It leaves out those that can have no method that starts with `start`.
pub(crate) async fn discover(scope: &Arc<ScopeNode>, asker: &Node, start: &str) {
    let authority = scope.authority();
    let mut providers = scope.core.registry.providers();
    providers.retain(|it| it.prefix.starts_with(start) || is_beneath(start, &it.prefix));
    providers.retain(|it| authority.could_allow_under(&it.wildcard()));
    if providers.is_empty() {
        return;
    }
    let asked = providers.iter().map(|it| AssertUnwindSafe(it.provider.discover()).catch_unwind());
    // The token comes first, so that no provider is polled for an asker that is revoked already.
    select(pin!(asker.token().cancelled_owned()), join_all(asked)).await;
}
