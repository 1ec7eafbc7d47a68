//! A request's outcome as a model reads it.

use std::fmt;

use serde_json::{Map, Value, json};
use tenure_kernel::{Error, ErrorKind, Reply};
use tenure_support::numbers::{digits_in, may_be_rounded, with_digits};

use super::Tool;
use super::content::{self, has_blocks, text_block};
use super::exact::{Output, RESULT, STRUCTURED, is_envelope};
use super::fit::{Cuts, NOTE_BYTES, fits_with, room_for};

/// The member of a result's `_meta` that has the error's `data`. It cannot be structured content,
/// which some clients hold to the output schema even in an error.
pub(super) const ERROR_KEY: &str = "tenure/error";

/// The member of structured content that tells of a cut, for clients that show a model nothing else.
const CUT_KEY: &str = "_cut";

/// What a model is shown of one call, whether it succeeded or not. It fits the
/// [limit](crate::DoorLimits::max_tool_result_bytes), and displays as its [text](Self::text).
#[derive(Clone, Debug)]
pub struct ToolResult {
    pub(super) content: Vec<Value>,
    pub(super) structured: Option<Value>,
    /// A tool's own `_meta`, which is for the client and not for the model.
    pub(super) meta: Option<Value>,
    pub(super) error: Option<Error>,
    /// The digits of the numbers in [`mcp`](Self::mcp), or null if none can have been rounded.
    pub(super) digits: Value,
}

impl ToolResult {
    /// The result, or the error and what to do about it. An image is only named.
    pub fn text(&self) -> String {
        Vec::from_iter(self.content.iter().map(content::as_text)).join("\n")
    }

    /// The same as MCP's content blocks, with any images.
    pub fn content(&self) -> &[Value] {
        &self.content
    }

    /// The result as an object, cut as the text is. One that is no object is its member `result`.
    pub fn structured(&self) -> Option<&Value> {
        self.structured.as_ref()
    }

    /// What the tool has put in its result's `_meta`. A model is not shown it.
    pub fn meta(&self) -> Option<&Value> {
        self.meta.as_ref()
    }

    /// Why the call failed, and whether it had [begun to take effect](Error::effect_started).
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// Whether the call failed.
    pub fn is_error(&self) -> bool {
        self.error.is_some()
    }

    /// The result of MCP's `tools/call`. A `Value` rounds a number to 64 bits; see
    /// [`exact_mcp`](Self::exact_mcp).
    pub fn mcp(&self) -> Value {
        let mut result = json!({"content": self.content, "isError": self.is_error()});
        if let Some(structured) = &self.structured {
            result[STRUCTURED] = structured.clone();
        }
        if let Some(meta) = &self.meta {
            result["_meta"] = meta.clone();
        }
        if let Some(error) = &self.error {
            let mut data = json!(error)["data"].take();
            // A tool's own content and `_meta` are in the result already.
            if let Some(data) = data.as_object_mut() {
                data.retain(|name, _| name != "content" && name != "_meta");
            }
            result["_meta"][ERROR_KEY] = data;
        }
        result
    }

    /// [`mcp`](Self::mcp) as JSON text, with each number as the tool wrote it. `None` if none
    /// can have been rounded.
    pub fn exact_mcp(&self) -> Option<String> {
        (!self.digits.is_null()).then(|| with_digits(&self.mcp(), &self.digits))
    }

    pub(super) fn note(&mut self, note: Option<String>) {
        self.content.extend(note.map(text_block));
    }

    pub(super) fn note_unfinished(&mut self, unfinished: &[String]) {
        let note =
            format!("Not all that the call started has ended: {:.300}", unfinished.join("; "));
        self.note((!unfinished.is_empty()).then_some(note));
    }
}

impl fmt::Display for ToolResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

impl Tool {
    /// Takes the result out of the reply to a [request](Self::request).
    pub fn success(&self, reply: &mut Reply) -> ToolResult {
        let text = reply.as_text().map(str::to_owned);
        let mut result = match reply.take_value() {
            Ok(value) => self.present(value, text.as_deref()),
            Err(error) => {
                let message = format!("the call succeeded, but its result cannot be sent: {error}");
                self.failure(Error::new(ErrorKind::Internal, message))
            }
        };
        result.note_unfinished(reply.unfinished());
        result
    }

    /// `text` is what `value` was parsed from.
    fn present(&self, value: Value, text: Option<&str>) -> ToolResult {
        let (room, is_enveloped) = (self.0.room, self.is_enveloped(&value));
        let digits = match text.filter(|_| may_be_rounded(&value)).map(digits_in) {
            None => Value::Null,
            Some(envelope) if is_enveloped => envelope,
            Some(data) => Map::from_iter([(STRUCTURED.to_owned(), data)]).into(),
        };
        let (blocks, mut structured, meta) =
            if is_enveloped { split(value, &digits) } else { (Value::Null, Some(value), None) };
        let (mut text_cuts, mut data_cuts) = (Cuts::default(), Cuts::default());
        let mut content = content::fit(blocks, &digits["content"], room, &mut text_cuts);
        let data_digits = &digits[STRUCTURED];
        let is_large = structured.as_ref().is_some_and(|data| !fits_with(data, data_digits, room));
        if let Some(data) = &mut structured {
            if is_large {
                let room = room_for(data, data_digits, room);
                data_cuts.fit(data, room, "");
            }
            if data_cuts.summary().is_some() {
                self.set_truncated(data);
            }
            if content.is_empty() {
                text_cuts = data_cuts.clone();
                content.push(text_block(as_text(data, data_digits, room, &mut text_cuts)));
            }
        }
        let note = match text_cuts.summary() {
            Some(cuts) => Some(self.cut_note(&cuts)),
            None => structured.as_ref().and_then(|it| self.next_page(it)),
        };
        let mut result = ToolResult { content, structured, meta, error: None, digits };
        result.note(note);
        let is_valid =
            data_cuts.summary().is_none_or(|cuts| self.mark_cut(&mut result.structured, &cuts));
        let fits = |data| fits_with(data, &result.digits[STRUCTURED], room + NOTE_BYTES * 9 / 10);
        let is_withheld = is_large && !(is_valid && result.structured.as_ref().is_some_and(fits));
        result.structured.take_if(|_| is_withheld);
        // A client that was promised a schema takes no success without structured content.
        if is_withheld && self.0.output_schema.is_some() {
            let message = "The call succeeded, but only a part of its result can be shown.";
            result.note(Some(message.to_owned()));
            result.error = Some(Error::new(ErrorKind::TooLarge, message));
        }
        let wrap = |it: Value| if it.is_object() { it } else { json!({ RESULT: it }) };
        ToolResult { structured: result.structured.map(wrap), ..result }
    }

    fn is_enveloped(&self, value: &Value) -> bool {
        match self.0.output {
            Output::Data => false,
            Output::Content => true,
            Output::Open => {
                value.as_object().is_some_and(is_envelope) && has_blocks(&value["content"])
            }
        }
    }

    fn cut_note(&self, cuts: &str) -> String {
        let is_read_only = self.0.handler.as_ref().is_some_and(|it| it.is_read_only());
        let advice = match is_read_only {
            true => "call again and ask for less, such as a narrower range or a smaller page",
            false => {
                "ask for less output or, if this tool can, have it written to a file and read that in \
                 parts. The call ran in full, and another would repeat any change that it made"
            }
        };
        format!(
            "This result was cut to fit. Left out: {cuts}. An offset or cursor in it would skip \
             that too. To see it, {advice}."
        )
    }

    /// A result that was cut must not go on saying `truncated: false`.
    fn set_truncated(&self, data: &mut Value) {
        let schema = self.0.output_schema.as_ref();
        if let Value::Object(members) = data
            && schema.is_some_and(|it| it["properties"].get("truncated").is_some())
            && members.get("truncated").is_none_or(Value::is_boolean)
        {
            members.insert("truncated".to_owned(), true.into());
        }
    }

    /// Has structured content say that it was cut. False if it now breaks its schema.
    fn mark_cut(&self, data: &mut Option<Value>, cuts: &str) -> bool {
        let Some(data) = data else { return true };
        let schema = self.0.output_schema.as_ref();
        if let Value::Object(members) = data
            && schema.is_none_or(|it| it.get("additionalProperties").is_none_or(|it| *it == true))
        {
            members.insert(CUT_KEY.to_owned(), self.cut_note(cuts).into());
        }
        let whole = match self.0.output {
            Output::Open => return true,
            Output::Data => data.clone(),
            Output::Content => json!({"content": [], STRUCTURED: data}),
        };
        self.0.handler.as_ref().is_none_or(|it| it.check_result(whole).is_ok())
    }

    /// A handler that stops early says `truncated`, and gives `next_NAME` for each argument `NAME`
    /// with which to go on.
    fn next_page(&self, result: &Value) -> Option<String> {
        let members = result.as_object().filter(|_| result["truncated"] == true)?;
        let is_argument =
            |name: &&str| self.0.params.variants.iter().any(|it| it.member(name).is_some());
        let changes = Vec::from_iter(members.iter().filter_map(|(member, _)| {
            let name = member.strip_prefix("next_").filter(is_argument)?;
            Some(format!("`{name}` set to `{member}`"))
        }));
        let changes = (!changes.is_empty()).then(|| changes.join(" and "))?;
        Some(format!(
            "There is more. To go on, call again with the same arguments, and {changes:.300}."
        ))
    }
}

/// An envelope's content blocks, its data and its `_meta`.
fn split(mut envelope: Value, digits: &Value) -> (Value, Option<Value>, Option<Value>) {
    let mut take = |key| envelope.get_mut(key).map(Value::take).filter(|it| !it.is_null());
    let content = take("content").map(|it| content::into_blocks(it, &digits["content"]));
    (content.unwrap_or_default(), take(STRUCTURED), take("_meta").and_then(own_meta))
}

/// Leaves out the keys by which a server speaks of itself, or could speak as this host.
pub(super) fn own_meta(meta: Value) -> Option<Value> {
    let Value::Object(mut members) = meta else { return None };
    members.retain(|key, _| {
        !key.starts_with("io.modelcontextprotocol/") && !key.starts_with("tenure/")
    });
    (!members.is_empty()).then(|| members.into())
}

fn as_text(value: &Value, digits: &Value, room: usize, cuts: &mut Cuts) -> String {
    let mut text = value.as_str().map_or_else(|| with_digits(value, digits), str::to_owned);
    // It has many small parts, none of which could go.
    if text.len() > room + NOTE_BYTES / 4 {
        cuts.fit_text(&mut text, room, "");
    }
    text
}
