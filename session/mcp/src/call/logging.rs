//! Progress values that are log messages.

#![expect(deprecated, reason = "revision 2026-07-28 deprecates logging, but has it")]

use rmcp::RoleServer;
use rmcp::model::{
    LoggingLevel, LoggingMessageNotification, LoggingMessageNotificationParam, ServerNotification,
};
use rmcp::service::RequestContext;
use serde::Deserialize;
use serde_json::Value;

use crate::client::{Client, LogThreshold};

/// Until revision 2026-07-28 a client sets one level for all its requests, and from then on for each.
pub(super) fn threshold(client: &Client, context: &RequestContext<RoleServer>) -> LogThreshold {
    match context.protocol_version() {
        Some(version) if !version.has_initialize() => context.meta.log_level(),
        _ => *client.log_threshold.lock(),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry {
    level: LoggingLevel,
    logger: Option<String>,
    data: Value,
}

impl Entry {
    pub(super) fn read(value: &Value) -> Option<Self> {
        Self::deserialize(value.as_object()?).ok()
    }

    /// Its notification, if it is severe enough.
    pub(super) fn notice(self, threshold: LogThreshold) -> Option<ServerNotification> {
        // The levels are declared in order of severity.
        if (self.level as u8) < threshold? as u8 {
            return None;
        }
        let mut params = LoggingMessageNotificationParam::new(self.level, self.data);
        params.logger = self.logger;
        let notice = LoggingMessageNotification::new(params);
        Some(ServerNotification::LoggingMessageNotification(notice))
    }
}
