//! A response that comes in one piece.

use std::sync::Arc;

use reqwest::Response;
use serde_json::Value;
use tenure_kernel::{Context, Error};

use super::{Answer, Call};
use crate::bill::{Bill, Usage};
use crate::fault::{self, ProviderError};
use crate::relay::{self, End, Head};
use crate::survey::tokens_in;

impl Call {
    /// A body that is cut is left out, since the cut may fall inside a key.
    pub(super) async fn read(
        &self,
        cx: &Context,
        response: &mut Response,
    ) -> Result<(String, End), Error> {
        let (limit, mut bytes) = (self.route.model.max_reply_bytes, Vec::new());
        loop {
            match self.unless_silent(cx, response.chunk()).await? {
                Ok(Some(chunk)) if bytes.len() + chunk.len() > limit => {
                    return Err(fault::oversize(limit));
                }
                Ok(Some(chunk)) => bytes.extend_from_slice(&chunk),
                Ok(None) => return Ok((String::from_utf8_lossy(&bytes).into(), End::Whole)),
                Err(_) => return Ok((String::new(), End::Cut)),
            }
        }
    }

    /// After a status of success.
    pub(super) async fn succeeded(
        self: &Arc<Self>,
        cx: &Context,
        head: Head,
        (text, end): (String, End),
        bill: &mut Bill,
    ) -> Result<Answer, Error> {
        let (call, size) = (self.clone(), text.len());
        let reply = cx.blocking(move || call.parse(text)).await??;
        match (reply.usage, &reply.failure) {
            (Some(usage), _) => bill.owed = usage,
            (None, None) => bill.owe_so_far(None, tokens_in(size)),
            (None, Some(error)) if error.code() != Some("broken_reply") => bill.owe_so_far(None, 0),
            (None, Some(_)) => {}
        }
        let failure = if end == End::Cut { Some(fault::cut()) } else { reply.failure };
        if !self.draft.options.is_raw {
            return failure.map_or_else(|| Answer::new(reply.text), Err);
        }
        relay::send_raw(cx, Some(&head), reply.text, Some(end)).await?;
        failure.map_or_else(Answer::relayed, Err)
    }

    fn parse(&self, text: String) -> Result<Reply, Error> {
        let (operation, body) = (self.draft.operation, text.parse::<Value>().unwrap_or_default());
        let usage = Usage::reported(operation, &body["usage"]);
        self.ledger.iter().for_each(|ledger| ledger.note_response(&body));
        if operation.is_result(&body) && body["status"] != "failed" {
            return Ok(Reply { text: self.draft.restorer.reply(text)?, usage, failure: None });
        }
        let said = ProviderError::new(text, &self.masks.all);
        let foreign = || fault::broken("it is not in this API's format");
        let failure = if fault::has_error(&body) { said.in_reply() } else { foreign() };
        Ok(Reply { text: said.text, usage, failure: Some(failure) })
    }

    /// The error for a status of 400 or more.
    pub(super) async fn failed(
        self: &Arc<Self>,
        cx: &Context,
        mut head: Head,
        (text, end): (String, End),
    ) -> Result<Error, Error> {
        let call = self.clone();
        let mut said = cx.blocking(move || ProviderError::new(text, &call.masks.all)).await?;
        if matches!(head.status, 401 | 407) {
            said = said.about_the_key(self.route.model.api, self.route.key()?);
            head.headers.insert("content-type".into(), "application/json".into());
        }
        let error = said.with_status(head.status, &head.headers);
        if self.draft.options.is_raw {
            relay::send_raw(cx, Some(&head), said.text, Some(end)).await?;
        }
        Ok(error)
    }
}

struct Reply {
    /// As the caller may see it.
    text: String,
    usage: Option<Usage>,
    failure: Option<Error>,
}
