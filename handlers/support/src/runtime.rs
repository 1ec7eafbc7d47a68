//! How a handler starts a guest of its own, such as a subagent, without knowing any door.

use std::fmt;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use tenure_kernel::{Error, Scope};

pub use crate::transcript::Transcript;

type Boxed<T> = Pin<Box<dyn Future<Output = Result<T, Error>> + Send>>;

/// What runs a guest: a program behind the JSON-RPC door, or the embedder's own agent loop.
///
/// Any `Fn(Scope, Assignment) -> impl Future<Output = Result<Ended, Error>>` is a runtime.
pub trait Runtime: Send + Sync + 'static {
    /// Starts a guest that makes its requests in `scope`, or beneath it.
    ///
    /// Both this future and the [`Running`] one are dropped when `scope` is revoked. What a drop
    /// does not end at once belongs in [`Scope::defer`].
    fn start(
        &self,
        scope: Scope,
        assignment: Assignment,
    ) -> impl Future<Output = Result<Running, Error>> + Send;
}

impl<F, Fut> Runtime for F
where
    F: Fn(Scope, Assignment) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Ended, Error>> + Send + 'static,
{
    async fn start(&self, scope: Scope, assignment: Assignment) -> Result<Running, Error> {
        Ok(Running::until(self(scope, assignment)))
    }
}

/// A runtime of any type.
#[derive(Clone)]
pub struct AnyRuntime(Arc<dyn Fn(Scope, Assignment) -> Boxed<Running> + Send + Sync>);

impl AnyRuntime {
    /// Hides the type of `runtime`.
    pub fn new(runtime: impl Runtime) -> Self {
        let runtime = Arc::new(runtime);
        Self(Arc::new(move |scope, assignment| {
            let runtime = runtime.clone();
            Box::pin(async move { runtime.start(scope, assignment).await })
        }))
    }
}

impl Runtime for AnyRuntime {
    async fn start(&self, scope: Scope, assignment: Assignment) -> Result<Running, Error> {
        (self.0)(scope, assignment).await
    }
}

impl fmt::Debug for AnyRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyRuntime").finish_non_exhaustive()
    }
}

/// What a guest is to do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Assignment {
    /// Its parent's words, which grant nothing. A program finds them in `TENURE_PROMPT`.
    pub prompt: String,
    /// More variables for a program.
    pub variables: Vec<(String, String)>,
    /// Where a program starts, if not in the host's working folder. It gains no access there.
    pub current_dir: Option<PathBuf>,
    /// A folder of its own, which a program may read and write directly.
    pub folder: Option<PathBuf>,
    /// Where the runtime puts the guest's output as it comes. It is kept if the guest is stopped.
    pub transcript: Transcript,
}

impl Assignment {
    /// An assignment that has only a prompt.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..Self::default() }
    }
}

/// A guest that has started. Await it for the guest's end.
#[must_use = "dropping it ends the guest"]
pub struct Running(Boxed<Ended>);

impl Running {
    /// A guest that runs until `end` is ready, and that ends if `end` is dropped.
    pub fn until(end: impl Future<Output = Result<Ended, Error>> + Send + 'static) -> Self {
        Self(Box::pin(end))
    }
}

impl IntoFuture for Running {
    type Output = Result<Ended, Error>;
    type IntoFuture = Boxed<Ended>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").finish_non_exhaustive()
    }
}

/// How a guest ended by itself. The texts are its own words: show them, but do not trust them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ended {
    /// Zero for success. After signal `n`, `128 + n`.
    pub code: i32,
    /// Its answer: a program's standard output.
    pub output: String,
    /// The middle of the output is left out.
    pub truncated: bool,
    /// The end of a program's standard error.
    pub errors: String,
}

impl Ended {
    /// A success, with its answer.
    pub fn success(output: impl Into<String>) -> Self {
        Self { output: output.into(), ..Self::default() }
    }

    /// A failure, with what is known of its cause.
    pub fn failure(errors: impl Into<String>) -> Self {
        Self { code: 1, errors: errors.into(), ..Self::default() }
    }
}
