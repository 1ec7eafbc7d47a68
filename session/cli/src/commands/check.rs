use tenure::{Root, Verdict};

use crate::flags::HostFlags;
use crate::judge::{Finding, Judge};
use crate::{Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The method, such as fs.read or exec.run
    method: String,
    /// A path, or a command line in quotes; without one, only rules for any resource count
    resource: Option<String>,
    #[command(flatten)]
    flags: HostFlags,
}

pub(crate) fn execute(Args { method, resource, flags }: &Args) -> Result<u8, Failure> {
    let mut config = flags.read_config()?;
    config.code_run = tenure_mcp::CodeRun::new().handler();
    let session = config.dry_run()?;
    let scope = session.scope()?;
    let Finding { decision, reason, parts, argv, .. } =
        Judge::of(&crate::host::Plan { config: &config, exec: &config.exec })
            .judge(&scope, method, resource.as_deref())
            .map_err(Failure::usage)?;

    let (verdict, rule) = decision.map_or((Verdict::Deny, None), |it| (it.verdict, it.rule));
    terminal::print(match rule {
        Some(rule) => format!("{verdict} {rule}"),
        None => format!("{verdict} ({})", reason.unwrap_or_default()),
    })?;
    for (resource, decision) in &parts {
        let part = resource.to_string().replace('\n', "\\n");
        terminal::print(format!("  {:5} {part}", decision.verdict.as_str()))?;
    }
    if let Some((argv, root)) = argv.filter(|_| verdict != Verdict::Deny).zip(scope.data::<Root>())
    {
        match config.exec.preview(root, &scope.authority(), &argv)? {
            Some(preview) => terminal::print(preview)?,
            None => terminal::print("the command would not be confined")?,
        }
    }
    Ok(u8::from(verdict != Verdict::Allow))
}
