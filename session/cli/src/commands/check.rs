use tenure::{Authority, Decision, Handler, Permission, Resource, Root, Verdict};

use crate::flags::HostFlags;
use crate::host::Plan;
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

/// A decision, and the rule that would allow what it was about.
type Answer = (Decision, String);

pub(crate) fn execute(Args { method, resource, flags }: &Args) -> Result<u8, Failure> {
    let plan = Plan::new(flags)?;
    let session = plan.dry_run()?;
    let scope = session.scope()?;
    let root: &Root = scope.data().ok_or_else(|| Failure::own("the session has no root"))?;
    let authority = scope.authority();
    let text = resource.as_deref();

    let Some(registration) = session.kernel().registration(method) else {
        return report(&check_permission(&authority, method, text)?);
    };
    let handler = registration.handler();
    match (handler.permission(), text) {
        (permission, None) => {
            let wanted = permission.map_or(handler.name(), |permission| permission.name());
            report(&(authority.check(handler, None), wanted.to_owned()))
        }
        (None, Some(_)) => Err(Failure::usage(format!("{method} takes no resource"))),
        (Some(permission), Some(path))
            if [tenure_fs::READ, tenure_fs::WRITE].contains(&permission) =>
        {
            match root.decide(&authority, handler, path) {
                Ok((resource, decision)) => report(&(decision, resource.suggested_rule())),
                Err(refusal) => terminal::print(format!("deny ({refusal})")).map(|()| 1),
            }
        }
        (Some(_), Some(line)) if handler.name() == tenure_exec::SHELL.name() => {
            report_line(plan.exec.judge_line(root, &authority, line))
        }
        (Some(permission), Some(text)) => {
            let answer = check_method(&authority, handler, &resource_of(permission, text)?);
            let status = report(&answer)?;
            if permission == tenure_exec::RUN && answer.0.verdict != Verdict::Deny {
                match plan.exec.preview(root, &authority, &command(text)?)? {
                    Some(preview) => terminal::print(preview)?,
                    None => terminal::print("the command would not be confined")?,
                }
            }
            Ok(status)
        }
    }
}

/// Prints the strictest answer, then each part of the line with its own.
fn report_line(parts: Result<Vec<(Resource, Decision)>, tenure::Error>) -> Result<u8, Failure> {
    let parts = match parts {
        Ok(parts) => parts,
        Err(refusal) => return terminal::print(format!("deny ({refusal})")).map(|()| 1),
    };
    let strictest = parts.iter().rev().max_by_key(|(_, decision)| decision.verdict);
    let (resource, decision) = strictest.ok_or_else(|| Failure::own("the line has no parts"))?;
    let status = report(&(decision.clone(), resource.suggested_rule()))?;
    for (resource, decision) in &parts {
        let part = resource.to_string().replace('\n', "\\n");
        terminal::print(format!("  {:5} {part}", decision.verdict.as_str()))?;
    }
    Ok(status)
}

fn check_method(authority: &Authority, handler: &Handler, resource: &Resource) -> Answer {
    (authority.check(handler, Some(resource)), resource.suggested_rule())
}

/// For the names that rules can use, but that are no methods.
fn check_permission(
    authority: &Authority,
    name: &str,
    text: Option<&str>,
) -> Result<Answer, Failure> {
    let permission = [tenure_exec::ENV, tenure_exec::NETWORK, tenure_exec::UNJUDGED]
        .into_iter()
        .find(|it| it.name() == name);
    let permission =
        permission.ok_or_else(|| Failure::usage(format!("there is no method {name:?}")))?;
    let resource = text.map_or(Ok(permission.into()), |text| resource_of(permission, text))?;
    Ok((authority.check_resource(&resource), resource.suggested_rule()))
}

fn resource_of(permission: Permission, text: &str) -> Result<Resource, Failure> {
    if [tenure_exec::RUN, tenure_exec::NETWORK].contains(&permission) {
        return Ok(permission.on(tenure_exec::command_resource(&command(text)?).as_str()));
    }
    Ok(permission.on(text))
}

fn command(line: &str) -> Result<Vec<String>, Failure> {
    tenure_exec::parse_command(line).map_err(|error| Failure::usage(format!("{line:?}: {error}")))
}

fn report((Decision { verdict, rule, .. }, wanted): &Answer) -> Result<u8, Failure> {
    terminal::print(match (rule, verdict) {
        (Some(rule), _) => format!("{verdict} {rule}"),
        (None, Verdict::Deny) => format!("deny (no rule matches; the allow rule `{wanted}` would)"),
        (None, _) => format!("{verdict} (it needs no rule)"),
    })?;
    Ok(u8::from(*verdict != Verdict::Allow))
}
