//! Helpers other than the reaper that are the host's executable, run again.

use std::env;
use std::io::{self, Write};

use super::reexec::is_in_executable;

/// Calls `$choose`, a `fn() -> Option<fn() -> i32>`, before `main`. If it gives a function, that
/// runs in place of all of the host's code, and the process exits with the status that it returns.
///
/// It is not called in a shared library or a set-id program, nor where the arguments are unknown
/// before `main`, as with musl.
#[macro_export]
macro_rules! before_main {
    ($choose:path) => {
        const _: () = {
            extern "C" fn construct() {
                $crate::take_over($choose);
            }
            #[used]
            #[unsafe(link_section = ".init_array.00100")]
            static CONSTRUCTOR: extern "C" fn() = construct;
        };
    };
}

type Main = fn() -> i32;

#[doc(hidden)]
pub fn take_over(choose: fn() -> Option<Main>) {
    // SAFETY: `getauxval` has no preconditions.
    let is_set_id = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let is_possible = is_in_executable() && !is_set_id && env::args_os().len() > 0;
    let Some(main) = is_possible.then(choose).flatten() else { return };
    // SAFETY: Ignoring a signal installs no code. Rust's runtime does the same before any `main`.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    let status = main();
    drop(io::stdout().flush());
    // SAFETY: It has no preconditions. It skips the destructors, whose constructors have not run.
    unsafe { libc::_exit(status) }
}
