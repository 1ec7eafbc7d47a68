//! The methods, one to a file.

mod read;

use tenure_kernel::Handler;

/// The `fs.*` handlers. They work in the [`Root`](crate::Root) of the caller's scope.
pub fn handlers() -> Vec<Handler> {
    vec![read::handler()]
}
