//! The rules that an answer of "always" leaves, and whom they hold for.

use std::sync::Arc;

use tenure_kernel::{Action, Rule};

/// A rule that was stored by answering [always](super::Answer::Always).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRule {
    /// Its number, for [`withdraw`](super::Approvals::withdraw). None is used twice.
    pub id: u64,
    /// The [principals](Action::principals) of the request that asked. The rule holds for requests
    /// whose own start with these, so a name that is used elsewhere in the tree gains nothing.
    pub principals: Vec<Arc<str>>,
    /// What it allows.
    pub rule: Rule,
}

#[derive(Default)]
pub(super) struct Store {
    last_id: u64,
    rules: Vec<StoredRule>,
    /// The requests that the rules have let through, and that may still be running.
    admitted: Vec<Action>,
}

impl Store {
    pub(super) fn rules(&self) -> &[StoredRule] {
        &self.rules
    }

    pub(super) fn covers(&self, action: &Action) -> bool {
        let held = self.rules.iter().filter(|it| action.principals.starts_with(&it.principals));
        cover(held.map(|stored| &stored.rule), action)
    }

    pub(super) fn add(&mut self, asker: &Action, rules: &[Rule]) {
        let principals = &asker.principals[..];
        for rule in rules {
            if !self.rules.iter().any(|it| it.rule == *rule && it.principals == principals) {
                self.last_id += 1;
                let (id, principals) = (self.last_id, principals.to_vec());
                self.rules.push(StoredRule { id, principals, rule: rule.clone() });
            }
        }
    }

    /// Lets `action` through if the rules cover it, and keeps it in case they are removed.
    pub(super) fn admit(&mut self, action: &Action) -> bool {
        let is_covered = self.covers(action);
        if is_covered {
            // Only when the list would grow, so that each action is looked at a few times in all.
            if self.admitted.len() == self.admitted.capacity() {
                self.admitted.retain(Action::is_wanted);
                self.admitted.reserve(self.admitted.len());
            }
            action.note_stored_rule();
            self.admitted.push(action.clone());
        }
        is_covered
    }

    /// Also returns the requests that no other rule covers.
    pub(super) fn remove(&mut self, id: u64) -> (Option<StoredRule>, Vec<Action>) {
        let removed = self.rules.extract_if(.., |stored| stored.id == id).next();
        let admitted = std::mem::take(&mut self.admitted);
        let (covered, uncovered) = admitted.into_iter().partition(|action| self.covers(action));
        self.admitted = covered;
        (removed, uncovered)
    }
}

/// Whether `rules` allow all that `action` does.
pub(super) fn cover<'a>(
    mut rules: impl Iterator<Item = &'a Rule> + Clone,
    action: &Action,
) -> bool {
    if action.resources.is_empty() {
        return rules.any(|rule| rule.names(&action.method) && rule.resource().is_none());
    }
    action.resources.iter().all(|resource| rules.clone().any(|rule| rule.covers(resource)))
}
