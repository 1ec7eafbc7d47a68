//! A capability dispatcher whose authority ends with the request.
//!
//! The [`Kernel`] keeps a tree of [`Scope`]s. Each request that a scope admits gets a [`Context`],
//! which only the kernel can make. Whatever the request starts (effects, tasks, nested calls,
//! leases) hangs beneath that context, and ends when the request settles, is cancelled, or loses
//! its scope.
//!
//! ```
//! use serde_json::json;
//! use tenure_kernel::{Context, ErrorKind, Grant, Handler, Kernel, ScopeSpec};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let double = Handler::define("math.double")
//!     .describe("Double a number")
//!     .build(|_: Context, number: i32| async move { Ok(i64::from(number) * 2) });
//! let kernel = Kernel::builder()
//!     .handler(double)
//!     .root(ScopeSpec::new().grant(Grant::new().allow("math.*")?))
//!     .build()?;
//!
//! let job = kernel.root()?.open(ScopeSpec::new().principal("job"))?;
//! assert_eq!(job.call("math.double", json!(21)).await?, json!(42));
//!
//! job.close().await?;
//! let refused = job.call("math.double", json!(21)).await.unwrap_err();
//! assert_eq!(refused.kind(), ErrorKind::Closed);
//! # Ok(()) }
//! ```
//!
//! Every request takes one path: admission, params, resolve, grant, gates, body, revocation,
//! audit, reply.
//!
//! # Limits
//!
//! Handlers are trusted code. The kernel ends their futures, but cannot interrupt one that blocks
//! its thread, and cannot see work started behind its back, as with `tokio::spawn`. It needs a
//! Tokio runtime with the time driver enabled.

#![forbid(unsafe_code)]

mod assets;
mod audit;
mod budget;
mod context;
mod denials;
mod error;
mod gate;
mod grant;
mod handler;
mod inspect;
mod kernel;
mod lifecycle;
mod limits;
#[cfg(test)]
mod models;
mod provider;
mod reason;
mod registry;
mod request;
mod scope;
mod sync;
mod tree;

pub use assets::{Assets, FileKind, HostFile};
pub use audit::{Auditor, Ending, Record};
pub use budget::{Meter, Reservation};
pub use context::{Context, Probe};
pub use denials::DenialLimit;
pub use error::{Error, ErrorKind, SetupError};
pub use gate::{Action, Gate, Ruling};
pub use grant::{
    Authority, Decision, Grant, Matcher, Pattern, Permission, Resource, Rule, RuleError, Verdict,
};
pub use handler::{Definition, Handler, Resolved, Resolving};
pub use inspect::{Branch, Owner};
pub use kernel::{Kernel, KernelBuilder};
pub use lifecycle::Phase;
pub use limits::Limits;
pub use provider::{Provider, Registrar};
pub use reason::Reason;
pub use registry::Registration;
pub use request::{Call, Outcome, Outlet, Progress, Reply, Request, RequestId, Revoker};
pub use scope::{CloseOnDrop, Scope, ScopeId, ScopeSpec};
pub use tokio_util::sync::CancellationToken;
pub use tree::{Closing, Task, Unfinished};

/// Any error, as an embedder's own code may return it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
