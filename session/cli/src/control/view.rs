//! What the control socket says. `tenure ps --json` prints a [`Snapshot`] as it is.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure::approval::Prompt;
use tenure::{Branch, Mask, Meter, Owner, Resource, Scope};

const MAX_NODES: usize = 10_000;
const MAX_RESOURCES: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Snapshot {
    pub(crate) host: u32,
    /// Each parent comes before its children.
    pub(crate) tree: Vec<Node>,
    /// How many nodes are past the limit.
    pub(crate) omitted: usize,
    pub(crate) approvals: Vec<Waiting>,
    /// What each budget has left.
    pub(crate) budgets: BTreeMap<String, u64>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Node {
    pub(crate) id: String,
    pub(crate) parent: Option<String>,
    pub(crate) depth: usize,
    /// `scope`, `lease` or `request`.
    pub(crate) kind: String,
    pub(crate) principal: Option<String>,
    /// What a request asks for, or what made a lease.
    pub(crate) method: Option<String>,
    pub(crate) resources: Vec<String>,
    /// What it owns, such as a process.
    pub(crate) labels: Vec<String>,
    pub(crate) effect_started: bool,
    pub(crate) revoked: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Waiting {
    pub(crate) id: String,
    pub(crate) request: String,
    pub(crate) principal: String,
    pub(crate) method: String,
    pub(crate) resources: Vec<String>,
    pub(crate) waited_ms: u64,
}

/// A prompt for somebody who is to answer it, so nothing in it is masked.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Offer {
    pub(crate) id: String,
    pub(crate) text: String,
    pub(crate) offers_always: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Answered {
    pub(crate) prompt: String,
    pub(crate) outcome: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Revoked {
    /// What did not end within the grace.
    pub(crate) unfinished: Vec<String>,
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

impl Snapshot {
    pub(super) fn take(scope: &Scope, prompts: &[Prompt]) -> Self {
        let mask = Mask::from_env();
        let left = |meter: Meter| Some((meter.to_string(), scope.remaining(meter)?));
        let meters = [Meter::CALLS, Meter::TOKENS, Meter::CONCURRENT];
        let mut snapshot = Self {
            host: std::process::id(),
            tree: Vec::new(),
            omitted: 0,
            approvals: prompts.iter().map(|prompt| Waiting::of(prompt, &mask)).collect(),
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
        write!(f, "host {}", self.host)?;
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
        Ok(())
    }
}

fn line(f: &mut fmt::Formatter<'_>, depth: usize, parts: &[String]) -> fmt::Result {
    write!(f, "\n{}{}", "  ".repeat(depth), tenure::approval::visible(&parts.join("  ")))
}
