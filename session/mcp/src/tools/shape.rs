//! MCP wants objects in and out, and a handler may take or give anything. Each rule here pairs a
//! schema with the change of values that keeps it true.

use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::Deserialize;
use serde_json::{Value, json};

const ARGUMENT: &str = "value";
const RESULT: &str = "result";
const STRUCTURED: &str = "structuredContent";

/// How a tool's arguments become params.
#[derive(Clone, Copy)]
pub(crate) enum Input {
    Object,
    /// The params cannot be an object, so they are the one argument, `value`.
    Wrapped,
}

impl Input {
    pub(super) fn of(schema: &Value) -> (Self, JsonObject) {
        if may_be(schema, "object") {
            (Self::Object, as_object(schema.clone()))
        } else {
            (Self::Wrapped, wrap(schema, ARGUMENT, !may_be(schema, "null")))
        }
    }

    pub(crate) fn params(self, mut arguments: JsonObject) -> Value {
        match self {
            Self::Object => arguments.into(),
            Self::Wrapped => arguments.remove(ARGUMENT).unwrap_or_default(),
        }
    }
}

/// How a result becomes a tool's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    /// It is the structured content; or, if it is no object, the member `result` of that.
    Data,
    /// Its schema says that it is MCP content already, with structured content of a known shape.
    Content,
    /// No output schema is listed, and each result is taken for what it looks like.
    Open,
}

impl Output {
    pub(super) fn of(schema: &Value) -> (Self, Option<JsonObject>) {
        let members = schema["properties"].as_object().filter(|members| !members.is_empty());
        match members {
            _ if !may_be(schema, "object") => (Self::Data, Some(wrap(schema, RESULT, true))),
            _ if schema["type"] != "object" => (Self::Open, None),
            Some(members) if is_envelope(members) && may_be(&members["content"], "array") => {
                structured_part(schema).map_or((Self::Open, None), |it| (Self::Content, Some(it)))
            }
            None if !schema["additionalProperties"].is_object() => (Self::Open, None),
            _ => (Self::Data, Some(as_object(schema.clone()))),
        }
    }

    /// `text` is the result as JSON.
    pub(crate) fn result(self, text: String, mut value: Value) -> CallToolResult {
        let is_enveloped = self != Self::Data && value.as_object().is_some_and(is_envelope);
        let blocks = is_enveloped.then(|| Vec::deserialize(&value["content"]).ok()).flatten();
        let structured = if self == Self::Content || blocks.is_some() {
            value.get_mut(STRUCTURED).map(Value::take).filter(|it| !it.is_null())
        } else {
            Some(value)
        };
        let content = blocks.unwrap_or_else(|| {
            vec![ContentBlock::text(
                structured.as_ref().and_then(Value::as_str).map_or(text, Into::into),
            )]
        });
        let mut result = CallToolResult::success(content);
        result.structured_content =
            structured.map(|it| if it.is_object() { it } else { json!({ RESULT: it }) });
        result
    }
}

fn is_envelope(members: &JsonObject) -> bool {
    members.contains_key("content")
        && members.keys().all(|key| key == "content" || key == STRUCTURED)
}

/// False only if nothing that `schema` allows has the type `kind`: an object, an array or null.
fn may_be(schema: &Value, kind: &str) -> bool {
    let is_one = |value: &Value| match value {
        Value::Object(_) => kind == "object",
        Value::Array(_) => kind == "array",
        other => other.is_null() && kind == "null",
    };
    schema.as_object().into_iter().flatten().all(|(keyword, value)| match (&**keyword, value) {
        ("type", Value::String(name)) => name == kind,
        ("type", Value::Array(names)) => names.iter().any(|name| name == kind),
        ("const", value) => is_one(value),
        ("enum", Value::Array(values)) => values.iter().any(is_one),
        ("anyOf" | "oneOf", Value::Array(choices)) => choices.iter().any(|it| may_be(it, kind)),
        ("allOf", Value::Array(parts)) => parts.iter().all(|it| may_be(it, kind)),
        _ => true,
    })
}

/// `schema` for objects alone, in the form that strict clients accept.
fn as_object(mut schema: Value) -> JsonObject {
    // Formats such as `uint64` name Rust's types. Some clients print a warning for each.
    let is_rusts = |name: &str| matches!(name.trim_end_matches(char::is_numeric), "int" | "uint");
    walk(&mut schema, &mut |keywords| {
        if keywords.get("format").and_then(Value::as_str).is_some_and(is_rusts) {
            keywords.remove("format");
        }
        true
    });
    let mut schema = spelled_out(schema);
    schema.insert("type".to_owned(), "object".into());
    let members = schema.entry("properties").or_insert_with(|| json!({}));
    for member in members.as_object_mut().into_iter().flat_map(JsonObject::values_mut) {
        *member = spelled_out(member.take()).into();
    }
    schema
}

/// The schemas `true` and `false` as objects.
fn spelled_out(schema: Value) -> JsonObject {
    match schema {
        Value::Object(keywords) => keywords,
        Value::Bool(false) => JsonObject::from_iter([("not".to_owned(), json!({}))]),
        _ => JsonObject::new(),
    }
}

/// The schema of an object whose one `member` fits `schema`.
fn wrap(schema: &Value, member: &str, is_required: bool) -> JsonObject {
    let mut inner = schema.clone();
    each_pointer(&mut inner, &mut |to| to.insert_str(1, &format!("/properties/{member}")));
    let dialect = inner.as_object_mut().and_then(|keywords| keywords.remove("$schema"));
    let required = Vec::from_iter(is_required.then_some(member));
    let mut outer = as_object(json!({"properties": { member: inner }, "required": required}));
    outer.extend(dialect.map(|dialect| ("$schema".to_owned(), dialect)));
    outer
}

/// The schema of an envelope's structured content, if that is always an object and stands alone.
fn structured_part(envelope: &Value) -> Option<JsonObject> {
    envelope["required"].as_array()?.iter().find(|name| *name == STRUCTURED)?;
    let mut part = envelope["properties"][STRUCTURED].clone();
    let (place, mut stands_alone) = (format!("#/properties/{STRUCTURED}"), true);
    each_pointer(&mut part, &mut |to| match to.strip_prefix(&place) {
        Some(rest) => *to = format!("#{rest}"),
        None => stands_alone = false,
    });
    if let (Some(keywords), Some(dialect)) = (part.as_object_mut(), envelope.get("$schema")) {
        keywords.entry("$schema").or_insert_with(|| dialect.clone());
    }
    // Some clients cache schemas by `$id`, and many tools may share one that was only a boundary.
    if !refers_by_uri(&part) {
        part.as_object_mut()?.remove("$id");
    }
    (stands_alone && part["type"] == "object").then(|| as_object(part))
}

fn refers_by_uri(schema: &Value) -> bool {
    match schema {
        Value::Array(schemas) => schemas.iter().any(refers_by_uri),
        Value::Object(keywords) => {
            schema["$ref"].as_str().is_some_and(|to| !to.starts_with('#'))
                || keywords.values().any(refers_by_uri)
        }
        _ => false,
    }
}

/// Visits each reference that is relative to the root of the document, and so breaks in a move.
fn each_pointer(schema: &mut Value, visit: &mut impl FnMut(&mut String)) {
    walk(schema, &mut |keywords| {
        let has_own_root = keywords.get("$id").is_some_and(Value::is_string);
        if let (false, Some(Value::String(to))) = (has_own_root, keywords.get_mut("$ref"))
            && (to == "#" || to.starts_with("#/"))
        {
            visit(to);
        }
        !has_own_root
    });
}

/// Visits `schema`, and those within each for which `visit` gives true.
fn walk(schema: &mut Value, visit: &mut impl FnMut(&mut JsonObject) -> bool) {
    let keywords = match schema {
        Value::Array(schemas) => return schemas.iter_mut().for_each(|it| walk(it, visit)),
        Value::Object(keywords) => keywords,
        _ => return,
    };
    if !visit(keywords) {
        return;
    }
    for (keyword, value) in keywords {
        match (&**keyword, value) {
            ("const" | "default" | "enum" | "examples", _) => {}
            (
                "$defs" | "definitions" | "dependentSchemas" | "patternProperties" | "properties",
                Value::Object(named),
            ) => named.values_mut().for_each(|it| walk(it, visit)),
            (_, value) => walk(value, visit),
        }
    }
}
