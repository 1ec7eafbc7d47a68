//! Short ways to write a test's grants and to look at its results.

use serde_json::Value;
use tenure_kernel::{Grant, Rule, RuleError, Verdict};

/// A grant of `rules`. Each may start with `allow`, `ask` or `deny`, and allows if it does not. An
/// `own` before that makes it [own-only](Rule::own_only).
#[track_caller]
pub fn grant(rules: &[&str]) -> Grant {
    fn parse(text: &str) -> Result<Rule, RuleError> {
        match text.split_once(' ') {
            Some(("own", rest)) => parse(rest).map(Rule::own_only),
            Some(("allow", rule)) => Rule::new(Verdict::Allow, rule),
            Some(("ask", rule)) => Rule::new(Verdict::Ask, rule),
            Some(("deny", rule)) => Rule::new(Verdict::Deny, rule),
            _ => Rule::new(Verdict::Allow, text),
        }
    }
    let grant: Result<_, _> = rules.iter().copied().map(parse).collect();
    grant.unwrap_or_else(|error| panic!("{error}"))
}

/// The text that each of `rows` has under `key`.
#[track_caller]
pub fn column(rows: &Value, key: &str) -> Vec<String> {
    let text = |row: &Value| row[key].as_str().map(str::to_owned);
    let texts = rows.as_array().and_then(|rows| rows.iter().map(text).collect());
    texts.unwrap_or_else(|| panic!("not rows with a text `{key}`: {rows}"))
}

/// Asserts that `value` has each member of the object `expected`. It may have others.
#[track_caller]
pub fn assert_fields(value: &Value, expected: Value) {
    let Value::Object(fields) = expected else { panic!("not an object: {expected}") };
    for (name, field) in &fields {
        assert_eq!(value.get(name), Some(field), "`{name}` of {value}");
    }
}
