//! One call in the host's own process, from a tool's name to its result.

use std::sync::Arc;

use serde_json::Value;
use tenure_kernel::{CallGroup, Outlet, Progress};
use tenure_support::excerpt::Excerpt;

use super::{Tool, ToolProgress, ToolResult, Toolbox};

pub(super) type Listener = Arc<dyn Fn(ToolProgress<'_>) + Send + Sync>;

pub(super) struct ToolCall {
    pub(super) toolbox: Toolbox,
    pub(super) group: Option<CallGroup>,
    pub(super) listener: Option<Listener>,
    pub(super) number: usize,
}

impl ToolCall {
    pub(super) async fn run(self, name: String, arguments: Value) -> ToolResult {
        let tool = self.find(&name).await;
        let limits = &self.toolbox.0.shared.limits;
        let (outlet, mut progress) = Outlet::new(limits.max_frame_bytes, limits.max_held_bytes);
        let request = tool.request(arguments);
        // A stopped call has no result but its progress, and the end of that says most.
        let request = request.map(|it| it.outlet(&outlet, 0).full_progress());
        let mut call = match (request, &self.group) {
            (Ok(request), Some(group)) => group.dispatch(request),
            (Ok(request), None) => self.toolbox.0.scope.dispatch(request),
            (Err(error), _) => return tool.failure(error),
        };

        let (mut output, half) = (Excerpt::default(), tool.0.room / 2);
        let mut report = |Progress { value, .. }| {
            let progress = ToolProgress { call: self.number, tool: &name, value: &value };
            output.push(progress.text().unwrap_or_default(), half);
            self.listener.iter().for_each(|listener| listener(progress));
        };
        let outcome = loop {
            tokio::select! {
                biased;
                Some(value) = progress.recv() => report(value),
                outcome = &mut call => break outcome,
            }
        };
        // All progress is in the channel before the outcome can be seen (guarantee 4).
        std::iter::from_fn(|| progress.try_recv().ok()).for_each(report);

        match outcome {
            Ok(mut reply) => tool.success(&mut reply),
            Err(error) if output.size() == 0 => tool.failure(error),
            Err(error) => {
                let mut result = tool.failure_within(error, half);
                let (output, _) = output.take(half, usize::MAX);
                result.note(Some(format!("Its output so far:\n{output}")));
                result
            }
        }
    }

    /// A stop does not wait for a provider that is slow to say what it offers.
    async fn find(&self, name: &str) -> Tool {
        let stopped = self.group.as_ref().map(CallGroup::cancellation_token).unwrap_or_default();
        let found = stopped.run_until_cancelled(self.toolbox.find(name)).await;
        found.unwrap_or_else(|| self.toolbox.find_or_guess(name))
    }
}
