use tenure::{Decision, DryRun, Root, Verdict};
use tenure_process::{Backend, Support};

use crate::flags::HostFlags;
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The method, such as fs.read, exec.run or net.connect
    method: String,
    /// A path, a command line in quotes, a host, a URL or a port; without one, only rules for any resource count
    resource: Option<String>,
    #[command(flatten)]
    flags: HostFlags,
}

pub(crate) async fn execute(Args { method, resource, flags }: &Args) -> Result<u8, Failure> {
    let mut config = flags.read_config()?;
    flags.exposed()?;
    config.code_run = tenure_mcp::CodeRun::new().handler();
    let session = config.dry_run()?;
    let scope = session.scope()?;
    let DryRun { decision: Decision { verdict, rule, .. }, reason, resources, .. } =
        scope.dry_run(method, resource.as_deref()).await.map_err(Failure::usage)?;

    if method == "net.listen"
        && verdict != Verdict::Deny
        && config.is_sandboxed
        && Support::detect().choose(config.sandbox.backend).is_ok_and(|it| it == Backend::Landlock)
    {
        terminal::print(
            "deny (under `landlock` a command cannot listen; use --sandbox namespaces)",
        )?;
        return Ok(1);
    }
    terminal::print(match rule {
        Some(rule) => format!("{verdict} {rule}"),
        None => format!("{verdict} ({reason})"),
    })?;
    // A shell line is shown part by part, and a plain command with the sandbox that it would get.
    let command = resources.iter().find(|(it, _)| it.permission() == tenure_exec::RUN);
    if method == tenure_exec::SHELL.name() {
        for (resource, decision) in &resources {
            let part = resource.to_string().replace('\n', "\\n");
            terminal::print(format!("  {:5} {part}", decision.verdict.as_str()))?;
        }
    } else if let (Some((command, _)), Some(root)) = (command, scope.data::<Root>())
        && verdict != Verdict::Deny
    {
        let argv = tenure_exec::parse_command(command.as_str()).map_err(Failure::usage)?;
        match config.exec.preview(root, &scope.authority(), &argv)? {
            Some(preview) => terminal::print(preview)?,
            None => terminal::print("the command would not be confined")?,
        }
    }
    Ok(u8::from(verdict != Verdict::Allow))
}
