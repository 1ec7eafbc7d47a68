use std::io::{self, Write};

use serde::Deserialize;
use serde_json::json;
use tenure::{ErrorKind, Outlet, Progress, Request, ScopeSpec};
use tenure_exec::Explanation;
use tenure_process::Support;

use crate::failure::status_after;
use crate::flags::HostFlags;
use crate::{Failure, host, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    flags: HostFlags,
}

#[derive(Deserialize)]
struct Finished {
    code: Option<u8>,
    signal: Option<i32>,
    truncated: bool,
}

/// Exits as the command did.
pub(crate) async fn execute(Args { command, flags }: Args) -> Result<u8, Failure> {
    if flags.no_sandbox {
        return Err(Failure::usage(
            "without a sandbox there is nothing to explain; drop --no-sandbox",
        ));
    }
    host::run(flags.host_config()?, async |session| {
        let explanation = Explanation::new();
        let scope = session.scope()?.open(ScopeSpec::new().data(explanation.clone()))?;
        let (outlet, mut progress) = Outlet::new(usize::MAX, usize::MAX);
        let mut call =
            scope.dispatch(Request::value("exec.run", json!({"argv": command})).outlet(&outlet, 0));
        let outcome = loop {
            tokio::select! {
                biased;
                Some(output) = progress.recv() => show(&output),
                outcome = &mut call => break outcome.and_then(|reply| reply.into_value()),
            }
        };
        std::iter::from_fn(|| progress.try_recv().ok()).for_each(|output| show(&output));
        explanation.blocked().into_iter().for_each(list);

        let result = outcome.map_err(|error| match (error.kind(), error.code()) {
            (ErrorKind::Failed, Some("not_found")) => Failure::new(127, error),
            (ErrorKind::Denied, _) | (_, Some("not_executable")) => Failure::new(126, error),
            _ => Failure::own(error),
        })?;
        let Finished { code, signal, truncated } =
            serde_json::from_value(result).map_err(Failure::own)?;
        if truncated {
            terminal::say("the output was cut at [exec] max_output_bytes");
        }
        Ok(code.or(signal.map(status_after)).unwrap_or(125))
    })
    .await
}

/// Tabs and line ends are let through, so that the output reads as it would anywhere.
fn show(Progress { value, .. }: &Progress) {
    let text = value["text"].as_str().unwrap_or_default().replace("\r\n", "\n");
    let text = terminal::visible_except(&text, "\t\n");
    let _ = match value["stream"].as_str() {
        Some("stdout") => {
            io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        }
        _ => io::stderr().write_all(text.as_bytes()),
    };
}

fn list(blocked: &[tenure_exec::Blocked]) {
    if blocked.is_empty() && Support::detect().has_broker() {
        terminal::say("no file or connection was refused");
    } else if blocked.is_empty() {
        terminal::say("what the sandbox refused cannot be known here; see `tenure doctor`");
    }
    for refused in blocked {
        // A file's name could otherwise pass for another line of ours.
        terminal::say(format!("refused to {}", refused.to_string().replace('\n', "\\n")));
    }
}
