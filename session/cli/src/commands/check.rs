use tenure::{Decision, Handler, Permission, Resource, Root, Verdict};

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

pub(crate) fn execute(args: &Args) -> Result<u8, Failure> {
    let plan = Plan::new(&args.flags)?;
    let session = plan.dry_run()?;
    let scope = session.scope()?;
    let root: &Root = scope.data().ok_or_else(|| Failure::own("the session has no root"))?;
    let authority = scope.authority();

    let handler = session.kernel().registration(&args.method).map(|it| it.handler().clone());
    let extra =
        [tenure_exec::ENV, tenure_exec::NETWORK].into_iter().find(|it| it.name() == args.method);
    let permission = handler.as_ref().and_then(Handler::permission).or(extra);
    let resource = match (&args.resource, permission) {
        _ if handler.is_none() && extra.is_none() => {
            return Err(Failure::usage(format!("there is no method {:?}", args.method)));
        }
        (None, _) => None,
        (Some(_), None) => {
            return Err(Failure::usage(format!("{} takes no resource", args.method)));
        }
        (Some(text), Some(permission)) => match resolve(root, permission, text)? {
            Ok(resource) => Some(resource),
            Err(refusal) => return terminal::print(format!("deny ({refusal})")).map(|()| 1),
        },
    };

    let subject = resource.clone().or(permission.map(Resource::from));
    let decision = match (&handler, &subject) {
        (Some(handler), _) => authority.check(handler, resource.as_ref()),
        (None, Some(subject)) => authority.check_resource(subject),
        (None, None) => return Err(Failure::own("there is nothing to check")),
    };
    let wanted = subject.map_or_else(|| args.method.clone(), |subject| subject.suggested_rule());
    terminal::print(describe(&decision, &wanted))?;

    if let Some(line) = args.resource.as_ref().filter(|_| permission == Some(tenure_exec::RUN))
        && decision.verdict != Verdict::Deny
    {
        match plan.exec.preview(root, &authority, &command(line)?)? {
            Some(preview) => terminal::print(preview)?,
            None => terminal::print("the command would not be confined")?,
        }
    }
    Ok(u8::from(decision.verdict != Verdict::Allow))
}

/// The resource as a handler would find it, or the refusal that it would give whatever the rules.
fn resolve(
    root: &Root,
    permission: Permission,
    text: &str,
) -> Result<Result<Resource, tenure::Error>, Failure> {
    if [tenure_fs::READ, tenure_fs::WRITE].contains(&permission) {
        Ok(root.resource(permission, text))
    } else if [tenure_exec::RUN, tenure_exec::NETWORK].contains(&permission) {
        Ok(Ok(permission.on(tenure_exec::command_resource(&command(text)?).as_str())))
    } else {
        Ok(Ok(permission.on(text)))
    }
}

fn command(line: &str) -> Result<Vec<String>, Failure> {
    tenure_exec::parse_command(line).map_err(|error| Failure::usage(format!("{line:?}: {error}")))
}

fn describe(Decision { verdict, rule, .. }: &Decision, wanted: &str) -> String {
    match (rule, verdict) {
        (Some(rule), _) => format!("{verdict} {rule}"),
        (None, Verdict::Deny) => format!("deny (no rule matches; the allow rule `{wanted}` would)"),
        (None, _) => format!("{verdict} (it needs no rule)"),
    }
}
