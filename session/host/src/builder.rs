use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tenure_kernel::{
    Assets, Auditor, BoxError, Gate, Grant, Handler, KernelBuilder, Limits, Meter, Provider,
    Record, Rule, RuleError, ScopeSpec, SetupError, Verdict,
};

use crate::policy::Engine;
use crate::{AuditLog, BuildError, DoorLimits, Session, assets, audit, builtin, operator, tools};

/// Describes a [`Session`]. Mistakes, such as a bad rule, are reported by [`build`](Self::build).
#[derive(Debug)]
#[must_use]
pub struct SessionBuilder {
    kernel: KernelBuilder,
    scope: ScopeSpec,
    limits: Limits,
    door_limits: DoorLimits,
    rules: Vec<Result<Rule, RuleError>>,
    root: Option<PathBuf>,
    assets: Assets,
    audit_log: Option<PathBuf>,
    auditors: Auditors,
    shared: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Default for SessionBuilder {
    fn default() -> Self {
        Self {
            kernel: KernelBuilder::default().handlers(builtin::handlers()),
            scope: ScopeSpec::new().principal("guest"),
            limits: Limits::default(),
            door_limits: DoorLimits::default(),
            rules: Vec::new(),
            root: None,
            assets: Assets::new(),
            audit_log: None,
            auditors: Auditors::default(),
            shared: Vec::new(),
        }
    }
}

impl SessionBuilder {
    /// Registers a handler. `host.ping` and `host.capabilities` are always there.
    pub fn handler(self, handler: Handler) -> Self {
        self.handlers([handler])
    }

    /// Registers several handlers, and protects their [assets](Self::assets).
    pub fn handlers(mut self, handlers: impl IntoIterator<Item = Handler>) -> Self {
        for handler in handlers {
            self.assets = self.assets.merge(handler.assets());
            self.kernel = self.kernel.handler(handler);
        }
        self
    }

    /// Adds a source of methods that are not known yet, or that may change.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.assets = self.assets.merge(&provider.assets());
        self.kernel = self.kernel.provider(provider);
        self
    }

    /// The folder that file and command handlers work in. Without one they refuse everything.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.root = Some(folder.into());
        self
    }

    /// Keeps one of the host's own files or folders from file handlers, commands and guests,
    /// whatever is granted, and whichever [`Root`](crate::Root) a scope has.
    pub fn protect(self, path: impl Into<PathBuf>) -> Self {
        self.assets(&Assets::new().file(path, "a protected path"))
    }

    /// [Protects](Self::protect) these files, and keeps these variables, and any that hold a copy of
    /// one, from guests and commands. A handler that is registered after the build is refused unless
    /// its assets were given here.
    pub fn assets(mut self, assets: &Assets) -> Self {
        self.assets = self.assets.merge(assets);
        self
    }

    /// Adds an allow rule, `METHOD[:RESOURCE]`.
    pub fn allow(mut self, rule: &str) -> Self {
        self.rules.push(Rule::new(Verdict::Allow, rule));
        self
    }

    /// Adds a rule whose matches need the [approver](Self::approver)'s yes.
    pub fn ask(mut self, rule: &str) -> Self {
        self.rules.push(Rule::new(Verdict::Ask, rule));
        self
    }

    /// Adds a deny rule, which beats every other.
    pub fn deny(mut self, rule: &str) -> Self {
        self.rules.push(Rule::new(Verdict::Deny, rule));
        self
    }

    /// Adds the rules of `grant`.
    pub fn grant(mut self, grant: &Grant) -> Self {
        self.rules.extend(grant.rules().iter().cloned().map(Ok));
        self
    }

    /// Who acts in the session, for audit records, gates and prompts. Default: `guest`.
    pub fn principal(mut self, name: &str) -> Self {
        self.scope = self.scope.principal(name);
        self
    }

    /// A value for handlers to read with [`Context::data`](crate::Context::data).
    pub fn data<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.scope = self.scope.data(value);
        self
    }

    /// This builder's one value of type `T`, made at the first call. It is for a part that may be
    /// added several times, and must register some things only once.
    pub fn shared<T: Any + Default + Send + Sync>(&mut self) -> Arc<T> {
        let earlier = self.shared.iter().find_map(|it| it.clone().downcast().ok());
        earlier.unwrap_or_else(|| {
            let value = Arc::<T>::default();
            self.shared.push(value.clone());
            value
        })
    }

    /// A limit for the whole session.
    pub fn budget(mut self, meter: Meter, limit: u64) -> Self {
        self.scope = self.scope.budget(meter, limit);
        self
    }

    /// Closes the session once it has been denied this often.
    pub fn denial_limit(mut self, limit: tenure_kernel::DenialLimit) -> Self {
        self.scope = self.scope.denial_limit(limit);
        self
    }

    /// A gate that every request must pass, after the grant.
    pub fn gate(mut self, gate: impl Gate) -> Self {
        self.scope = self.scope.gate(gate);
        self
    }

    /// Has `engine` check every request, after the grant, and hear of every outcome. It is ended
    /// with the session, and no guest or command can change its [files](Engine::files).
    pub fn policy(mut self, engine: Engine) -> Self {
        let declare = |assets: Assets, file| assets.program(file, "a file of the policy engine");
        self.assets = engine.files().fold(self.assets, declare);
        self.gate(engine.clone()).auditor(engine)
    }

    /// Who answers when a rule or a gate says to ask. With no approver, asking is denying.
    pub fn approver(mut self, approver: impl Gate) -> Self {
        self.scope = self.scope.approver(approver);
        self
    }

    /// Appends an [`AuditLog`] to this file, which is also [protected](Self::protect).
    pub fn audit_log(mut self, file: impl Into<PathBuf>) -> Self {
        let file = self.audit_log.insert(file.into());
        self.assets = self.assets.file(&*file, AUDIT_LOG);
        self
    }

    /// Adds an auditor. Each record goes to the audit log, then to every auditor in turn, and it
    /// counts as kept only if none of them fails.
    pub fn auditor(mut self, auditor: impl Auditor) -> Self {
        self.auditors.0.push(Box::new(auditor));
        self
    }

    /// Sets [`Limits::timeout`].
    pub fn timeout(mut self, timeout: Duration) -> Self {
        (self.limits.timeout, self.limits.is_timeout_final) = (timeout, true);
        self
    }

    /// Sets [`Limits::grace`].
    pub fn grace(mut self, grace: Duration) -> Self {
        self.limits.grace = grace;
        self
    }

    /// Replaces all of the kernel's limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets [`DoorLimits::max_tool_result_bytes`].
    pub fn max_tool_result_bytes(mut self, bytes: usize) -> Self {
        self.door_limits.max_tool_result_bytes = bytes;
        self
    }

    /// Replaces the limits of the session's JSON-RPC door, and of its tools.
    pub fn door_limits(mut self, limits: DoorLimits) -> Self {
        self.door_limits = limits;
        self
    }

    /// Checks the handlers, rules and paths, and starts the session. It refuses to keep its own files
    /// where its commands may write. If it fails, it has made no file.
    pub fn build(mut self) -> Result<Session, BuildError> {
        let (file, log) = (self.audit_log.clone(), Arc::new(OnceLock::<AuditLog>::new()));
        if file.is_some() {
            let log = log.clone();
            let append = move |record: &Record<'_>| log.get().ok_or("not open yet")?.record(record);
            // First, so that no other auditor's panic or delay can keep a record from it.
            self.auditors.0.insert(0, Box::new(append));
        }
        let session = self.assemble()?;
        if let Some(file) = &file {
            drop(log.set(AuditLog::open(file).map_err(BuildError::path(file, AUDIT_LOG))?));
        }
        Ok(session)
    }

    /// A session only to [ask what the rules say](crate::Scope::dry_run). It refuses what
    /// [`build`](Self::build) would, but opens no audit log.
    pub fn build_for_dry_runs(self) -> Result<Session, BuildError> {
        let file = self.audit_log.clone();
        let session = self.assemble()?;
        if let Some(file) = &file {
            audit::ensure_writable(file).map_err(BuildError::path(file, AUDIT_LOG))?;
        }
        Ok(session)
    }

    fn assemble(mut self) -> Result<Session, BuildError> {
        let grant: Grant =
            self.rules.into_iter().collect::<Result<_, _>>().map_err(SetupError::from)?;
        if !self.auditors.0.is_empty() {
            self.kernel = self.kernel.auditor(self.auditors);
        }
        // Even a session that has no control socket must keep its guests from those of other hosts.
        let assets =
            self.assets.clone().directory(operator::socket_folder(), "the control sockets' folder");
        let scope = self.scope.data(tools::Shared::new(self.door_limits.clone()));
        let scope = assets::protect(scope, self.root.as_deref(), assets)?;
        let kernel = self.kernel.root(scope.grant(grant.clone())).limits(self.limits).build()?;
        for rule in grant.rules() {
            kernel.validate_rule(rule).map_err(SetupError::from)?;
        }
        let session = Session { kernel, door_limits: self.door_limits };
        if let Ok(scope) = session.scope() {
            assets::ensure_out_of_reach(&scope, &self.assets)?;
        }
        Ok(session)
    }
}

const AUDIT_LOG: &str = "the audit log";

#[derive(Default)]
struct Auditors(Vec<Box<dyn Auditor>>);

impl Auditor for Auditors {
    fn record(&self, record: &Record<'_>) -> Result<(), BoxError> {
        let mut kept = Ok(());
        for auditor in &self.0 {
            kept = kept.and(auditor.record(record));
        }
        kept
    }
}

impl fmt::Debug for Auditors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Auditors").field(&self.0.len()).finish()
    }
}
