//! What the control socket says. `tenure ps --json` prints a [`Snapshot`] as it is.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Branch, Meter, Owner, Resource, Scope};

use crate::Mask;
use crate::approval::{Approvals, Prompt, StoredRule, visible};

const MAX_NODES: usize = 10_000;
const MAX_RESOURCES: usize = 8;

/// What a host is doing, with secrets masked. It displays as `tenure ps` shows it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Snapshot {
    /// The host's [id](super::Server::id).
    pub id: String,
    /// The process id.
    pub host: u32,
    /// Each parent comes before its children.
    pub tree: Vec<Node>,
    /// How many nodes are past the limit of 10,000.
    pub omitted: usize,
    /// The requests that wait for approval, oldest first.
    pub approvals: Vec<Waiting>,
    /// The rules that answers of "always" have stored.
    pub always: Vec<Always>,
    /// What each budget has left.
    pub budgets: BTreeMap<String, u64>,
}

/// A scope, a lease or a request.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Node {
    /// Such as `3` for a scope, and `3.1` for a request.
    pub id: String,
    /// Its owner's id.
    pub parent: Option<String>,
    /// How many owners it has.
    pub depth: usize,
    /// `scope`, `lease` or `request`.
    pub kind: String,
    /// Who acts in a scope or a lease.
    pub principal: Option<String>,
    /// What a request asks for, or what made a lease.
    pub method: Option<String>,
    /// A request's first 8 resources.
    pub resources: Vec<String>,
    /// What it owns, such as a process.
    pub labels: Vec<String>,
    /// Whether a request has begun an effect.
    pub effect_started: bool,
    /// Why it is ending, if it is.
    pub revoked: Option<String>,
}

/// A request that waits for approval.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Waiting {
    /// The prompt's id, such as `a1`.
    pub id: String,
    /// The request's id.
    pub request: String,
    /// Who asks.
    pub principal: String,
    /// What for.
    pub method: String,
    /// Its first 8 resources.
    pub resources: Vec<String>,
    /// How long it has waited.
    pub waited_ms: u64,
}

/// A [`StoredRule`].
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Always {
    /// Such as `r1`.
    pub id: String,
    /// The principal that it holds for, after those above that one.
    pub principals: Vec<String>,
    /// What it allows.
    pub rule: String,
}

/// A prompt for somebody who is to answer it, so nothing in it is masked.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Offer {
    /// Such as `a1`.
    pub id: String,
    /// The [`Prompt`], as it displays.
    pub text: String,
    /// Whether "always" would store anything.
    pub offers_always: bool,
}

/// An answer that counted.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answered {
    /// The [`Prompt`], as it displays.
    pub prompt: String,
    /// What came of it, such as `allowed once`.
    pub outcome: String,
}

pub(super) fn id_of_branch(branch: &Branch) -> String {
    match &branch.owner {
        Owner::Scope { id, .. } => id.to_string(),
        Owner::Request { id, .. } => id.to_string(),
        _ => String::new(),
    }
}

pub(super) fn id_of_prompt(prompt: &Prompt) -> String {
    format!("a{}", prompt.id())
}

pub(super) fn id_of_rule(stored: &StoredRule) -> String {
    format!("r{}", stored.id)
}

impl Always {
    pub(super) fn of(stored: &StoredRule, mask: &Mask) -> Self {
        Self {
            id: id_of_rule(stored),
            principals: stored.principals.iter().map(ToString::to_string).collect(),
            rule: mask.apply(&stored.rule.to_string()).into(),
        }
    }
}

impl Snapshot {
    pub(super) fn take(id: String, scope: &Scope, approvals: Option<&Approvals>) -> Self {
        let (prompts, stored) = approvals.map(|it| (it.waiting(), it.stored())).unwrap_or_default();
        let mask = Mask::from_env();
        let left = |meter: Meter| Some((meter.to_string(), scope.remaining(meter)?));
        let meters = [Meter::CALLS, Meter::TOKENS, Meter::CONCURRENT];
        let mut snapshot = Self {
            id,
            host: std::process::id(),
            tree: Vec::new(),
            omitted: 0,
            approvals: prompts.iter().map(|prompt| Waiting::of(prompt, &mask)).collect(),
            always: stored.iter().map(|stored| Always::of(stored, &mask)).collect(),
            budgets: meters.into_iter().filter_map(left).collect(),
        };
        snapshot.add(&scope.inspect(), None, 0, &mask);
        snapshot
    }

    fn add(&mut self, branch: &Branch, parent: Option<&str>, depth: usize, mask: &Mask) {
        let id = id_of_branch(branch);
        if self.tree.len() < MAX_NODES {
            self.tree.push(Node {
                id: id.clone(),
                parent: parent.map(str::to_owned),
                depth,
                labels: branch.labels.iter().map(|label| mask.apply(label).into()).collect(),
                revoked: branch.revoked.map(|reason| reason.as_str().to_owned()),
                ..Node::of(&branch.owner, mask)
            });
        } else {
            self.omitted += 1;
        }
        for child in &branch.children {
            self.add(child, Some(&id), depth + 1, mask);
        }
    }
}

impl Node {
    fn of(owner: &Owner, mask: &Mask) -> Self {
        match owner {
            Owner::Scope { principal, leased_by, .. } => Self {
                kind: if leased_by.is_some() { "lease" } else { "scope" }.to_owned(),
                principal: Some(principal.to_string()),
                method: leased_by.as_deref().map(str::to_owned),
                ..Self::default()
            },
            Owner::Request { method, resources, effect_started, .. } => Self {
                kind: "request".to_owned(),
                method: Some(method.to_string()),
                resources: masked(resources, mask),
                effect_started: *effect_started,
                ..Self::default()
            },
            _ => Self::default(),
        }
    }
}

impl Waiting {
    fn of(prompt: &Prompt, mask: &Mask) -> Self {
        let action = prompt.action();
        Self {
            id: id_of_prompt(prompt),
            request: action.request.to_string(),
            principal: action.principal.to_string(),
            method: action.method.to_string(),
            resources: masked(&action.resources, mask),
            waited_ms: prompt.age().as_millis().try_into().unwrap_or(u64::MAX),
        }
    }
}

fn masked(resources: &[Resource], mask: &Mask) -> Vec<String> {
    let shown = resources.iter().take(MAX_RESOURCES);
    let shown = shown.map(|it| it.permission().on(mask.apply(it.as_str())).to_string());
    let more = resources.len().checked_sub(MAX_RESOURCES).filter(|more| *more > 0);
    shown.chain(more.map(|more| format!("… and {more} more"))).collect()
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "host {}", self.id)?;
        for (meter, left) in &self.budgets {
            write!(f, ", {left} {meter} left")?;
        }
        for node in &self.tree {
            let mut parts = vec![format!("{} {}", node.kind, node.id)];
            parts.extend(node.principal.iter().chain(&node.method).cloned());
            parts.extend(node.resources.iter().cloned());
            parts.extend(node.labels.iter().map(|label| format!("[{label}]")));
            parts.extend(node.effect_started.then(|| "(effect begun)".to_owned()));
            parts.extend(node.revoked.iter().map(|reason| format!("(ending: {reason})")));
            let waits = self.approvals.iter().filter(|it| it.request == node.id);
            parts.extend(waits.map(|it| format!("(waits for approval {})", it.id)));
            line(f, node.depth + 1, &parts)?;
        }
        if self.omitted > 0 {
            line(f, 1, &[format!("… and {} more", self.omitted)])?;
        }
        for Waiting { id, principal, method, resources, waited_ms, .. } in &self.approvals {
            let mut parts = vec![format!("approval {id}"), principal.clone(), method.clone()];
            parts.extend(resources.iter().cloned().chain([format!("({} s)", waited_ms / 1000)]));
            line(f, 1, &parts)?;
        }
        for Always { id, principals, rule } in &self.always {
            line(f, 1, &[format!("always {id}"), principals.join(" > "), rule.clone()])?;
        }
        Ok(())
    }
}

fn line(f: &mut fmt::Formatter<'_>, depth: usize, parts: &[String]) -> fmt::Result {
    write!(f, "\n{}{}", "  ".repeat(depth), visible(&parts.join("  ")))
}
