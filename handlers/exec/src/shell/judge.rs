//! From the parts of a line to the resources that the grants and gates judge.

use std::path::Path;

use tenure_fs::Root;
use tenure_kernel::{Authority, Decision, Error, Handler, Permission, Resource, Rule, Verdict};

use super::parts::{Command, Parts};
use crate::job::as_seen_from_the_root;
use crate::rules::{
    ENV, NETWORK, OPEN_END, RUN, SHELL, UNJUDGED, command_resource, network_verdict, parse_command,
};

const AFTER_CD: &str = "has a relative path after `cd`; use `cwd` instead";

pub(super) struct Judge<'a> {
    pub(super) root: &'a Root,
    pub(super) authority: &'a Authority,
    pub(super) handler: &'a Handler,
    /// The working folder, from the root.
    pub(super) cwd: &'a Path,
}

/// What a request for a line must be allowed.
pub(super) struct Claims {
    pub(super) resources: Vec<Resource>,
    /// A rule covers the line as a whole, so its parts need no allow of their own.
    pub(super) is_whole: bool,
    pub(super) has_network: bool,
    /// Every part is known, and none is a glob.
    pub(super) is_judged: bool,
}

impl Judge<'_> {
    /// This blocks.
    pub(super) fn claims(
        &self,
        line: &str,
        parts: &Parts,
        confined: bool,
    ) -> Result<Claims, Error> {
        let mut doubt = parts.doubt.map(|doubt| format!("it {doubt}"));
        let mut doubt_that = |why: String| _ = doubt.get_or_insert(why);
        let has_moved = parts.folder.is_some();
        if let Some(folder) = &parts.folder
            && let Err(error) = self.file(tenure_fs::READ, folder)
        {
            doubt_that(error.message().to_owned());
        }

        let mut commands = parts.commands.clone();
        for command in &mut commands {
            let program = &mut command.known[0];
            if has_moved && program.contains('/') && !program.starts_with('/') {
                doubt_that(format!("it {AFTER_CD}"));
            }
            *program = as_seen_from_the_root(program, self.cwd);
            if self.could_be_restricted(command, RUN) || self.could_be_restricted(command, SHELL) {
                doubt_that("it has an expansion among words that a deny or ask rule names".into());
            }
        }
        let mut resources: Vec<_> = commands.iter().map(|it| RUN.on(text_of(it))).collect();
        resources.extend(parts.variables.iter().map(|name| ENV.on(name)));
        for (permission, path) in &parts.files {
            let mut paths = vec![path.clone()];
            if let Some(folder) = parts.folder.as_ref().filter(|_| !path.starts_with('/')) {
                doubt_that(format!("it {AFTER_CD}"));
                paths.push(format!("{folder}/{path}"));
            }
            for path in paths {
                match self.file(*permission, &path) {
                    Ok(resource) => resources.push(resource),
                    Err(error) => doubt_that(error.message().to_owned()),
                }
            }
        }

        let whole = self.whole(line, doubt.is_some());
        match (&whole, &doubt) {
            (Some(whole), _) => {
                resources.retain(|part| self.has_rule(part) || self.is_restricted(part));
                resources.insert(0, whole.clone());
            }
            (None, Some(why)) => {
                // A deny is the better answer, since no change to the line's form would help.
                resources.retain(|part| self.has_rule(part) && self.verdict(part) == Verdict::Deny);
                if resources.is_empty() {
                    return Err(unjudged(why).concerning(SHELL.on(line)));
                }
            }
            (None, None) => {}
        }
        // With no command in sight, the kernel asks for a rule that covers any command.
        let any_command = RUN.on("");
        let needs_any = match whole {
            None => doubt.is_none() && commands.is_empty(),
            Some(_) => {
                self.is_restricted(&any_command) || !self.authority.could_allow(self.handler)
            }
        };
        resources.extend(needs_any.then_some(any_command));

        let network = self.network(&commands, doubt.is_some()).filter(|_| confined);
        let has_network = network.is_some();
        resources.extend(network.into_iter().flatten());
        Ok(Claims { resources, is_whole: whole.is_some(), has_network, is_judged: doubt.is_none() })
    }

    fn decide(&self, resource: &Resource) -> Decision {
        self.authority.check(self.handler, Some(resource))
    }

    fn verdict(&self, resource: &Resource) -> Verdict {
        self.decide(resource).verdict
    }

    fn has_rule(&self, resource: &Resource) -> bool {
        self.decide(resource).rule.is_some()
    }

    /// Whether any grant has a deny or ask rule for `resource`. The decision alone does not tell,
    /// since another grant's lack of an allow outweighs an ask.
    fn is_restricted(&self, resource: &Resource) -> bool {
        let mut rules = self.authority.rules_for(resource.permission()).concat();
        if resource.permission() == RUN {
            let for_commands = |rule: &Rule| {
                let words = rule.resource().map(|words| format!(":{words}")).unwrap_or_default();
                Rule::new(rule.verdict(), &format!("{}{words}", RUN.name())).ok()
            };
            rules.extend(self.authority.rules_for(SHELL).iter().flatten().filter_map(for_commands));
        }
        rules.iter().any(|rule| rule.verdict() != Verdict::Allow && rule.covers(resource))
    }

    /// The line as one resource, if a rule matches it as a whole.
    fn whole(&self, line: &str, is_in_doubt: bool) -> Option<Resource> {
        let permissions = [Some(SHELL), is_in_doubt.then_some(UNJUDGED)];
        let resources = permissions.into_iter().flatten().map(|permission| permission.on(line));
        let covering = resources.filter(|it| self.has_rule(it) || self.is_restricted(it));
        let whole = covering.rev().max_by_key(|resource| self.verdict(resource))?;
        // Where some grant does not cover it whole, its parts must do, unless that skips an ask.
        let parts_will_do = is_in_doubt || self.is_restricted(&RUN.on(""));
        (self.has_rule(&whole) || !parts_will_do).then_some(whole)
    }

    /// The resource that `fs.read` or `fs.write` would be judged on.
    fn file(&self, permission: Permission, path: &str) -> Result<Resource, Error> {
        let handlers = tenure_fs::handlers();
        let handler = handlers.iter().find(|handler| handler.name() == permission.name());
        let handler = handler.ok_or_else(|| super::broken("a file handler is missing"))?;
        let path = self.cwd.join(path);
        Ok(self.root.decide(self.authority, handler, &path.to_string_lossy())?.0)
    }

    /// Whether the words that are not known yet could bring `command` under a deny or ask rule.
    fn could_be_restricted(&self, command: &Command, permission: Permission) -> bool {
        let goes_on = |words: Vec<String>| {
            words.len() > command.known.len() && words.starts_with(&command.known)
        };
        command.is_open
            && self.authority.rules_for(permission).iter().flatten().any(|rule| {
                rule.verdict() != Verdict::Allow
                    && rule.resource().is_some_and(|words| parse_command(words).is_ok_and(goes_on))
            })
    }

    /// The commands share one sandbox, so the line has the network only if each of them may.
    fn network(&self, commands: &[Command], is_in_doubt: bool) -> Option<Vec<Resource>> {
        let unseen = is_in_doubt.then(String::new);
        let texts: Vec<_> = commands.iter().map(text_of).chain(unseen).collect();
        let is_open = !texts.is_empty()
            && texts.iter().all(|text| network_verdict(self.authority, text) != Verdict::Deny)
            && !commands.iter().any(|command| self.could_be_restricted(command, NETWORK));
        is_open.then(|| texts.into_iter().map(|text| NETWORK.on(text)).collect())
    }
}

fn text_of(command: &Command) -> String {
    let end = if command.is_open { OPEN_END } else { "" };
    format!("{}{end}", command_resource(&command.known).as_str())
}

fn unjudged(why: &str) -> Error {
    Error::denied(format!(
        "`exec.shell` is denied: the line cannot be judged before it runs ({why}); write it more \
         plainly, or add the ask rule `exec.unjudged`, or the allow rule `exec.shell` for any line"
    ))
    .with("rule", SHELL.name())
}
