//! Whom an agent can name: its parent, its siblings and its own children.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::Error;

use super::{Agent, Catalog, Role};
use crate::Id;

/// What another agent is to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Relationship {
    Parent,
    Sibling,
    Child,
}

type Relative<'a> = (Relationship, &'a Agent);

impl Catalog {
    /// All that `me` can see: its parent, its siblings, then its children, each oldest first.
    pub(crate) fn relatives<'a>(&'a self, me: &'a Agent) -> impl Iterator<Item = Relative<'a>> {
        let parent = me.parent().and_then(|id| self.get(id));
        let siblings = parent.into_iter().flat_map(|it| it.children.by_incarnation.values());
        let leftovers = self.leftovers_of(me).into_iter().flat_map(BTreeMap::values);
        let ids = (me.parent().into_iter().chain(siblings))
            .chain(leftovers.chain(me.children.by_incarnation.values()));
        ids.filter_map(move |id| self.relative(me, id)).filter(is_seen)
    }

    /// The one visible relative that `target` names, among those that `only` leaves.
    pub(crate) fn select<'a>(
        &'a self,
        me: &Id,
        target: &str,
        only: Option<Relationship>,
    ) -> Result<Relative<'a>, Error> {
        let is_wanted = |it: &Relative<'_>| is_seen(it) && only.is_none_or(|only| only == it.0);
        self.find(me, target, is_wanted)?.ok_or_else(|| {
            let whom = match only {
                Some(Relationship::Parent) => "parent",
                Some(Relationship::Sibling) => "sibling",
                Some(Relationship::Child) => "child",
                None => "parent, sibling or child",
            };
            let message = format!("this agent has no {whom} {target:?}; see agent.list");
            Error::failed("not_found", message)
        })
    }

    /// The wanted relative whose id or name is `target`, visible or not.
    pub(crate) fn find<'a>(
        &'a self,
        me: &Id,
        target: &str,
        is_wanted: impl Fn(&Relative<'a>) -> bool,
    ) -> Result<Option<Relative<'a>>, Error> {
        let me = self.caller(me)?;
        let parent = me.parent().and_then(|id| self.get(id));
        let candidates = [
            self.get(target).map(|agent| &agent.id),
            me.children.by_name.get(target),
            self.leftovers_of(me).and_then(|by_name| by_name.get(target)),
            parent.and_then(|parent| parent.children.by_name.get(target)),
            parent.map(|parent| &parent.id),
        ];
        let is_named = |(relationship, agent): &Relative<'_>| {
            *agent.id == *target
                || agent.name == target
                || (*relationship, target) == (Relationship::Parent, "parent")
        };
        let found = candidates.into_iter().flatten().filter_map(|id| self.relative(me, id));
        let mut found = found.filter(is_named).filter(is_wanted);
        let Some(first) = found.next() else { return Ok(None) };
        match found.find(|(_, other)| other.id != first.1.id) {
            Some((_, other)) => Err(Error::failed(
                "ambiguous",
                format!("{target:?} names both {} and {}; use an id", first.1.id, other.id),
            )),
            None => Ok(Some(first)),
        }
    }

    /// The leftover that a child of `parent` would replace by taking `name`.
    pub(crate) fn leftover_named(&self, parent: &Id, name: &str) -> Option<Id> {
        self.leftovers_of(self.get(parent)?)?.get(name).cloned()
    }

    /// A killed host's agents are shown to the roots that have their root's principal.
    fn leftovers_of(&self, me: &Agent) -> Option<&BTreeMap<String, Id>> {
        self.leftovers.get(&me.name).filter(|_| me.depth == 0)
    }

    fn relative(&self, me: &Agent, id: &Id) -> Option<Relative<'_>> {
        let other = self.get(id).filter(|other| other.id != me.id)?;
        let relationship = match &other.role {
            _ if me.parent() == Some(id) => Relationship::Parent,
            Role::Child(child) if child.parent == me.id => Relationship::Child,
            Role::Child(child) if Some(&child.parent) == me.parent() => Relationship::Sibling,
            Role::Leftover { principal } if me.depth == 0 && *principal == me.name => {
                Relationship::Child
            }
            _ => return None,
        };
        Some((relationship, other))
    }
}

/// A quick child can have children before its own spawn has replied, and they must see it.
fn is_seen((relationship, agent): &Relative<'_>) -> bool {
    agent.is_visible() || *relationship == Relationship::Parent && agent.closed().is_none()
}
