//! An audit trail in memory.

use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::{Auditor, BoxError, ErrorKind, Reason, Record, RequestId};

/// A copy of an audit [`Record`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audited {
    /// The request.
    pub request: RequestId,
    /// The request that made this one as a nested call.
    pub caller: Option<RequestId>,
    /// The method asked for.
    pub method: String,
    /// The resources that were judged, each as `PERMISSION:RESOURCE`.
    pub resources: Vec<String>,
    /// How the request ended; `None` in the record before its first effect.
    pub ending: Option<AuditedEnding>,
}

/// How an [`Audited`] request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AuditedEnding {
    /// The kind of error; `None` for success.
    pub error: Option<ErrorKind>,
    /// Why the request was revoked.
    pub reason: Option<Reason>,
    /// Whether an effect had begun, in the request or in a nested call.
    pub effect_started: bool,
    /// What did not end within the grace.
    pub unfinished: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct AuditLog(Arc<Mutex<Vec<Audited>>>);

impl AuditLog {
    pub(crate) fn records(&self) -> Vec<Audited> {
        self.0.lock().clone()
    }
}

impl Auditor for AuditLog {
    fn record(&self, record: &Record<'_>) -> Result<(), BoxError> {
        self.0.lock().push(Audited {
            request: record.request,
            caller: record.caller,
            method: record.method.to_owned(),
            resources: record.resources.iter().map(ToString::to_string).collect(),
            ending: record.ending.map(|ending| AuditedEnding {
                error: ending.error,
                reason: ending.reason,
                effect_started: ending.effect_started,
                unfinished: ending.unfinished.to_vec(),
            }),
        });
        Ok(())
    }
}
