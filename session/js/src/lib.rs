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
mod limits;
mod script;
mod source;
mod wire;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, process};

use tenure::Guest;

pub use error::ScriptError;
pub use limits::ScriptLimits;
pub use script::{RunningScript, Script};

/// The one argument that makes the host's executable an engine.
const ENGINE_FLAG: &str = "--tenure-js-engine";

/// The one argument that makes it an extension's engine.
const EXTENSION_FLAG: &str = "--tenure-js-extension";

static INITIALIZED: AtomicBool = AtomicBool::new(false);

/// Call this at the top of `main`. In a process that was started as an [`engine`], it runs the
/// script or extension and never returns; in any other it returns at once.
///
/// Whatever `main` does before it is done again in each engine, inside the sandbox.
pub fn init() {
    if env::args_os().skip(1).eq([ENGINE_FLAG]) {
        process::exit(engine::main(engine::run_script));
    }
    if env::args_os().skip(1).eq([EXTENSION_FLAG]) {
        process::exit(engine::main(engine::serve_extension));
    }
    INITIALIZED.store(true, Ordering::Relaxed);
}

/// The guest that runs a script. Give it a scope or streams, and pass it to [`Script::start`].
pub fn engine() -> Guest {
    engine_in(own_executable(), ENGINE_FLAG)
}

fn engine_in(executable: PathBuf, flag: &str) -> Guest {
    Guest::new([executable.as_os_str(), flag.as_ref()]).expose(executable)
}

fn own_executable() -> PathBuf {
    // On Linux this names the running executable even after its file was replaced or removed.
    let executable = if cfg!(target_os = "linux") { None } else { env::current_exe().ok() };
    executable.unwrap_or_else(|| "/proc/self/exe".into())
}
