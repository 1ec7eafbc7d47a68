//! The handlers of one kernel, by name.

use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use dashmap::mapref::entry::Entry as Slot;

use crate::provider::AnyProvider;
use crate::request::revoke_disallowed;
use crate::scope::ScopeNode;
use crate::sync::{AtomicBool, Mutex, Ordering};
use crate::{Closing, Handler, Permission, Rule, RuleError, SetupError};

/// One registration of a handler. A later one under the same name is another entry, so a
/// stale [`Registration`] cannot touch it (guarantee 7).
pub(crate) struct Entry {
    pub(crate) handler: Handler,
    removed: AtomicBool,
}

impl Entry {
    fn new(handler: Handler) -> Arc<Self> {
        Arc::new(Self { handler, removed: AtomicBool::new(false) })
    }

    pub(crate) fn is_removed(&self) -> bool {
        self.removed.load(Ordering::Acquire)
    }
}

pub(crate) struct Registry {
    entries: DashMap<Arc<str>, Arc<Entry>>,
    providers: Mutex<Vec<AnyProvider>>,
}

impl Registry {
    pub(crate) fn new(providers: Vec<AnyProvider>) -> Self {
        Self { entries: DashMap::new(), providers: Mutex::new(providers) }
    }

    pub(crate) fn providers(&self) -> Vec<AnyProvider> {
        self.providers.lock().clone()
    }

    /// An entry for one request to a provider's method that is not registered.
    pub(crate) fn stand_in(&self, name: &str) -> Option<Arc<Entry>> {
        self.providers().iter().find_map(|provider| provider.stand_in(name)).map(Entry::new)
    }

    pub(crate) fn insert(&self, handler: &Handler) -> Result<Arc<Entry>, SetupError> {
        handler.ensure_valid()?;
        let entry = Entry::new(handler.clone());
        match self.entries.entry(handler.name().into()) {
            Slot::Occupied(_) => Err(SetupError::DuplicateName(handler.name().to_owned())),
            Slot::Vacant(slot) => Ok(slot.insert(entry).clone()),
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Entry>> {
        self.entries.get(name).map(|entry| entry.clone())
    }

    /// Every handler, by name.
    pub(crate) fn handlers(&self) -> Vec<Handler> {
        let mut handlers: Vec<_> = self.entries.iter().map(|entry| entry.handler.clone()).collect();
        handlers.sort_by(|a, b| a.name().cmp(b.name()));
        handlers
    }

    /// The name of every handler, and `PREFIX.*` for every provider, in order.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.entries.iter().map(|entry| entry.key().to_string()).collect();
        names.extend(self.providers().iter().map(AnyProvider::wildcard));
        names.sort();
        names
    }

    /// Lets go of every handler, and so of all that they hold.
    pub(crate) fn clear(&self) {
        // Held until the map's locks are released, since dropping a handler can run any code.
        let _handlers = self.handlers();
        let _providers = std::mem::take(&mut *self.providers.lock());
        self.entries.clear();
    }

    pub(crate) fn has_provider_for(&self, method: &str) -> bool {
        self.providers.lock().iter().any(|provider| provider.could_have(method))
    }

    /// The permission of that name, if a handler uses it.
    pub(crate) fn permission(&self, name: &str) -> Option<Permission> {
        self.handlers().iter().flat_map(Handler::permissions).find(|it| it.name() == name)
    }

    /// Checks that each rule can match something: a typo must not pass for a rule that guards.
    pub(crate) fn validate<'a>(
        &self,
        rules: impl IntoIterator<Item = &'a Rule>,
    ) -> Result<(), RuleError> {
        let known = LazyCell::new(|| (self.handlers(), self.providers()));
        rules.into_iter().try_for_each(|rule| self.validate_among(rule, &known.0, &known.1))
    }

    fn validate_among(
        &self,
        rule: &Rule,
        handlers: &[Handler],
        providers: &[AnyProvider],
    ) -> Result<(), RuleError> {
        let error = |problem: String| RuleError::new(&rule.to_string(), problem);
        let permissions: Vec<Permission> =
            handlers.iter().flat_map(|handler| handler.permissions_named_by(rule)).collect();
        if permissions.is_empty()
            && !handlers.iter().any(|handler| handler.is_named_by(rule))
            && !providers.iter().any(|provider| provider.is_named_by(rule))
        {
            return Err(error(unknown_method(rule.method(), &self.names())));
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
fn unknown_method(method: &str, names: &[String]) -> String {
    fn family(name: &str) -> &str {
        name.split_once('.').map_or(name, |(family, _)| family)
    }
    let names = || names.iter().map(String::as_str);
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
        self.free_name();
        self.entry.removed.store(true, Ordering::Release);
        revoke_disallowed(&self.top)
    }

    /// Takes no more requests and frees the name, but lets the requests that were admitted run on.
    /// [`remove`](Self::remove) can still revoke them.
    pub fn retire(&self) {
        self.free_name();
        self.top.outdate_routes();
    }

    fn free_name(&self) {
        let entries = &self.top.core.registry.entries;
        entries.remove_if(self.handler().name(), |_, entry| Arc::ptr_eq(entry, &self.entry));
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.handler().name()).finish()
    }
}
