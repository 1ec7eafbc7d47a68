//! Tenure's built-in JavaScript guest.
//!
//! A [`Script`] runs on QuickJS in a sandboxed child process, which is the host's own executable
//! started again. It reaches the host through the ordinary JSON-RPC door, with `host.call`, and has
//! no other way out. Because it is a process, even a built-in that never returns can be ended.
//! The same engine runs [extensions](extension).
//!
//! ```standalone_crate
//! use tenure::{Grant, ScopeSpec, Session, Stdio};
//! use tenure_js::{Script, ScriptError};
//! use tokio::io::AsyncReadExt;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), tenure::BoxError> {
//!     tenure_js::init();
//!     let session =
//!         Session::builder().handlers(tenure_fs::handlers()).root(".").allow("fs.read").build()?;
//!     let door = session.door()?;
//!
//!     // A script that fails costs the host nothing.
//!     let stuck = Script::new("stuck.js", "await new Promise(() => {})").run(&door).await;
//!     assert!(matches!(stuck, Err(ScriptError::NeverSettles)));
//!
//!     // This one gets a narrower grant than the session's, and its output is kept.
//!     let source = "await host.call('fs.read', {path: 'Cargo.toml'}).catch(e => console.log(e.kind))";
//!     let narrower = ScopeSpec::new().grant(Grant::new().allow("fs.read:src/**")?);
//!     let engine = tenure_js::engine().scope(narrower).stdout(Stdio::Piped);
//!     let mut running = Script::new("peek.js", source).start(engine, &door).await?;
//!     let mut output = String::new();
//!     running.process().stdout.take().unwrap().read_to_string(&mut output).await?;
//!     running.wait().await?;
//!     assert_eq!(output, "denied\n");
//!     Ok(session.close().await?)
//! }
//! ```

#![forbid(unsafe_code)]

mod engine;
mod error;
pub mod extension;
#[cfg(any(fuzzing, clippy))]
pub mod fuzz;
mod job;
mod launch;
mod limits;
mod script;
mod source;
mod wire;

pub use error::ScriptError;
pub use launch::{engine, init};
pub use limits::ScriptLimits;
pub use script::{RunningScript, Script};
