//! How the host's own executable, started again, becomes an engine.

use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, io, process};

use tenure::Guest;
use tokio::net::UnixStream;

use crate::engine::{main, run_script, serve_extension};

/// The one argument that makes the executable a script's engine.
const SCRIPT_FLAG: &str = "--tenure-js-engine";

/// The one argument that makes it an extension's engine.
pub(crate) const EXTENSION_FLAG: &str = "--tenure-js-extension";

/// Whether this executable looks for those flags. If not, an engine would run the host's `main`.
static CHECKS_FLAGS: AtomicBool = AtomicBool::new(false);

#[cfg(target_os = "linux")]
tenure_process::before_main!(requested_engine);

fn requested_engine() -> Option<fn() -> i32> {
    CHECKS_FLAGS.store(true, Ordering::Relaxed);
    let is_given = |flag: &str| env::args_os().skip(1).eq([flag]);
    if is_given(SCRIPT_FLAG) {
        Some(|| main(run_script))
    } else {
        is_given(EXTENSION_FLAG).then_some(|| main(serve_extension))
    }
}

/// In a process that was started as an [`engine()`], this runs the script or extension and never
/// returns; in any other it returns at once.
///
/// On Linux with glibc an engine takes its process over before `main`, so this can be called
/// anywhere or left out. Elsewhere, and in a set-id program, call it at the top of `main`: whatever
/// comes before it is done again in each engine.
pub fn init() {
    if let Some(run) = requested_engine() {
        process::exit(run());
    }
}

/// Fails if the host's executable cannot be an engine.
pub(crate) fn ensure_initialized() -> Result<(), String> {
    let problem = "call tenure_js::init() at the top of main before running JavaScript";
    if CHECKS_FLAGS.load(Ordering::Relaxed) { Ok(()) } else { Err(problem.to_owned()) }
}

/// The guest that runs a script. Give it a scope or streams, and pass it to
/// [`Script::start`](crate::Script::start).
pub fn engine() -> Guest {
    engine_in(own_executable(), SCRIPT_FLAG)
}

pub(crate) fn engine_in(executable: PathBuf, flag: &str) -> Guest {
    Guest::new([executable.as_os_str(), flag.as_ref()]).expose(executable)
}

pub(crate) fn own_executable() -> PathBuf {
    // On Linux this names the running executable even after its file was replaced or removed.
    let executable = if cfg!(target_os = "linux") { None } else { env::current_exe().ok() };
    executable.unwrap_or_else(|| "/proc/self/exe".into())
}

/// The host's end of a control socket, and the engine's.
pub(crate) fn connected_pair() -> io::Result<(UnixStream, StdUnixStream)> {
    let (ours, theirs) = StdUnixStream::pair()?;
    ours.set_nonblocking(true)?;
    Ok((UnixStream::from_std(ours)?, theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn where_init_is_needed_no_process_is_started_without_it() {
        CHECKS_FLAGS.store(false, Ordering::Relaxed);
        let door = tenure::Session::builder().build().unwrap().door().unwrap();
        let refusal = crate::Script::new("a.js", "").run(&door).await.unwrap_err();
        assert!(refusal.to_string().contains("tenure_js::init()"), "{refusal}");
    }
}
