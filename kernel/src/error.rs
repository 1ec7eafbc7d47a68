use std::borrow::Cow;
use std::collections::BTreeMap;
use std::{fmt, io, iter};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use strum::{Display, IntoStaticStr};

use crate::{BoxError, Reason, Resource, RuleError};

/// What kind of thing went wrong with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input was not JSON, or was nested too deep.
    ParseError,
    /// The input was JSON, but not a request.
    InvalidRequest,
    /// No handler has that name.
    UnknownMethod,
    /// The params do not fit the handler's schema.
    InvalidParams,
    /// A handler panicked, or its result broke its schema.
    Internal,
    /// The request was revoked; see [`Error::reason`].
    Revoked,
    /// The handler's own error; see [`Error::code`].
    Failed,
    /// A grant or a gate said no.
    Denied,
    /// Too much is in flight.
    Busy,
    /// The request or its result is over a size limit.
    TooLarge,
    /// A budget does not cover it.
    OverBudget,
    /// Admission is closed.
    Closed,
}

impl ErrorKind {
    /// The name used on the wire and in audit records, such as `invalid_params`.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why a request has no result. It serializes as `{code, message, data: {kind, …}}`.
#[derive(Clone, PartialEq, thiserror::Error)]
#[error("{}", self.message())]
pub struct Error(pub(crate) Box<Parts>);

/// It serializes as the error's `data`.
#[derive(Clone, PartialEq, Serialize)]
pub(crate) struct Parts {
    pub(crate) kind: ErrorKind,
    #[serde(skip)]
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) effect_started: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unfinished: Vec<String>,
    #[serde(flatten)]
    details: Details,
    #[serde(skip)]
    resource: Option<Resource>,
}

#[derive(Clone, Default, PartialEq)]
struct Details {
    values: Map<String, Value>,
    /// The JSON text of those that came as text.
    texts: BTreeMap<String, String>,
}

impl Serialize for Details {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_map(Some(self.values.len()))?;
        for (key, value) in &self.values {
            match self.texts.get(key).and_then(|it| serde_json::from_str::<&RawValue>(it).ok()) {
                Some(text) => members.serialize_entry(key, text)?,
                None => members.serialize_entry(key, value)?,
            }
        }
        members.end()
    }
}

impl Error {
    /// An error of any kind. The message should name the cause and what would mend it.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            kind,
            message: message.into(),
            reason: None,
            effect_started: None,
            unfinished: Vec::new(),
            details: Details::default(),
            resource: None,
        }))
    }

    /// A handler's own error, with a code that programs can match on, such as `not_found`.
    pub fn failed(code: &str, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message).with("code", code)
    }

    /// Any other error as a handler's own, as in `.map_err(Error::other)?`. Its code is `error`, and
    /// the caller reads its message and those of its sources. One of this type stays as it is.
    pub fn other(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let chain = || iter::successors(Some(&*error as &dyn std::error::Error), |it| it.source());
        if let Some(own) = chain().find_map(|it| it.downcast_ref::<Self>()) {
            return own.clone();
        }
        let mut message = error.to_string();
        for cause in chain().skip(1).map(ToString::to_string) {
            // Many errors repeat their source.
            if !message.ends_with(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::failed("error", message)
    }

    /// A refusal, as for a path outside the root.
    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Denied, message)
    }

    /// A complaint about the field of the params at `path`, such as `argv[0]`.
    pub fn invalid_params(path: &str, problem: impl fmt::Display) -> Self {
        let path = shorten(path);
        let problem = problem.to_string();
        let place = if path.is_empty() { String::new() } else { format!(" at `{path}`") };
        let message = format!("invalid params{place}: {}", shorten(&problem));
        Self::new(ErrorKind::InvalidParams, message).with("path", path)
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    pub(crate) fn unknown_method(method: &str) -> Self {
        Self::new(ErrorKind::UnknownMethod, format!("there is no method {:?}", shorten(method)))
    }

    pub(crate) fn revoked(reason: Reason) -> Self {
        let message = ["the request was revoked: ", reason.explanation()].concat();
        Self::new(ErrorKind::Revoked, message).because(reason)
    }

    pub(crate) fn closed(reason: Reason) -> Self {
        let message = format!("admission is closed: {}", reason.explanation());
        Self::new(ErrorKind::Closed, message).because(reason)
    }

    fn because(mut self, reason: Reason) -> Self {
        self.0.reason = Some(reason);
        self
    }

    /// Adds a member to the error's `data`. The members that the kernel sets (`kind`, `reason`,
    /// `effect_started` and `unfinished`) cannot be set this way.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        if !matches!(key, "kind" | "reason" | "effect_started" | "unfinished") {
            self.0.details.values.insert(key.to_owned(), value.into());
            self.0.details.texts.remove(key);
        }
        self
    }

    /// As [`with`](Self::with), for JSON text. It is sent as it is, so no number in it is rounded.
    /// What a [`Value`] cannot hold, such as `1e400`, is left out.
    #[must_use]
    pub fn with_raw(self, key: &str, json: &RawValue) -> Self {
        let Ok(value) = json.get().parse::<Value>() else { return self };
        let mut error = self.with(key, value);
        // A line break would end a door's message. In JSON it is only ever space.
        error.0.details.texts.insert(key.to_owned(), json.get().replace(['\n', '\r'], " "));
        error
    }

    /// Names what a handler refuses whatever the rules say, such as a path outside the root, so
    /// that the audit record can name it too.
    #[must_use]
    pub fn concerning(mut self, resource: Resource) -> Self {
        self.0.resource = Some(resource);
        self
    }

    pub(crate) fn resource(&self) -> Option<&Resource> {
        self.0.resource.as_ref()
    }

    pub(crate) fn concluded(mut self, effect_started: bool, unfinished: Vec<String>) -> Self {
        self.0.effect_started = Some(effect_started);
        self.0.unfinished = unfinished;
        self
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause and what would mend it, for a person or a model to read.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The code of a [`Failed`](ErrorKind::Failed) error.
    pub fn code(&self) -> Option<&str> {
        self.detail("code")?.as_str()
    }

    /// Why the request was revoked, or its scope closed.
    pub fn reason(&self) -> Option<Reason> {
        self.0.reason
    }

    /// Whether an effect had begun, in the request or in a nested call. If so, a retry may repeat
    /// it. `None` for a request that was never admitted.
    pub fn effect_started(&self) -> Option<bool> {
        self.0.effect_started
    }

    /// What the request had started that did not end within the grace.
    pub fn unfinished(&self) -> &[String] {
        &self.0.unfinished
    }

    /// A member added by [`with`](Self::with), such as `path` or `rule`.
    pub fn detail(&self, key: &str) -> Option<&Value> {
        self.0.details.values.get(key)
    }
}

/// Only what is set, as in `Failed { message: "no such file", code: "not_found" }`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct(&format!("{:?}", self.kind()));
        fields.field("message", &self.message());
        let mut data = serde_json::to_value(&self.0).unwrap_or_default();
        data.sort_all_objects();
        for (name, value) in data.as_object().into_iter().flatten().filter(|(it, _)| *it != "kind")
        {
            match value {
                Value::String(text) => fields.field(name, text),
                other => fields.field(name, &format_args!("{other}")),
            };
        }
        fields.finish()
    }
}

#[cfg(feature = "anyhow")]
impl From<anyhow::Error> for Error {
    /// As [`Error::other`].
    fn from(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(Self::other)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let code = match error.kind() {
            io::ErrorKind::NotFound => "not_found",
            io::ErrorKind::PermissionDenied => "permission_denied",
            io::ErrorKind::AlreadyExists => "already_exists",
            _ => "io",
        };
        Self::failed(code, error.to_string())
    }
}

/// Why a kernel could not be built, or a handler registered.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The name is taken.
    #[error("a handler named `{0}` is already registered")]
    DuplicateName(String),
    /// The handler's name or one of its schemas is not valid.
    #[error("the handler `{name}` cannot be registered: {problem}")]
    InvalidHandler {
        /// The handler's name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A rule is not valid.
    #[error(transparent)]
    Rule(#[from] RuleError),
    /// The kernel has shut down.
    #[error("the kernel has shut down, and takes no more handlers")]
    ShutDown,
}

/// Its message, since this is what `main` and `unwrap` print.
impl fmt::Debug for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Cuts a caller's text before it goes into a message, so that errors stay small.
pub(crate) fn shorten(text: &str) -> Cow<'_, str> {
    const MAX_CHARS: usize = 300;
    if text.len() <= MAX_CHARS {
        return text.into();
    }
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
