//! Tenure's `fs.*` handlers: files beneath one root folder, under glob rules.
//!
//! Each request's path is resolved to one that has no `..` and no link in it. The rules judge that
//! path, and the handler then opens it without following any link, so nothing swapped in meanwhile
//! can redirect it.
//!
//! ```
//! use serde_json::json;
//! use tenure_fs::Root;
//! use tenure_kernel::{ErrorKind, Grant, Kernel, ScopeSpec};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let grant = Grant::new().allow("fs.read:src/**")?;
//! let kernel = Kernel::builder()
//!     .handlers(tenure_fs::handlers())
//!     .root(ScopeSpec::new().grant(grant).data(Root::open(".")?))
//!     .build()?;
//!
//! let scope = kernel.root()?;
//! let source = scope.call("fs.read", json!({"path": "src/lib.rs"})).await?;
//! assert!(source["text"].is_string());
//!
//! let refused = scope.call("fs.read", json!({"path": "src/../Cargo.toml"})).await.unwrap_err();
//! assert_eq!(refused.kind(), ErrorKind::Denied);
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

#[cfg_attr(not(target_os = "linux"), path = "uncached.rs")]
mod cached;
mod encoding;
mod errors;
mod excerpt;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
mod lines;
mod lookalike;
mod methods;
mod open;
mod pattern;
mod protect;
mod replace;
mod reply;
mod resolve;
mod root;
mod rules;
mod screen;
mod target;
mod walk;

pub use methods::handlers;
pub use protect::HostFiles;
pub use root::{Folder, Root};
pub use rules::{READ, WRITE};
pub use screen::Screen;
pub use walk::Ignores;
