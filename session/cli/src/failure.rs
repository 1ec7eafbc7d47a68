use std::fmt::Display;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Signal;
use tenure::operator::ClientError;
use tenure::{GuestError, SpawnError, Unfinished};
use tenure_config::ConfigError;

pub(crate) const OR_NO_SANDBOX: &str =
    "; pass --no-sandbox to run with your own rights instead, if you trust the code";

/// Why a command stopped short, and the exit status that says so.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: u8,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: u8, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// Wrong flags or config.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::new(2, message)
    }

    /// Tenure itself failed.
    pub(crate) fn own(message: impl Display) -> Self {
        Self::new(125, message)
    }
}

impl From<SpawnError> for Failure {
    fn from(error: SpawnError) -> Self {
        match error {
            SpawnError::Sandbox(_) => Self::own(format!("{error}{OR_NO_SANDBOX}")),
            _ => Self::new(error.exit_code(), error),
        }
    }
}

impl From<GuestError> for Failure {
    fn from(error: GuestError) -> Self {
        match error {
            GuestError::Spawn(error) => error.into(),
            GuestError::Limit(_) => Self::new(status_after(Signal::KILL.as_raw()), error),
            _ => Self::own(error),
        }
    }
}

impl From<tenure::Error> for Failure {
    fn from(error: tenure::Error) -> Self {
        Self::own(error)
    }
}

impl From<Unfinished> for Failure {
    fn from(error: Unfinished) -> Self {
        Self::own(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        match error {
            ConfigError::Sandbox(error) => error.into(),
            _ => Self::usage(error),
        }
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Incompatible(..) => Self::own(error),
            _ => Self::new(1, error),
        }
    }
}

/// The status that a shell gives for a program that `signal` ended.
pub(crate) fn status_after(signal: i32) -> u8 {
    u8::try_from(128 + signal).unwrap_or(u8::MAX)
}

/// The status that a shell would give for `status`.
pub(crate) fn exit_status(status: ExitStatus) -> u8 {
    let code = status.code().and_then(|code| u8::try_from(code).ok());
    code.or(status.signal().map(status_after)).unwrap_or(125)
}
