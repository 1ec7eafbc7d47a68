//! A handler's progress values as notifications.

use rmcp::RoleServer;
use rmcp::model::{
    GetExtensions, JsonObject, ProgressNotification, ProgressNotificationParam, ProgressToken,
    ServerNotification,
};
use rmcp::service::RequestContext;
use serde::Deserialize;
use serde_json::Value;
use tenure::{CancellationToken, Progress};
use tokio::sync::mpsc;

use super::logging::{Entry, threshold};
use crate::client::Client;
use crate::connection::PartOf;

/// The member of a notification's `_meta` that has a value which is not in MCP's own form.
const VALUE_KEY: &str = "tenure/value";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Measured {
    progress: f64,
    total: Option<f64>,
    message: Option<String>,
}

/// Sends each value, in order, until the request has `ended` and none is left.
pub(super) async fn relay(
    client: &Client,
    context: &RequestContext<RoleServer>,
    values: Option<mpsc::Receiver<Progress>>,
    ended: &CancellationToken,
) {
    let Some(mut values) = values else { return };
    let (token, mut last) = (context.meta.get_progress_token(), None);
    loop {
        // Unlike `recv`, `try_recv` never holds a value back for the sake of other tasks.
        let next = tokio::select! {
            next = values.recv() => next,
            () = ended.cancelled() => values.try_recv().ok(),
        };
        let Some(Progress { value, .. }) = next else { return };
        let notice = match Entry::read(&value) {
            Some(entry) => entry.notice(threshold(client, context)),
            None => token.clone().map(|token| {
                let params = describe(token, value, last);
                last = Some(params.progress);
                ServerNotification::ProgressNotification(ProgressNotification::new(params))
            }),
        };
        let Some(mut notice) = notice else { continue };
        notice.extensions_mut().insert(PartOf(context.id.clone()));
        if context.peer.send_notification(notice).await.is_err() {
            return;
        }
    }
}

/// Whether the client wants any of a call's values.
pub(super) fn is_wanted(client: &Client, context: &RequestContext<RoleServer>) -> bool {
    context.meta.get_progress_token().is_some() || threshold(client, context).is_some()
}

/// MCP wants `progress` to be more than the `last`, each time.
fn describe(token: ProgressToken, value: Value, last: Option<f64>) -> ProgressNotificationParam {
    let mut params = ProgressNotificationParam::new(token, last.unwrap_or(0.0) + 1.0);
    if let (true, Ok(measured)) = (value.is_object(), Measured::deserialize(&value)) {
        params.progress = last.map_or(measured.progress, |it| measured.progress.max(it.next_up()));
        (params.total, params.message) = (measured.total, measured.message);
    } else {
        let text = value.as_str().or(value["text"].as_str());
        params.message = Some(text.map_or_else(|| value.to_string(), str::to_owned));
        params.meta = Some(JsonObject::from_iter([(VALUE_KEY.to_owned(), value)]).into());
    }
    params
}
