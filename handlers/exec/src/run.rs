//! `exec.run`: a command that ends with its request.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tenure_kernel::{Context, Error};
use tenure_process::Stdio;
use tenure_support::excerpt::Excerpt;
use tenure_support::text::start_that_fits;

use crate::Blocked;
use crate::job::Job;
use crate::launch::{Launcher, RunOptions, feed, lost, time_out};
use crate::monitor::{split_result_limit, that_fit};
use crate::text::{TextStream, room_for_stream};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Finished {
    /// The exit code, or null if a signal ended the command.
    code: Option<i32>,
    /// The number of the signal that ended it, or null.
    signal: Option<i32>,
    stdout: String,
    stderr: String,
    /// It was ended because `timeout_ms` had passed.
    timed_out: bool,
    /// It printed too much, so the middle of `stdout` or `stderr` is left out.
    truncated: bool,
    /// If it failed, or was refused a connection: what the sandbox is known to have refused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<Vec<Blocked>>,
}

pub(crate) async fn run(launcher: Arc<Launcher>, cx: Context, job: Job) -> Result<Finished, Error> {
    let (launch, RunOptions { stdin, timeout, slot }) =
        launcher.prepare(&cx, job, Stdio::Null).await?;
    let start = async {
        let (child, monitor) = launch.spawn(&cx).await?;
        cx.label(format!("process {}", child.id()));
        // Revocation drops `child`, which begins the end. This makes the reply wait for it.
        let (tree, ending) = (child.tree().clone(), monitor.clone());
        cx.defer(format!("ending process {}", child.id()), async move {
            tree.terminate();
            ending.end().await;
            drop(slot);
        })?;
        Ok::<_, Error>((child, monitor))
    };
    let (mut child, monitor) = cx.effect(start).await??;

    let tree = child.tree().clone();
    let (room_for_blocked, max_result_bytes) = split_result_limit(cx.max_result_bytes());
    let room = (launcher.settings.max_output_bytes, room_for_stream(max_result_bytes));
    let ((stdout, stdout_is_cut), (stderr, stderr_is_cut), timed_out, (), ()) = tokio::join!(
        capture(&cx, "stdout", TextStream::new(child.stdout.take(), &tree), room),
        capture(&cx, "stderr", TextStream::new(child.stderr.take(), &tree), room),
        time_out(&tree, timeout),
        feed(child.stdin.take(), stdin, &tree),
        monitor.attend(|spec| cx.open_scope(spec)),
    );
    let status = child.wait().await.map_err(lost)?;
    status.code().into_iter().for_each(|code| cx.audit_exit_code(code));
    let blocked = monitor.end().await.map(|all| that_fit(all, room_for_blocked));
    cx.reserve_reply(stdout.len() + stderr.len()).await?;
    let truncated = stdout_is_cut || stderr_is_cut;
    Ok(Finished {
        code: status.code(),
        signal: status.signal(),
        stdout,
        stderr,
        timed_out,
        truncated,
        blocked,
    })
}

/// Reports the first `limit` bytes as progress, or all if the caller asks. Returns what fits, and
/// whether there was more.
async fn capture(
    cx: &Context,
    name: &str,
    mut stream: TextStream,
    (limit, room): (usize, usize),
) -> (String, bool) {
    let mut kept = Excerpt::default();
    let mut unreported = if cx.wants_full_progress() { usize::MAX } else { limit };
    while let Some(text) = stream.next().await {
        kept.push(&text, limit);
        let mut news = &text[..text.floor_char_boundary(unreported)];
        unreported = unreported.saturating_sub(text.len());
        while cx.wants_progress()
            && let Some((piece, rest)) = news.split_at_checked(start_that_fits(news, room).len())
            && !piece.is_empty()
        {
            // This fails only once the request is revoked, when the whole future is dropped.
            let _ = cx.progress(json!({ "stream": name, "text": piece })).await;
            news = rest;
        }
    }
    kept.take(limit, room)
}
