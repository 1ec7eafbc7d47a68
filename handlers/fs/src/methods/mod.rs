//! The methods, one to a file.

mod edit;
mod glob;
mod grep;
mod list;
mod read;
mod remove;
mod stat;
mod write;

use std::sync::LazyLock;

use tenure_kernel::{Definition, Handler};

use crate::target::dry_run;

/// Made once and kept, since [`Root::decide`](crate::Root::decide) takes a handler.
static HANDLERS: LazyLock<[Handler; 8]> = LazyLock::new(|| {
    [
        read::handler(),
        write::handler(),
        edit::handler(),
        list::handler(),
        stat::handler(),
        glob::handler(),
        grep::handler(),
        remove::handler(),
    ]
});

/// The `fs.*` handlers. They work in the [`Root`](crate::Root) of the caller's scope.
pub fn handlers() -> Vec<Handler> {
    HANDLERS.to_vec()
}

fn define(name: &str) -> Definition {
    Handler::define(name).dry_run(dry_run)
}

fn the_root() -> String {
    crate::resolve::ROOT.to_owned()
}
