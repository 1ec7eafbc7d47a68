//! From a [`Config`] to a running host.

use std::ops::Deref;

use tenure::approval::Approvals;
use tenure::operator::{self, Approver};
use tenure::{Assets, BuildError, Grant, Session, SessionBuilder, SetupError, Unfinished};

use crate::{Config, ConfigError, families};

/// A running [`Session`], which it derefs to, and the socket by which `tenure ps` reaches it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Host {
    /// The session.
    pub session: Session,
    /// Who answers, if anything can ask.
    pub approver: Option<Approver>,
    /// The control socket. If it could not be made, the [log](Config::log) was told why.
    pub operator: Option<operator::Server>,
}

impl Host {
    /// [Closes](Session::close) the session, and then the control socket.
    pub async fn close(self) -> Result<(), Unfinished> {
        let closed = self.session.close().await;
        if let Some(operator) = self.operator {
            operator.stop().await;
        }
        closed
    }
}

impl Deref for Host {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Config {
    /// Starts the host. If it is refused, no file has been made.
    pub async fn start(self) -> Result<Host, ConfigError> {
        self.start_with(|builder| builder).await
    }

    /// As [`start`](Self::start), and lets `extend` add your own handlers, gates and rules.
    pub async fn start_with(
        mut self,
        extend: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Result<Host, ConfigError> {
        self.prepare()?;
        // With no approver, a request is spared the copy of its params that a prompt would show.
        let approver = self.approver.take().unwrap_or_else(|| {
            self.may_ask().then(|| Approver::new(Approvals::new(self.approvals.clone()), || ()))
        });
        let builder = self.policy.iter().cloned().fold(self.builder()?, SessionBuilder::policy);
        let builder = approver.iter().cloned().fold(builder, SessionBuilder::approver);
        let session = extend(builder).build().map_err(|error| self.locate(error))?;

        let scope = session.scope().map_err(ConfigError::invalid)?;
        let operator = operator::Server::start(scope, approver.clone()).await.inspect_err(|error| {
            (self.log)(&format!(
                "`tenure ps`, `approve` and `revoke` cannot reach this host: no control socket in \
                 {}: {error}",
                operator::socket_folder().display(),
            ));
        });
        Ok(Host { session, approver, operator: operator.ok() })
    }

    /// A session to ask what the rules say. It has the host's rules and is refused where the host
    /// would be, but has no audit log, policy engine, approver or socket.
    pub fn dry_run(&mut self) -> Result<Session, ConfigError> {
        self.prepare()?;
        let engine_files = self.policy.iter().flat_map(|engine| engine.files());
        let assets =
            engine_files.fold(Assets::new(), |it, file| it.program(file, "the policy engine"));
        self.builder()?.assets(&assets).build_for_dry_runs().map_err(|error| self.locate(error))
    }

    /// Refuses settings that cannot hold, and adds the rules that others imply.
    fn prepare(&mut self) -> Result<(), ConfigError> {
        #[cfg(feature = "exec")]
        families::exec::ensure_rules_bind(self)
            .and_then(|()| families::exec::ensure_confinable(self))?;
        #[cfg(all(feature = "wrap", any(feature = "agents", feature = "tasks")))]
        self.prepare_for_child_agents()?;
        Ok(())
    }

    fn builder(&self) -> Result<SessionBuilder, ConfigError> {
        let state = |assets: Assets, folder| assets.directory(folder, "the state folder");
        let builder = Session::builder()
            .root(&self.root)
            .assets(&self.state.iter().fold(self.assets.clone(), state))
            .grant(&self.rules.iter().map(|(rule, _)| rule.clone()).collect::<Grant>())
            .data(self.sandbox)
            .limits(self.limits.clone())
            .door_limits(self.door_limits.clone())
            .handlers(tenure_fs::handlers())
            .handler(self.code_run.clone());
        let builder = self.audit.iter().fold(builder, SessionBuilder::audit_log);
        let builder = self.denial_limit.into_iter().fold(builder, SessionBuilder::denial_limit);
        let builder =
            self.budgets.iter().fold(builder, |it, (meter, most)| it.budget(*meter, *most));
        let (mut builder, sockets) = (families::install(self, builder)?, operator::socket_folder());
        // In the root it is hidden from commands. A write path must not hold it.
        if !self.root.canonicalize().is_ok_and(|root| sockets.starts_with(root)) {
            let purpose = "the control socket's folder, which XDG_RUNTIME_DIR sets";
            builder = builder.assets(&Assets::new().directory(&sockets, purpose));
        }
        Ok(builder)
    }

    /// Says where a bad rule was given.
    fn locate(&self, error: BuildError) -> ConfigError {
        if let BuildError::Setup(SetupError::Rule(wrong)) = &error
            && let Some((_, origin)) = self.rules.iter().find(|it| it.0.to_string() == wrong.rule())
        {
            return ConfigError::invalid(format!("{origin}: {error}"));
        }
        ConfigError::invalid(error)
    }
}
