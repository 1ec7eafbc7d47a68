//! Serve Tenure capabilities to MCP clients.
//!
//! Each method that a scope could be allowed becomes a tool: `notes.save` is `notes_save`. A
//! [`Door`] serves one client on a pair of streams, and an [`Endpoint`] serves streamable HTTP
//! behind a [`tenure_http::Listener`]. Both speak revisions 2025-11-25 and 2026-07-28. A cancel or
//! a disconnect revokes the request, and so ends all that it started.
//!
//! ```no_run
//! use tenure::{Context, Handler, Session};
//! use tenure_mcp::{Door, Settings};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Person {
//!     name: String,
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tenure::BoxError> {
//! let greet = Handler::define("demo.greet")
//!     .describe("Greet someone")
//!     .build(|_: Context, person: Person| async move { Ok(format!("Hello, {}", person.name)) });
//! let session = Session::builder().handler(greet).allow("demo.greet").build()?;
//! let door = Door::new(session.scope()?, Settings::default());
//! door.serve(tokio::io::stdin(), tokio::io::stdout()).await?;
//! session.close().await?;
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod call;
mod catalog;
mod client;
#[cfg(feature = "code-run")]
mod code;
mod connection;
mod flight;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
mod http;
mod questions;
mod server;
mod settings;
mod stdio;
mod verbatim;
mod wire;

pub use call::sampling_handler;
#[cfg(feature = "code-run")]
pub use code::CodeRun;
pub use http::Endpoint;
pub use settings::Settings;
pub use stdio::Door;
