//! What the host does for a started command: keeping its sandbox true, and accounting for its end.

use std::sync::{Arc, OnceLock};

use tenure_kernel::Context;
use tenure_process::Tree;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::Blocked;
use crate::confine::Confined;
use crate::log::Line;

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

pub(crate) struct Attendant {
    tree: Tree,
    line: Line,
    confined: Option<Arc<Confined>>,
    explanation: Option<Explanation>,
    /// Kept here, so that if one caller of `end` is dropped the next waits for the same job.
    conclusion: Mutex<Conclusion>,
}

enum Conclusion {
    Pending,
    Running(JoinHandle<Vec<Blocked>>),
    Reached(Vec<Blocked>),
}

impl Attendant {
    /// `text` is the command as a person would read it.
    pub(crate) fn new(
        cx: &Context,
        tree: &Tree,
        text: String,
        confined: Option<Arc<Confined>>,
    ) -> Arc<Self> {
        let (line, explanation) = (Line::begin(cx, text), cx.data::<Explanation>().cloned());
        Arc::new(Self {
            tree: tree.clone(),
            line,
            confined,
            explanation,
            conclusion: Mutex::new(Conclusion::Pending),
        })
    }

    /// Runs until the tree is gone.
    pub(crate) async fn guard(&self) {
        if let Some(confined) = &self.confined {
            confined.withhold_what_appears(&self.tree).await;
        }
    }

    /// Waits for the tree to be gone, and does once what must follow. The result is what a guest is
    /// told of a command that failed, or some of whose work was undone.
    pub(crate) async fn end(&self) -> Option<Vec<Blocked>> {
        self.line.end(&self.tree).await;
        let has_failed = !self.tree.wait().await.is_ok_and(|status| status.success());
        let mut conclusion = self.conclusion.lock().await;
        loop {
            *conclusion = match &mut *conclusion {
                Conclusion::Pending => self.conclude(has_failed),
                Conclusion::Running(job) => Conclusion::Reached(job.await.unwrap_or_default()),
                Conclusion::Reached(blocked) => {
                    return (has_failed || !blocked.is_empty()).then(|| blocked.clone());
                }
            };
        }
    }

    fn conclude(&self, has_failed: bool) -> Conclusion {
        let (refusals, explanation) = (self.tree.refusals(), self.explanation.clone());
        let is_needed =
            |it: &Arc<Confined>| has_failed || it.needs_sweep() || explanation.is_some();
        let Some(confined) = self.confined.clone().filter(is_needed) else {
            return Conclusion::Reached(Vec::new());
        };
        Conclusion::Running(spawn_blocking(move || {
            let undone = confined.explain_set_aside(&confined.sweep());
            let with_refusals =
                |tells_all| [undone.clone(), confined.explain(&refusals, tells_all)].concat();
            explanation.iter().for_each(|it| _ = it.0.get_or_init(|| with_refusals(true)));
            if has_failed { with_refusals(false) } else { undone }
        }))
    }
}

/// How many bytes of a result are kept for `blocked`, and how large the rest of it may be.
pub(crate) fn share_of_result(max_result_bytes: Option<usize>) -> (usize, Option<usize>) {
    let share = max_result_bytes.map_or(MAX_BLOCKED_BYTES, |max| MAX_BLOCKED_BYTES.min(max / 32));
    (share, max_result_bytes.map(|max| max - share))
}

/// The first entries that fit in `room` bytes of JSON.
pub(crate) fn fitting(mut blocked: Vec<Blocked>, mut room: usize) -> Vec<Blocked> {
    blocked.retain(|entry| {
        let size = serde_json::to_string(entry).map_or(usize::MAX, |json| json.len() + 1);
        room.checked_sub(size).inspect(|left| room = *left).is_some()
    });
    blocked
}
