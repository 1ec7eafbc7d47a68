//! The methods, one to a file.

pub(crate) mod edit;
pub(crate) mod glob;
pub(crate) mod grep;
pub(crate) mod list;
mod read;
pub(crate) mod remove;
mod stat;
pub(crate) mod write;

use std::sync::LazyLock;

use tenure_kernel::{Error, ErrorKind, Handler};

/// Made once and kept, since asking the grants about a method takes its handler.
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

pub(crate) fn named(name: &str) -> Result<Handler, Error> {
    let handler = HANDLERS.iter().find(|handler| handler.name() == name).cloned();
    handler.ok_or_else(|| Error::new(ErrorKind::UnknownMethod, format!("no method is `{name}`")))
}

fn the_root() -> String {
    crate::resolve::ROOT.to_owned()
}
