//! One method as a tool: its definition, and the way from arguments to a request.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tenure_kernel::{Error, Handler, Request};
use tenure_support::numbers::{digits_in, may_be_rounded, with_digits};

use super::exact::{self, Output};
use super::shape::{Kind, Shape};
use super::{arguments, fit, portable};

/// The one argument of a method whose params cannot be an object.
const ARGUMENT: &str = "value";

/// A method as a model sees it.
#[derive(Clone, Debug)]
pub struct Tool(pub(super) Arc<Definition>);

#[derive(Debug)]
pub(super) struct Definition {
    name: String,
    method: String,
    description: String,
    /// `None` for a tool that is not listed, whose schemas are not known.
    pub(super) handler: Option<Handler>,
    pub(super) params: Arc<Shape>,
    is_wrapped: bool,
    input_schema: Value,
    pub(super) output: Output,
    pub(super) output_schema: Option<Value>,
    /// The bytes that a result may take, without the notes that follow it.
    pub(super) room: usize,
}

impl Tool {
    pub(super) fn new(name: &str, handler: Handler, max_result_bytes: usize) -> Self {
        let method = handler.name().to_owned();
        let description = match handler.description().trim() {
            "" => format!("Call the method {method}"),
            description => description.to_owned(),
        };
        let params = Shape::of(handler.params_schema());
        let is_wrapped = !params.allows(Kind::Object);
        let input_schema = match is_wrapped {
            true => portable::wrapped(ARGUMENT, &params),
            false => portable::object(&params),
        };
        let (output, output_schema) = Output::of(handler.result_schema());
        Self(Arc::new(Definition {
            name: name.to_owned(),
            method,
            description,
            handler: Some(handler),
            params,
            is_wrapped,
            input_schema,
            output,
            output_schema,
            room: max_result_bytes - fit::NOTE_BYTES,
        }))
    }

    pub(super) fn unlisted(name: &str, method: String, max_result_bytes: usize) -> Self {
        let params = Arc::new(Shape::anything());
        Self(Arc::new(Definition {
            name: name.to_owned(),
            method,
            description: String::new(),
            handler: None,
            input_schema: portable::object(&params),
            params,
            is_wrapped: false,
            output: Output::Open,
            output_schema: None,
            room: max_result_bytes - fit::NOTE_BYTES,
        }))
    }

    /// Its method with `_` for each dot, or a hashed name if that is too long or taken.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The method that it calls.
    pub fn method(&self) -> &str {
        &self.0.method
    }

    /// What it does. It is never empty for a listed tool.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The schema of its arguments, in the subset that OpenAI, Anthropic and Gemini all take. What
    /// that cannot say is in a description or left out, and is still enforced.
    pub fn input_schema(&self) -> &Value {
        &self.0.input_schema
    }

    /// The schema of its arguments with every keyword that the handler gave.
    pub fn exact_input_schema(&self) -> Value {
        match &self.0.handler {
            Some(handler) if self.0.is_wrapped => {
                exact::wrap(handler.params_schema(), ARGUMENT, !self.0.params.allows(Kind::Null))
            }
            Some(handler) => exact::as_object(handler.params_schema().clone()),
            None => self.0.input_schema.clone(),
        }
    }

    /// Its entry in MCP's `tools/list`.
    pub fn mcp(&self) -> Value {
        let hint = |has: fn(&Handler) -> bool| self.0.handler.as_ref().is_some_and(has);
        let mut tool = json!({
            "name": self.name(),
            "title": self.method(),
            "description": self.description(),
            "inputSchema": self.input_schema(),
            "annotations": {
                "readOnlyHint": hint(Handler::is_read_only),
                "destructiveHint": hint(Handler::is_destructive),
            },
        });
        if let Some(schema) = &self.0.output_schema {
            tool["outputSchema"] = schema.clone();
        }
        tool
    }

    /// The request for a call with these arguments, for a door that dispatches by itself. It fails
    /// only if they are no object. The kernel refuses any that do not fit, and names the field.
    ///
    /// They may be a string of JSON text. Their numbers then keep all their digits.
    pub fn request(&self, arguments: Value) -> Result<Request<'_>, Error> {
        let given = arguments.clone();
        let mut arguments = as_object(arguments)?;
        let mut params = match self.0.is_wrapped {
            true => arguments.remove(ARGUMENT).unwrap_or_default(),
            false => arguments.into(),
        };
        let had_floats = may_be_rounded(&params);
        arguments::coerce(&mut params, &[&self.0.params]);
        let request = if had_floats || may_be_rounded(&params) {
            // If they came as a tree, only a number that was given as a string has more digits.
            let digits = given.as_str().map(digits_in).unwrap_or(given);
            let digits = if self.0.is_wrapped { &digits[ARGUMENT] } else { &digits };
            Request::owned_text(self.method(), with_digits(&params, digits))
        } else {
            Request::value(self.method(), params)
        };
        Ok(request.prefer_result_bytes(self.0.room))
    }
}

/// OpenAI sends arguments as JSON text, which is empty if there are none.
fn as_object(arguments: Value) -> Result<Map<String, Value>, Error> {
    let arguments = match arguments {
        Value::String(text) if text.trim().is_empty() => Value::Null,
        Value::String(text) => serde_json::from_str(&text)
            .map_err(|error| Error::invalid_params("", format!("they are not JSON: {error}")))?,
        arguments => arguments,
    };
    match arguments {
        Value::Object(members) => Ok(members),
        Value::Null => Ok(Map::new()),
        _ => Err(Error::invalid_params("", "they must be an object, with named fields")),
    }
}
