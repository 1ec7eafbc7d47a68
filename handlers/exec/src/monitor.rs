//! Watches a started command: updates its sandbox and serves its connections while it runs, then
//! cleans up and explains refusals.

use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, FutureExt, OptionFuture, Shared, ready};
use parking_lot::Mutex;
use tenure_kernel::{Context, Error, Scope, ScopeSpec};
use tenure_net::{RefusalLog, Router};
use tenure_process::Tree;
use tenure_support::command_log::LogEntry;
use tokio::task::spawn_blocking;

use crate::Blocked;
use crate::confine::Confined;

/// How much of a result may be about what was refused.
const MAX_BLOCKED_BYTES: usize = 4096;

/// Collects all that the sandbox refuses a scope's first command, even outside the root and even if
/// the command succeeds. Give a clone to the scope with
/// [`ScopeSpec::data`](tenure_kernel::ScopeSpec::data).
///
/// The host then looks at more of each command's system calls, which slows it down.
#[derive(Clone, Debug, Default)]
pub struct Explanation(Arc<OnceLock<Vec<Blocked>>>);

impl Explanation {
    /// One that has seen no command yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// What was refused, once a confined command has ended.
    pub fn blocked(&self) -> Option<&[Blocked]> {
        self.0.get().map(Vec::as_slice)
    }
}

pub(crate) struct Monitor {
    tree: Tree,
    log: LogEntry,
    confined: Option<Arc<Confined>>,
    router: Mutex<Option<Router>>,
    refused: RefusalLog,
    explanation: Option<Explanation>,
    /// Kept here, so that if one caller of `end` is dropped the next waits for the same job.
    cleanup: OnceLock<Shared<BoxFuture<'static, Vec<Blocked>>>>,
}

impl Monitor {
    pub(crate) fn new(
        tree: &Tree,
        confined: Option<Arc<Confined>>,
        router: Option<Router>,
    ) -> Self {
        let (log, explanation, cleanup) = Default::default();
        let refused = router.as_ref().map(Router::refusals).unwrap_or_default();
        Self {
            tree: tree.clone(),
            log,
            confined,
            router: router.into(),
            refused,
            explanation,
            cleanup,
        }
    }

    /// Has it report to the log and the explanation of a request's scope. `text` is the command as a
    /// person would read it.
    pub(crate) fn reporting(self, cx: &Context, text: String) -> Self {
        Self { log: LogEntry::begin(cx, text), explanation: cx.data().cloned(), ..self }
    }

    /// Withholds denied files as they appear and serves connections, until the tree is gone.
    /// `open_scope` opens a scope beneath the command's owner.
    pub(crate) async fn attend(&self, open_scope: impl FnOnce(ScopeSpec) -> Result<Scope, Error>) {
        let withholding = self.confined.as_ref().map(|it| it.withhold_what_appears(&self.tree));
        let routing = self.router.lock().take().map(|router| router.serve(&self.tree, open_scope));
        tokio::join!(OptionFuture::from(withholding), OptionFuture::from(routing));
    }

    /// Waits for the tree to be gone, and cleans up once. Returns what was refused, if the command
    /// failed, was refused a connection or one of Git's control files, or had some of its files set aside.
    pub(crate) async fn end(&self) -> Option<Vec<Blocked>> {
        let status = self.tree.wait().await.inspect(|status| self.log.end(*status));
        let has_failed = !status.is_ok_and(|status| status.success());
        let files = self.cleanup.get_or_init(|| self.clean_up(has_failed).shared()).clone().await;
        // Many clients exit with 0 after a proxy's refusal.
        let blocked = [self.refused_connections(), files].concat();
        (has_failed || !blocked.is_empty()).then_some(blocked)
    }

    /// They come first in what [`end`](Self::end) gives.
    pub(crate) fn refused_connections(&self) -> Vec<Blocked> {
        self.refused.to_vec().into_iter().map(Blocked::from).collect()
    }

    fn clean_up(&self, has_failed: bool) -> BoxFuture<'static, Vec<Blocked>> {
        let (refusals, explanation) = (self.tree.refusals(), self.explanation.clone());
        let is_needed =
            |it: &Arc<Confined>| has_failed || it.needs_sweep() || explanation.is_some();
        let Some(confined) = self.confined.clone().filter(is_needed) else {
            return ready(Vec::new()).boxed();
        };
        let connections = self.refused_connections();
        let job = spawn_blocking(move || {
            let undone = confined.explain_set_aside(&confined.sweep());
            let all = || [connections, undone.clone(), confined.explain(&refusals, true)].concat();
            _ = explanation.map(|it| it.0.set(all()));
            let mut refused = confined.explain(&refusals, false);
            refused.retain(|it| has_failed || it.matters_after_success());
            [undone, refused].concat()
        });
        job.map(Result::unwrap_or_default).boxed()
    }
}

/// How many bytes of a result are kept for `blocked`, and how large the rest of it may be.
pub(crate) fn split_result_limit(max_result_bytes: Option<usize>) -> (usize, Option<usize>) {
    let share = max_result_bytes.map_or(MAX_BLOCKED_BYTES, |max| MAX_BLOCKED_BYTES.min(max / 32));
    (share, max_result_bytes.map(|max| max - share))
}

/// The first entries that fit in `room` bytes of JSON.
pub(crate) fn that_fit(mut blocked: Vec<Blocked>, mut room: usize) -> Vec<Blocked> {
    blocked.retain(|entry| {
        let size = serde_json::to_string(entry).map_or(usize::MAX, |json| json.len() + 1);
        room.checked_sub(size).inspect(|left| room = *left).is_some()
    });
    blocked
}
