//! The parallel walk behind `fs.glob` and `fs.grep`.
//!
//! Every folder and file is opened through its parent's descriptor, and no link is followed, so
//! each path that is judged is the real one. Jobs are taken in the order of their paths, which
//! keeps few folders open and lets a search stop soon after its limit.

mod explain;
mod filter;
mod ignores;
mod index;
mod queue;
mod results;
mod tracked;
mod tree;

use std::ffi::CStr;
use std::io;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock};

use tenure_kernel::{Context, Error, ErrorKind, Probe, Resolved};
use tenure_support::fair::FairQueue;

pub(crate) use filter::Filter;
pub use ignores::Ignores;
pub(crate) use results::{Found, Hit, Hits, Skipped};

use crate::pattern::is_within;
use crate::protect::HardLinks;
use crate::reply;
use crate::target::Target;

/// Each search takes a thread and some megabytes. One scope cannot take every turn, so its long
/// searches hold up nobody else.
static SEARCHES: LazyLock<FairQueue> = LazyLock::new(|| {
    let per_scope = std::thread::available_parallelism().map_or(1, NonZero::get).clamp(2, 8);
    FairQueue::new(per_scope, 4 * per_scope)
});

/// The part of a search's params that the walk applies.
pub(crate) struct Query {
    pub(crate) filter: Option<Filter>,
    pub(crate) limit: u32,
    pub(crate) ignored: Ignored,
    /// Only hits after this path and line count.
    pub(crate) after: Option<(String, u64)>,
}

impl Query {
    /// Whether all at and beneath `path` was in an earlier result.
    fn is_before(&self, path: &str, is_folder: bool) -> bool {
        self.after.as_ref().is_some_and(|(after, _)| match is_folder {
            true => !is_within(after, path) && format!("{path}/") < *after,
            false => path < after.as_str(),
        })
    }

    /// The last line of the file at `path` that was in an earlier result.
    fn after_line_in(&self, path: &str) -> Option<u64> {
        self.after.as_ref().filter(|(after, _)| after == path).map(|(_, line)| *line)
    }
}

/// What a search does with the files that Git ignores.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ignored {
    LeftOut,
    Included,
    /// It looks at nothing else, and gives up if they are many.
    Only,
}

impl Ignored {
    pub(crate) fn included_if(include: bool) -> Self {
        if include { Self::Included } else { Self::LeftOut }
    }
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

/// The resolve step of a search that starts at `path`.
pub(crate) async fn resolve<T>(
    probe: Probe,
    path: String,
    input: T,
) -> Result<Resolved<(Target, T)>, Error> {
    Ok(Target::find(&probe, path).await?.claim_beneath(input))
}

/// Searches for at most `limit` hits. `compile` runs only when the search has its turn, so that one
/// that waits holds no more than its params.
pub(crate) async fn search<V: Visitor>(
    cx: &Context,
    target: Target,
    limit: u32,
    compile: impl Fn() -> Result<(Query, V), Error> + Send + Sync + 'static,
) -> Result<Found, Error> {
    let bytes = reply::listing_bytes(cx, limit);
    reply::reserve(cx, bytes).await?;
    let search = Arc::new((cx.clone(), target, compile));
    let walk = async |is_start_allowed: bool| {
        let (search, turn) = (search.clone(), SEARCHES.acquire(cx.caller()).await?);
        let run = move || {
            let ((cx, target, compile), _turn) = (&*search, turn);
            let (query, visitor) = compile()?;
            let walk = |query: &Query| {
                tree::Walk::new(cx, target, query, bytes)?.run(is_start_allowed, visitor.clone())
            };
            let Some(mut outcome) = walk(&query)? else { return Ok(None) };
            if outcome.found.hits.is_empty() && !outcome.found.truncated && query.after.is_none() {
                outcome.found.note = explain::why_empty(query, &outcome, |it| walk(it).ok()?);
            }
            // A walk that was cut short must not pass for a whole one.
            cx.ensure_live().map(|()| Some(outcome.found))
        };
        cx.blocking(run).await?
    };
    let target = &search.1;
    if !target.is_allowed() {
        match walk(false).await {
            Ok(Some(found)) => return Ok(found),
            // Any other error would tell what is at the start.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidParams | ErrorKind::Busy) => {
                return Err(error);
            }
            _ => target.authorize_start(cx).await?,
        }
    }
    Ok(walk(true).await?.unwrap_or_default())
}
