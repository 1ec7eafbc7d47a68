//! Writing the audit log.

use std::borrow::Cow;
use std::path::Path;
use std::time::SystemTime;
use std::{fmt, io, process};

use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use tenure_kernel::{Auditor, BoxError, Ending, Record, RequestId};

use super::file::LogFile;
use super::mask::Mask;

/// The version of the record's format.
pub(super) const FORMAT: u32 = 1;

/// How many resources one record names.
const MAX_RESOURCES: usize = 64;

/// An [`Auditor`] that appends JSON Lines to a file.
///
/// Each record is one `write` to a file opened for appending, so it survives a crash of the host,
/// and several hosts can share a file. It is not synced, so it may not survive a loss of power.
/// Resources have their secrets masked, and are cut at 2,000 characters.
///
/// From 10 ms after the file is renamed or removed, records go to a new one at the same real path.
pub struct AuditLog {
    file: Mutex<LogFile>,
    mask: Mask,
    host: u32,
}

impl AuditLog {
    /// Opens `path` for appending. A new file is readable by its owner alone.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = Mutex::new(LogFile::open(path.as_ref())?);
        Ok(Self { file, mask: Mask::from_env(), host: process::id() })
    }

    fn line<'a>(&self, record: &'a Record<'_>) -> Line<'a> {
        let (first, rest) = record.resources.split_first().unzip();
        let rest = rest.unwrap_or_default().iter().take(MAX_RESOURCES - 1);
        // The method of a request that was never admitted can be any text.
        let is_guests_own = record.verdict.is_none();
        Line {
            v: FORMAT,
            time: Text(humantime::format_rfc3339_micros(SystemTime::now())),
            event: if record.ending.is_some() { "end" } else { "effect" },
            host: self.host,
            request: Text(record.request),
            caller: record.caller.map(Text),
            principal: record.principal,
            method: if is_guests_own {
                self.mask.apply(record.method)
            } else {
                record.method.into()
            },
            permission: first.map(|resource| resource.permission().name()),
            resource: first.map(|resource| self.mask.apply(resource.as_str())),
            also: rest.map(|other| self.mask.apply(&other.to_string()).into_owned()).collect(),
            omitted: record.resources.len().checked_sub(MAX_RESOURCES).filter(|more| *more > 0),
            decision: record.verdict.map(|verdict| verdict.as_str()),
            rule: record.rule.map(|rule| self.mask.apply(&rule.to_string()).into_owned()),
            end: record.ending.as_ref().map(End::from),
        }
    }
}

impl Auditor for AuditLog {
    fn record(&self, record: &Record<'_>) -> Result<(), BoxError> {
        let mut bytes = Vec::with_capacity(512);
        bytes.push(b'\n');
        serde_json::to_writer(&mut bytes, &self.line(record))?;
        bytes.push(b'\n');
        Ok(self.file.lock().append(&bytes)?)
    }
}

impl fmt::Debug for AuditLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuditLog").finish_non_exhaustive()
    }
}

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    time: Text<humantime::Rfc3339Timestamp>,
    event: &'static str,
    host: u32,
    request: Text<RequestId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller: Option<Text<RequestId>>,
    principal: &'a str,
    method: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permission: Option<&'static str>,
    resource: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    also: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted: Option<usize>,
    decision: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
    #[serde(flatten)]
    end: Option<End<'a>>,
}

#[derive(Serialize)]
struct End<'a> {
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_code: Option<i32>,
    effect_started: bool,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    unfinished: &'a [String],
    duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost: Option<u64>,
}

impl<'a> From<&Ending<'a>> for End<'a> {
    fn from(ending: &Ending<'a>) -> Self {
        Self {
            outcome: ending.error.map_or("ok", |kind| kind.as_str()),
            code: ending.code,
            reason: ending.reason.map(|reason| reason.as_str()),
            exit_code: ending.exit_code,
            effect_started: ending.effect_started,
            unfinished: ending.unfinished,
            duration_ms: ending.duration.as_micros() as f64 / 1000.0,
            lost: Some(ending.lost).filter(|lost| *lost > 0),
        }
    }
}

/// Serializes as the string that it displays as.
struct Text<T>(T);

impl<T: fmt::Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
