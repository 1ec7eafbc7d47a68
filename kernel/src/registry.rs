use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use dashmap::mapref::entry::Entry as Slot;

use crate::request::reconsider;
use crate::scope::ScopeNode;
use crate::sync::{AtomicBool, Ordering};
use crate::{Closing, Handler, Permission, Rule, RuleError, SetupError};

/// One registration of a handler. A later one under the same name is another entry.
pub(crate) struct Entry {
    pub(crate) handler: Handler,
    removed: AtomicBool,
}

impl Entry {
    pub(crate) fn is_removed(&self) -> bool {
        self.removed.load(Ordering::Acquire)
    }
}

#[derive(Default)]
pub(crate) struct Registry(DashMap<Arc<str>, Arc<Entry>>);

impl Registry {
    pub(crate) fn insert(&self, handler: &Handler) -> Result<Arc<Entry>, SetupError> {
        handler.ensure_valid()?;
        let entry = Arc::new(Entry { handler: handler.clone(), removed: AtomicBool::new(false) });
        match self.0.entry(handler.name().into()) {
            Slot::Occupied(_) => Err(SetupError::DuplicateName(handler.name().to_owned())),
            Slot::Vacant(slot) => Ok(slot.insert(entry).clone()),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Entry>> {
        self.0.get(name).map(|entry| entry.clone())
    }

    /// Every handler, by name.
    pub(crate) fn handlers(&self) -> Vec<Handler> {
        let mut handlers: Vec<_> = self.0.iter().map(|entry| entry.handler.clone()).collect();
        handlers.sort_by(|a, b| a.name().cmp(b.name()));
        handlers
    }

    /// Lets go of every handler, and so of all that they hold.
    pub(crate) fn clear(&self) {
        // Held until the map's locks are released, since dropping a handler can run any code.
        let _handlers = self.handlers();
        self.0.clear();
    }

    /// Checks that `rule` can match something: a typo must not pass for a rule that guards.
    pub(crate) fn validate(&self, rule: &Rule) -> Result<(), RuleError> {
        let error = |problem: String| RuleError::new(&rule.to_string(), problem);
        let handlers = self.handlers();
        let permissions: Vec<Permission> =
            handlers.iter().flat_map(|handler| handler.permissions_named_by(rule)).collect();
        if permissions.is_empty() && !handlers.iter().any(|handler| handler.is_named_by(rule)) {
            return Err(error(unknown_method(rule.method(), &handlers)));
        }
        if rule.resource().is_none() {
            return Ok(());
        }
        let mut problem = format!("`{}` takes no resource; drop the colon", rule.method());
        for compiled in permissions.into_iter().filter_map(|permission| rule.compiled(permission)) {
            match compiled {
                Ok(_) => return Ok(()),
                Err(why) => problem.clone_from(why),
            }
        }
        Err(error(problem))
    }
}

/// Says that `method` is unknown, and lists its family, or else the families that there are.
fn unknown_method(method: &str, handlers: &[Handler]) -> String {
    fn family(name: &str) -> &str {
        name.split_once('.').map_or(name, |(family, _)| family)
    }
    let names = || handlers.iter().map(Handler::name);
    let mut known: Vec<String> =
        names().filter(|name| family(name) == family(method)).map(str::to_owned).collect();
    if known.is_empty() {
        known = names().map(|name| format!("{}.*", family(name))).collect();
        known.dedup();
    }
    known.truncate(20);
    format!("`{method}` names no known method (known: {})", known.join(", "))
}

/// A handler's place in a kernel. Dropping it leaves the handler registered.
#[derive(Clone)]
pub struct Registration {
    pub(crate) top: Arc<ScopeNode>,
    pub(crate) entry: Arc<Entry>,
}

impl Registration {
    /// The handler.
    pub fn handler(&self) -> &Handler {
        &self.entry.handler
    }

    /// Removes the handler and revokes its requests before it returns; await the result to wait
    /// for them. A handler that has taken the name since is not touched.
    pub fn remove(&self) -> Closing {
        let core = &self.top.role.core;
        core.registry
            .0
            .remove_if(self.handler().name(), |_, entry| Arc::ptr_eq(entry, &self.entry));
        self.entry.removed.store(true, Ordering::Release);
        core.advance_epoch();
        reconsider(&self.top)
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.handler().name()).finish()
    }
}
