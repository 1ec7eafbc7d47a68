/// Why a config could not be read, or its host not started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A setting or a rule is wrong. The message names the file and line, where there is one.
    #[error("{0}")]
    Invalid(String),
    /// Commands are allowed, and this machine cannot confine them.
    #[error(transparent)]
    Sandbox(#[from] tenure::SpawnError),
}

impl ConfigError {
    pub(crate) fn invalid(problem: impl ToString) -> Self {
        Self::Invalid(problem.to_string())
    }
}
