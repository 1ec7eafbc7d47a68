//! Holding params and results to their schemas.
//!
//! A derived schema mostly restates its Rust type, which serde enforces as it parses. A validator
//! is compiled only for a schema that says more than that, or that was given at run time.

use std::any::{Any, TypeId};
use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{PatternOptions, ValidationError, Validator};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Json;
use super::schema_cost::ensure_cheap;
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Params,
    Result,
}

#[derive(Clone)]
pub(super) struct Checker {
    validator: Option<Arc<Validator>>,
    /// Serde also reads a struct from an array, which its schema does not allow.
    wants_object: bool,
}

/// The schema for `T`, or the `given` one, and what enforces it.
pub(super) fn prepare<T: JsonSchema>(
    side: Side,
    given: Option<Value>,
) -> (Value, Result<Checker, String>) {
    prepare_any(side, given, SchemaGenerator::into_root_schema_for::<T>)
}

/// Not generic, or every crate that defines a handler would compile the whole validator again.
fn prepare_any(
    side: Side,
    given: Option<Value>,
    derive: fn(SchemaGenerator) -> Schema,
) -> (Value, Result<Checker, String>) {
    let is_given = given.is_some();
    let schema = given.unwrap_or_else(|| {
        let mut settings = SchemaSettings::draft2020_12();
        settings.meta_schema = None;
        let settings = if side == Side::Result { settings.for_serialize() } else { settings };
        derive(settings.into_generator()).to_value()
    });
    let validator = (is_given || says_more_than_its_type(&schema, side)).then(|| {
        let what = if side == Side::Params { "params" } else { "result" };
        let built = compile(&schema, is_given);
        built.map(Arc::new).map_err(|problem| format!("its {what} schema: {problem}"))
    });
    let wants_object = schema["type"] == "object";
    (schema, validator.transpose().map(|validator| Checker { validator, wants_object }))
}

/// No `$ref` is fetched, and no pattern takes more than linear time.
pub(super) fn compile(schema: &Value, is_given: bool) -> Result<Validator, String> {
    if is_given {
        ensure_cheap(schema)?;
    }
    let options = jsonschema::options().offline().with_pattern_options(PatternOptions::regex());
    options.should_validate_formats(false).build(schema).map_err(|error| error.to_string())
}

fn says_more_than_its_type(schema: &Value, side: Side) -> bool {
    let Value::Object(keywords) = schema else { return false };
    let says_more = |subschema| says_more_than_its_type(subschema, side);
    keywords.iter().any(|(keyword, value)| match (keyword.as_str(), value) {
        ("properties" | "$defs", Value::Object(subschemas)) => subschemas.values().any(says_more),
        ("anyOf" | "oneOf" | "allOf", Value::Array(subschemas)) => subschemas.iter().any(says_more),
        ("items" | "additionalProperties", _) => says_more(value),
        // A float that is not finite is written as null.
        ("type", _) => side == Side::Result && value.to_string().contains("number"),
        ("minimum", _) => *value != 0 || !is_unsigned(keywords),
        ("$ref" | "const" | "enum" | "required", _) => false,
        ("default" | "deprecated" | "description" | "examples" | "format" | "title", _) => false,
        _ => true,
    })
}

fn is_unsigned(keywords: &Map<String, Value>) -> bool {
    keywords.get("format").and_then(Value::as_str).is_some_and(|name| name.starts_with("uint"))
}

impl Checker {
    pub(super) fn read_params<P: DeserializeOwned + 'static>(
        &self,
        params: Json<'_>,
    ) -> Result<P, Error> {
        let is_left_to_serde =
            |is_object| self.validator.is_none() && (is_object || !self.wants_object);
        match params {
            Json::Text(text) if is_left_to_serde(text.starts_with('{')) => read_text(&text),
            Json::Value(value) if is_left_to_serde(value.is_object()) => read_value(value),
            Json::Text(text) if is_raw::<P>() => {
                self.check_params(Json::Text(text.as_ref().into()))?;
                read_text(&text)
            }
            params => read_value(self.check_params(params)?),
        }
    }

    pub(super) fn write_result<R: Serialize + 'static>(
        &self,
        result: R,
        as_text: bool,
    ) -> Result<Json<'static>, Error> {
        match &self.validator {
            Some(validator) if is_raw::<R>() => {
                let text = serde_json::to_string(&result).map_err(not_json)?;
                check_result(validator, serde_json::from_str(&text).map_err(not_json)?, false)?;
                Ok(Json::Text(text.into()))
            }
            Some(validator) => {
                check_result(validator, to_value(result).map_err(not_json)?, as_text)
            }
            None if as_text || is_raw::<R>() => {
                Ok(Json::Text(serde_json::to_string(&result).map_err(not_json)?.into()))
            }
            None => to_value(result).map(Json::Value).map_err(not_json),
        }
    }

    pub(super) fn check_params(&self, params: Json<'_>) -> Result<Value, Error> {
        let value = params.into_value().map_err(|error| Error::invalid_params("", error))?;
        if self.wants_object && !value.is_object() {
            return Err(Error::invalid_params("", "they must be an object, with named fields"));
        }
        if let Some(validator) = &self.validator {
            validator
                .validate(&value)
                .map_err(|e| Error::invalid_params(&path_of(&e), e.masked()))?;
        }
        Ok(value)
    }
}

/// Text that a handler only passes on is checked as a tree, but not rewritten from it: a tree
/// rounds numbers that do not fit 64 bits.
fn is_raw<T: 'static>() -> bool {
    TypeId::of::<T>() == TypeId::of::<Box<RawValue>>()
}

fn read_text<P: DeserializeOwned + 'static>(text: &str) -> Result<P, Error> {
    serde_json::from_str(text).or_else(|error| {
        match serde_json::from_str(text).ok().and_then(with_plain_integers) {
            Some(value) => read_value(value),
            None => Err(locate::<P>(&mut serde_json::Deserializer::from_str(text), &error)),
        }
    })
}

fn read_value<P: DeserializeOwned + 'static>(mut value: Value) -> Result<P, Error> {
    // A handler that takes a JSON tree, as a proxy does, gets the caller's own and not a copy.
    let mut params = None::<P>;
    if let Some(tree) = (&mut params as &mut dyn Any).downcast_mut::<Option<Value>>() {
        *tree = Some(value.take());
    }
    if let Some(params) = params {
        return Ok(params);
    }
    P::deserialize(&value).or_else(|error| match make_integers_plain(&mut value) {
        true => read_value(value),
        false => Err(locate::<P>(&value, &error)),
    })
}

fn to_value(mut result: impl Serialize + 'static) -> serde_json::Result<Value> {
    match (&mut result as &mut dyn Any).downcast_mut::<Value>() {
        Some(tree) => Ok(tree.take()),
        None => serde_json::to_value(result),
    }
}

fn with_plain_integers(mut value: Value) -> Option<Value> {
    make_integers_plain(&mut value).then_some(value)
}

/// To JSON Schema `3.0` and `3e4` are integers, but not to serde. Says whether there was one.
fn make_integers_plain(value: &mut Value) -> bool {
    /// From here on, a float may be a rounding of what was written.
    const MAX_EXACT: f64 = (1_u64 << 53) as f64;
    let any = |found, part| make_integers_plain(part) | found;
    match value {
        Value::Array(items) => items.iter_mut().fold(false, any),
        Value::Object(members) => members.values_mut().fold(false, any),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < MAX_EXACT);
            whole.map(|whole| *number = (whole as i64).into()).is_some()
        }
        _ => false,
    }
}

fn check_result(
    validator: &Validator,
    value: Value,
    as_text: bool,
) -> Result<Json<'static>, Error> {
    if let Err(error) = validator.validate(&value) {
        let (path, problem) = (path_of(&error), error.masked());
        let message = format!("the handler's result breaks its schema at `{path}`: {problem}");
        return Err(Error::internal(crate::error::shorten(&message)));
    }
    Ok(if as_text { Json::Text(value.to_string().into()) } else { Json::Value(value) })
}

fn not_json(error: serde_json::Error) -> Error {
    Error::internal(format!("the handler's result is not JSON: {error}"))
}

/// Reads the params again, this time tracking the path, which good requests should not pay for.
fn locate<'de, P: DeserializeOwned>(
    params: impl serde::Deserializer<'de>,
    error: &serde_json::Error,
) -> Error {
    let mut path = serde_path_to_error::deserialize::<_, P>(params)
        .err()
        .filter(|error| error.path().iter().next().is_some())
        .map_or_else(String::new, |error| error.path().to_string());
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    let problem = text.strip_suffix(&position).unwrap_or(&text);
    if let Some(field) = problem.strip_prefix("missing field `") {
        push_field(&mut path, field.trim_end_matches('`'));
    }
    Error::invalid_params(&path, problem)
}

/// The place of a violation, spelled as serde's are: `items[2].name`.
fn path_of(error: &ValidationError<'_>) -> String {
    let mut path = String::new();
    for segment in error.instance_path() {
        match segment {
            jsonschema::paths::LocationSegment::Property(name) => push_field(&mut path, &name),
            jsonschema::paths::LocationSegment::Index(index) => path += &format!("[{index}]"),
        }
    }
    let field = match error.kind() {
        ValidationErrorKind::Required { property } => property.as_str(),
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            unexpected.first().map(String::as_str)
        }
        _ => None,
    };
    if let Some(field) = field {
        push_field(&mut path, field);
    }
    path
}

fn push_field(path: &mut String, field: &str) {
    if !path.is_empty() {
        path.push('.');
    }
    path.push_str(field);
}
