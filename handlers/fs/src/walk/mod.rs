//! The parallel walk behind `fs.glob` and `fs.grep`.
//!
//! Every folder and file is opened through its parent's descriptor, and no link is followed, so
//! each path that is judged is the real one. Jobs are taken in the order of their paths, which
//! keeps few folders open and lets a search stop soon after its limit.

mod filter;
mod ignores;
mod queue;
mod results;
mod tree;

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tenure_kernel::{Context, Error};

pub(crate) use filter::Filter;
pub use ignores::Ignores;
pub(crate) use results::{Found, Hit, Hits, Skipped};

use crate::protect::HardLinks;
use crate::reply;
use crate::target::Target;

/// The part of a search's params that the walk applies.
pub(crate) struct Query {
    pub(crate) filter: Option<Filter>,
    pub(crate) limit: u32,
    pub(crate) include_ignored: bool,
}

/// A file that the rules, the ignore files and the filter all let through.
pub(crate) struct Candidate<'a> {
    pub(crate) folder: &'a OwnedFd,
    pub(crate) name: &'a CStr,
    /// The caller asked for this very file.
    pub(crate) is_named: bool,
    /// To be checked once more on what is really opened.
    pub(crate) hard_links: &'a HardLinks,
}

/// What a search does with each file. Each thread has its own clone.
pub(crate) trait Visitor: Clone + Send + 'static {
    /// Whether it looks inside files, and so takes regular files only, and may start at one.
    const READS_FILES: bool;

    /// An error is reported as the reason why the file was skipped.
    fn visit(&mut self, cx: &Context, file: &Candidate<'_>, hits: &mut Hits<'_>) -> io::Result<()>;
}

pub(crate) async fn search<V: Visitor>(
    cx: &Context,
    target: Target,
    query: Query,
    visitor: V,
) -> Result<Found, Error> {
    let bytes = reply::listing_bytes(cx, query.limit);
    reply::reserve(cx, bytes).await?;
    let search = Arc::new((cx.clone(), target, query));
    let walk = |is_start_allowed: bool, visitor: V| {
        let search = search.clone();
        cx.blocking(move || {
            let (cx, target, query) = &*search;
            tree::Walk::new(cx, target, query, bytes).run(is_start_allowed, visitor)
        })
    };
    let target = &search.1;
    if !target.is_allowed() {
        if let Ok(Some(found)) = walk(false, visitor.clone()).await? {
            return cx.ensure_live().map(|()| found);
        }
        target.authorize_start(cx).await?;
    }
    let found = walk(true, visitor).await??.unwrap_or_default();
    // A walk that was cut short must not pass for a whole one.
    cx.ensure_live().map(|()| found)
}
