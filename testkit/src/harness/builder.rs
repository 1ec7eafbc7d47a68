use std::cell::RefCell;

use tenure_kernel::{BoxError, Grant, Handler, Kernel, Limits, ScopeSpec};

use super::{Harness, SPARE_METER, Stepper};
use crate::audit::AuditLog;

/// Describes a [`Harness`].
#[derive(Debug, Default)]
#[must_use]
pub struct HarnessBuilder {
    handlers: Vec<Handler>,
    rules: Vec<String>,
    spec: ScopeSpec,
    limits: Limits,
    real_time: bool,
}

impl HarnessBuilder {
    /// Registers handlers, and allows each by its name.
    pub fn handlers(mut self, handlers: impl IntoIterator<Item = Handler>) -> Self {
        self.handlers.extend(handlers);
        self
    }

    /// Allows more than the handlers' names do, such as a permission that one also uses.
    pub fn allow(mut self, rule: impl Into<String>) -> Self {
        self.rules.push(rule.into());
        self
    }

    /// Describes the scope that requests are made in: its data, gates or a narrower grant.
    pub fn scope(mut self, spec: ScopeSpec) -> Self {
        self.spec = spec;
        self
    }

    /// Replaces the kernel's default limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Lets the clock run, for handlers that wait on a process, a socket or a thread of their own.
    /// A paused clock would jump to the deadline while they wait. The blocking pool does not need
    /// this.
    pub fn real_time(mut self) -> Self {
        self.real_time = true;
        self
    }

    /// Builds the harness.
    ///
    /// # Panics
    /// If a handler or a rule is not valid, or if this is called inside a Tokio runtime.
    #[track_caller]
    pub fn build(self) -> Harness {
        let stepper = Stepper::new(self.real_time);
        match self.assemble(stepper) {
            Ok(harness) => harness,
            Err(error) => panic!("the harness cannot be built: {error}"),
        }
    }

    fn assemble(self, stepper: Stepper) -> Result<Harness, BoxError> {
        let Self { handlers, rules, spec, limits, .. } = self;
        let names = handlers.iter().map(Handler::name);
        let grant =
            names.chain(rules.iter().map(String::as_str)).try_fold(Grant::new(), Grant::allow)?;
        let (audit_log, timeout) = (AuditLog::default(), limits.timeout);
        let kernel = Kernel::builder()
            .handlers(handlers.clone())
            .root(ScopeSpec::new().grant(grant.clone()).budget(SPARE_METER, 0))
            .limits(limits)
            .auditor(audit_log.clone())
            .build()?;
        let scope = RefCell::new(kernel.root()?.open(spec.clone())?);
        Ok(Harness { kernel, scope, spec, grant, handlers, timeout, audit_log, stepper })
    }
}
