//! What the grants would say to an action, for `tenure check` and the bridge's policy check.
//! Nothing runs. The gates are the bridge's to ask.

use tenure::{
    Authority, Context, Decision, Error, ErrorKind, Handler, Permission, Resource, Root, Scope,
    Verdict,
};

use crate::host::Plan;

/// The answer about one action.
#[derive(Default)]
pub(crate) struct Finding {
    /// `None` for what no rule could allow.
    pub(crate) decision: Option<Decision>,
    /// Why no rule decides, if none does.
    pub(crate) reason: Option<String>,
    /// What the real call would show to the gates.
    pub(crate) resources: Vec<Resource>,
    /// Each part of a shell line, with its own decision.
    pub(crate) parts: Vec<(Resource, Decision)>,
    /// The words of a plain command.
    pub(crate) argv: Option<Vec<String>>,
}

impl Finding {
    /// `wanted` is the rule that would allow the action.
    fn new(decision: Decision, wanted: &str) -> Self {
        let reason = decision.rule.is_none().then(|| match decision.verdict {
            Verdict::Deny => format!("no rule matches; the allow rule `{wanted}` would"),
            _ => "it needs no rule".to_owned(),
        });
        Self { decision: Some(decision), reason, ..Self::default() }
    }

    fn on((resource, decision): (Resource, Decision)) -> Self {
        let finding = Self::new(decision, &resource.suggested_rule());
        Self { resources: vec![resource], ..finding }
    }

    fn refused(refusal: Error) -> Self {
        Self { reason: Some(refusal.to_string()), ..Self::default() }
    }
}

/// What the handlers know, beside the grants, that bears on how they judge.
pub(crate) struct Judge {
    exec: tenure_exec::Settings,
    aliases: Vec<String>,
}

impl Judge {
    pub(crate) fn of(plan: &Plan<'_>) -> Self {
        Self {
            exec: plan.exec.clone(),
            aliases: plan.config.llm.aliases().map(Into::into).collect(),
        }
    }

    /// Judges `method` on a path, a command, a line or a model. With no `text`, only rules for any
    /// resource count. It reads the file system, so it blocks.
    pub(crate) fn judge(
        &self,
        scope: &Scope,
        method: &str,
        text: Option<&str>,
    ) -> Result<Finding, Error> {
        let root: &Root =
            scope.data().ok_or_else(|| Error::failed("no_root", "there is no root"))?;
        let authority = scope.authority();
        let Some(handler) = scope.handler(method).or_else(|| stand_in(scope, method)) else {
            return judge_permission(&authority, method, text);
        };
        match (handler.permission(), text) {
            (permission, None) => {
                let wanted = permission.map_or(handler.name(), |permission| permission.name());
                Ok(Finding::new(authority.check(&handler, None), wanted))
            }
            (None, Some(_)) => Err(wrong(format!("{method} takes no resource"))),
            (Some(permission), Some(path))
                if [tenure_fs::READ, tenure_fs::WRITE].contains(&permission) =>
            {
                Ok(root
                    .decide(&authority, &handler, path)
                    .map_or_else(Finding::refused, Finding::on))
            }
            (Some(_), Some(line)) if handler.name() == tenure_exec::SHELL.name() => Ok(self
                .exec
                .judge_line(root, &authority, line)
                .map_or_else(Finding::refused, strictest)),
            (Some(permission), Some(text)) if permission == tenure_exec::RUN => {
                Ok(judge_command(&authority, &handler, command(text)?, self.exec.sandbox))
            }
            (Some(permission), Some(text)) => {
                let is_no_alias =
                    method.starts_with("llm.") && !self.aliases.iter().any(|it| it == text);
                let resource = permission.on(if is_no_alias { "default" } else { text });
                let decision = authority.check(&handler, Some(&resource));
                Ok(Finding::on((resource, decision)))
            }
        }
    }
}

/// For a method that a provider may have. Asking the provider would start its server.
fn stand_in(scope: &Scope, method: &str) -> Option<Handler> {
    let covers = |name: &String| name.strip_suffix('*').is_some_and(|it| method.starts_with(it));
    let handler = || Handler::define(method).build(|_: Context, (): ()| async { Ok(()) });
    scope.method_names().iter().any(covers).then(handler)
}

fn strictest(parts: Vec<(Resource, Decision)>) -> Finding {
    match parts.iter().rev().max_by_key(|(_, decision)| decision.verdict) {
        Some(part) => Finding {
            resources: parts.iter().map(|(resource, _)| resource.clone()).collect(),
            parts: parts.clone(),
            ..Finding::on(part.clone())
        },
        None => Finding::refused(wrong("the line has no parts".to_owned())),
    }
}

fn judge_command(
    authority: &Authority,
    handler: &Handler,
    argv: Vec<String>,
    is_confined: bool,
) -> Finding {
    let resource = tenure_exec::command_resource(&argv);
    let mut decision = authority.check(handler, Some(&resource));
    // A command that is denied the network runs without it, but one that must ask for it waits.
    let network = tenure_exec::NETWORK.on(resource.as_str());
    let on_network = authority.check_resource(&network);
    let has_network = is_confined && on_network.verdict != Verdict::Deny;
    if has_network && on_network.verdict > decision.verdict {
        decision = on_network;
    }
    let mut finding = Finding { argv: Some(argv), ..Finding::on((resource, decision)) };
    finding.resources.extend(has_network.then_some(network));
    finding
}

/// For the names that rules can use, but that are no methods.
fn judge_permission(
    authority: &Authority,
    name: &str,
    text: Option<&str>,
) -> Result<Finding, Error> {
    let permission: Permission = [tenure_exec::ENV, tenure_exec::NETWORK, tenure_exec::UNJUDGED]
        .into_iter()
        .find(|it| it.name() == name)
        .ok_or_else(|| {
            Error::new(ErrorKind::UnknownMethod, format!("there is no method {name:?}"))
        })?;
    let resource = match text {
        None => permission.into(),
        Some(text) if permission == tenure_exec::NETWORK => {
            permission.on(tenure_exec::command_resource(&command(text)?).as_str())
        }
        Some(text) => permission.on(text),
    };
    let decision = authority.check_resource(&resource);
    Ok(Finding::on((resource, decision)))
}

fn command(line: &str) -> Result<Vec<String>, Error> {
    tenure_exec::parse_command(line).map_err(|error| wrong(format!("not a command: {error}")))
}

fn wrong(message: String) -> Error {
    Error::new(ErrorKind::InvalidParams, message).with("path", "resource")
}
