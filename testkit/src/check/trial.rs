use std::any::Any;
use std::fmt;

use serde_json::Value;
use tenure_kernel::{ErrorKind, Handler, ScopeSpec};

use crate::{Harness, HarnessBuilder};

/// One request to a handler, and a fresh world for it to act on.
/// See [`check_handler`](crate::check_handler).
#[must_use]
pub struct Trial {
    pub(super) method: String,
    pub(super) harness: HarnessBuilder,
    pub(super) spec: ScopeSpec,
    pub(super) params: Box<dyn FnOnce(&Harness) -> Value>,
    pub(super) probes: Probes,
    pub(super) expected: Option<ErrorKind>,
    pub(super) real_time: bool,
    pub(super) leases: bool,
    pub(super) kept: Vec<Box<dyn Any>>,
}

/// The embedder's eyes on the world.
pub(super) struct Probes {
    pub(super) world: Box<dyn Fn() -> String>,
    pub(super) leftovers: Box<dyn Fn() -> Vec<String>>,
    pub(super) survivors: Box<dyn Fn() -> Vec<String>>,
}

impl Trial {
    /// A request to `handler` with `params`. Left alone, it must succeed.
    pub fn new(handler: Handler, params: Value) -> Self {
        Self::after(handler, |_| params)
    }

    /// As [`new`](Self::new), for a request that needs others before it. `prepare` makes those,
    /// and returns the params.
    pub fn after(handler: Handler, prepare: impl FnOnce(&Harness) -> Value + 'static) -> Self {
        Self {
            method: handler.name().to_owned(),
            harness: Harness::builder().handlers([handler]),
            spec: ScopeSpec::new(),
            params: Box::new(prepare),
            probes: Probes {
                world: Box::new(String::new),
                leftovers: Box::new(Vec::new),
                survivors: Box::new(Vec::new),
            },
            expected: None,
            real_time: false,
            leases: false,
            kept: Vec::new(),
        }
    }

    /// Says how to see what the handler changes. Two views are the same if their `Debug` text is.
    /// Without this, effects are not checked.
    pub fn watch<T: fmt::Debug>(mut self, view: impl Fn() -> T + 'static) -> Self {
        self.probes.world = Box::new(move || format!("{:?}", view()));
        self
    }

    /// Says how to list what must be gone by the reply, such as locks, processes and temporary
    /// files.
    pub fn leftovers<I>(mut self, list: impl Fn() -> I + 'static) -> Self
    where
        I: IntoIterator<Item: fmt::Debug>,
    {
        self.probes.leftovers = Box::new(move || describe(list()));
        self
    }

    /// As [`leftovers`](Self::leftovers), for what may outlast the reply but not the kernel, such
    /// as a process that was leased in [preparation](Self::after).
    pub fn survivors<I>(mut self, list: impl Fn() -> I + 'static) -> Self
    where
        I: IntoIterator<Item: fmt::Debug>,
    {
        self.probes.survivors = Box::new(move || describe(list()));
        self
    }

    /// Expects an error of this kind instead of success, to check a path that fails. A request
    /// that waits for ever ends as [`Revoked`](ErrorKind::Revoked), at its deadline.
    pub fn fails_with(mut self, kind: ErrorKind) -> Self {
        self.expected = Some(kind);
        self
    }

    /// Says that a success leaves a lease. What it started must then end with its scope, not by
    /// the reply. A request that does not succeed must still leave nothing.
    pub fn leases(mut self) -> Self {
        self.leases = true;
        self
    }

    /// Keeps `value`, such as a temporary folder, until the run is over.
    pub fn keep(mut self, value: impl Any) -> Self {
        self.kept.push(Box::new(value));
        self
    }

    /// Registers and allows other handlers, for nested calls and for [`after`](Self::after). One
    /// that has the checked handler's name is left out, so a whole family can be given.
    pub fn beside(mut self, handlers: impl IntoIterator<Item = Handler>) -> Self {
        let others = handlers.into_iter().filter(|handler| handler.name() != self.method);
        self.harness = self.harness.handlers(others);
        self
    }

    /// As [`HarnessBuilder::allow`].
    pub fn allow(mut self, rule: impl Into<String>) -> Self {
        self.harness = self.harness.allow(rule);
        self
    }

    /// As [`HarnessBuilder::scope`].
    pub fn scope(mut self, spec: ScopeSpec) -> Self {
        self.spec = spec;
        self
    }

    /// As [`HarnessBuilder::real_time`]. The number of steps may then differ from run to run.
    pub fn real_time(mut self) -> Self {
        self.harness = self.harness.real_time();
        self.real_time = true;
        self
    }
}

fn describe(items: impl IntoIterator<Item: fmt::Debug>) -> Vec<String> {
    items.into_iter().map(|item| format!("{item:?}")).collect()
}

impl fmt::Debug for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trial").field("method", &self.method).finish_non_exhaustive()
    }
}
