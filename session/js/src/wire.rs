//! What a host and an extension's engine say to each other: one JSON text a line.
//!
//! The host sends a [`Setup`], then [`Order`]s. It trusts no [`Report`]: a request's number means
//! something only on the link that it was given on, and only while that request is in flight.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tenure::Error;

use crate::ScriptLimits;
use crate::job::Fault;

/// Each module by its [path](module_path): its source, or why it cannot be imported.
pub(crate) type Sources = BTreeMap<String, Result<String, String>>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Setup<'a> {
    pub(crate) entry: String,
    pub(crate) sources: Cow<'a, Sources>,
    /// `cpu` bounds one turn, and `time` nothing.
    pub(crate) limits: ScriptLimits,
    pub(crate) max_frame_bytes: usize,
    /// How often to send [`Report::Beat`] while busy, when a [`PING`] may be far down the queue.
    pub(crate) beat: Duration,
}

/// The line that asks for a [`Report::Beat`].
pub(crate) const PING: &str = "ping";

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Order<'a> {
    Serve {
        request: u64,
        name: &'a str,
        params: &'a Value,
        wants_progress: bool,
    },
    /// Ends a request. Its calls that have had no reply will get none.
    End {
        request: u64,
        reason: &'a str,
    },
    Progress {
        call: u64,
        value: &'a Value,
    },
    Reply {
        request: u64,
        call: u64,
        #[serde(flatten)]
        outcome: Answer<'a>,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer<'a> {
    Result(&'a Value),
    Error(&'a Error),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    /// The event loop is turning. The first says that the entry module has loaded.
    Beat,
    Print(String),
    /// Why the engine is about to exit.
    Fault(Fault),
    /// News of the request with this number.
    About(u64, Message),
}

/// What an extension says while it serves one request.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Call { call: u64, method: String, params: Box<RawValue>, wants_progress: bool },
    Cancel(u64),
    Permit { call: u64, rule: String },
    Progress(Box<RawValue>),
    Done(Box<RawValue>),
    TooLarge,
    Threw(Thrown),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Thrown {
    pub(crate) code: String,
    pub(crate) message: String,
    pub(crate) trace: String,
    /// The call whose error was rethrown, if any.
    pub(crate) call: Option<u64>,
}

/// `path` from the extension's folder, without `.` and `..`; `None` if it leads out.
pub(crate) fn module_path(path: &str) -> Option<String> {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => _ = steps.pop()?,
            step => steps.push(step),
        }
    }
    Some(steps.join("/"))
}
