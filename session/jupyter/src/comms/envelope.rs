//! The data of a `host.request` comm. JSON stays text here, so numbers keep their digits.
//!
//! A request is *flat*, with its params beside `type`, or *wrapped*, with them under `$params`.
//! Only a wrapped one can carry every value, and only it is sent progress.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenure::{DoorLimits, Error, ErrorKind};

use crate::wire::Message;

const TARGET: &str = "host.request";

/// In the order in which they came, which can matter to a tool.
type Members<'a> = IndexMap<String, &'a RawValue>;

/// The content of a comm's messages.
#[derive(Deserialize)]
struct Content<'a> {
    comm_id: String,
    target_name: Option<String>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

pub(crate) struct Asked<'a> {
    pub(crate) method: String,
    pub(crate) params: Cow<'a, str>,
    pub(crate) is_wrapped: bool,
}

/// The comm's id and what it asks, if `open` is a request.
pub(crate) fn parse_open<'a>(
    open: &'a Message,
    limits: &DoorLimits,
) -> Option<(String, Result<Asked<'a>, Error>)> {
    let limit = limits.max_frame_bytes;
    let (content, asked) = match serde_json::from_slice::<Content<'_>>(&open.content) {
        _ if !open.is_whole() => {
            let message = format!("the request is over the limit of {limit} bytes; send less");
            (salvage(open)?, Err(Error::new(ErrorKind::TooLarge, message).with("limit", limit)))
        }
        Ok(content) if !limits.allows_nesting_of(&open.content) => {
            let message =
                format!("the request nests deeper than the limit, {}", limits.max_nesting);
            (content, Err(Error::new(ErrorKind::ParseError, message)))
        }
        Ok(content) => {
            let asked = parse_data(content.data);
            (content, asked)
        }
        Err(error) => {
            let message = format!("the request is not JSON in UTF-8 ({error}); send valid text");
            (salvage(open)?, Err(Error::new(ErrorKind::ParseError, message)))
        }
    };
    match content.target_name.as_deref()? {
        TARGET => Some((content.comm_id, asked)),
        // Widgets and the like expect no answer, but a client that names a `type` waits for one.
        target if asked.is_ok() && !target.starts_with("jupyter.") => {
            let message = format!("nobody listens at this comm's target; use `{TARGET}`");
            Some((content.comm_id, Err(Error::new(ErrorKind::InvalidRequest, message))))
        }
        _ => None,
    }
}

/// The comm that a `comm_close` is for.
pub(crate) fn parse_close(close: &Message) -> Option<String> {
    let content = serde_json::from_slice::<Content<'_>>(&close.content).ok();
    content.or_else(|| salvage(close)).map(|content| content.comm_id)
}

/// The comm that a `comm_msg` cancels, if that is what it does.
pub(crate) fn parse_cancel(message: &Message) -> Option<String> {
    let content: Content<'_> = serde_json::from_slice(&message.content).ok()?;
    let data: Members<'_> = serde_json::from_str(content.data?.get()).ok()?;
    data.contains_key("$cancel").then_some(content.comm_id)
}

/// What follows the data of a content that cannot be read, since its caller still needs an answer.
fn salvage(message: &Message) -> Option<Content<'static>> {
    let at = memchr::memmem::rfind(&message.content, br#""comm_id""#)?;
    let rest = [b"{", &message.content[at..]].concat();
    let Content { comm_id, target_name, .. } = serde_json::from_slice(&rest).ok()?;
    Some(Content { comm_id, target_name, data: None })
}

fn parse_data(data: Option<&RawValue>) -> Result<Asked<'_>, Error> {
    let asked = || {
        let mut members: Members<'_> = serde_json::from_str(data?.get()).ok()?;
        let method = serde_json::from_str(members.shift_remove("type")?.get()).ok()?;
        Some(match members.get("$params") {
            Some(&params) => Asked { method, params: params.get().into(), is_wrapped: true },
            None => {
                let params = serde_json::to_string(&members).ok()?.into();
                Asked { method, params, is_wrapped: false }
            }
        })
    };
    let problem = "a request's data must be an object whose `type` is the method's name";
    asked().ok_or_else(|| Error::new(ErrorKind::InvalidRequest, problem))
}

/// `status` comes last, where no member of a result can override it.
fn content(comm: &str, members: &str, status: &str) -> String {
    let (comm, comma) = (Value::from(comm), if members.trim().is_empty() { "" } else { "," });
    format!(r#"{{"comm_id":{comm},"data":{{{members}{comma}"status":"{status}"}}}}"#)
}

fn inside_braces(object: &str) -> Option<&str> {
    object.trim().strip_prefix('{')?.strip_suffix('}')
}

pub(crate) fn progress(comm: &str, value: &Value) -> String {
    content(comm, &format!(r#""$progress":{value}"#), "progress")
}

pub(crate) fn success(comm: &str, result: &str, is_wrapped: bool) -> String {
    let renamed = if is_wrapped { None } else { with_status_renamed(result) };
    match inside_braces(renamed.as_deref().unwrap_or(result)) {
        Some(members) if !is_wrapped => content(comm, members, "ok"),
        _ => content(comm, &format!(r#""$result":{result}"#), "ok"),
    }
}

/// `result` with its own `status` as `$status`, if it has one.
fn with_status_renamed(result: &str) -> Option<String> {
    let mentions_it = result.contains(r#""status""#);
    let mut members: Members<'_> = serde_json::from_str(mentions_it.then_some(result)?).ok()?;
    let status = members.shift_remove("status")?;
    members.insert("$status".into(), status);
    serde_json::to_string(&members).ok()
}

pub(crate) fn failure(comm: &str, error: &Error, limit: usize) -> String {
    let write = |error: &Error| {
        let whole = serde_json::to_string(error).unwrap_or_default();
        let members = format!(r#""error":{},"$error":{whole}"#, json!(error.message()));
        content(comm, &members, "error")
    };
    Some(write(error)).filter(|it| it.len() <= limit).unwrap_or_else(|| write(&error.abridged()))
}
