//! What a schema that is given at run time may cost to check.

use crate::support::*;

const TOO_MANY: &str = "over 1024 subschemas could apply to one value";

fn problem_with(schema: &Value) -> Option<String> {
    let handler = Handler::define("test.given").params_schema(schema.clone()).build(play);
    builder().handler(handler).build().err().map(|error| error.to_string())
}

#[track_caller]
fn assert_taken(schema: &Value) {
    assert_eq!(problem_with(schema), None, "{schema}");
}

#[track_caller]
fn assert_refused(schema: &Value, cause: &str) {
    let problem = problem_with(schema);
    assert!(problem.as_ref().is_some_and(|it| it.contains(cause)), "{problem:?}: {schema}");
}

/// A schema that applies `count` to its value, itself included.
fn applying(count: usize) -> Value {
    json!({"anyOf": vec![json!({}); count - 1]})
}

fn with_properties(count: usize, each: &Value) -> Value {
    let properties = (0..count).map(|index| (format!("p{index}"), each.clone()));
    json!({"properties": Value::from_iter(properties)})
}

#[test]
fn g14_a_schema_at_each_bound_is_taken_and_one_past_it_is_refused() {
    let nested = |depth| (0..depth).fold(json!({}), |inner, _| json!({"not": inner}));
    let referring = |count| json!({"anyOf": vec![json!({"$ref": "#/$defs/leaf"}); count], "$defs": {"leaf": {}}});
    let bounds = [
        (&applying as &dyn Fn(usize) -> Value, 1024, TOO_MANY),
        (&nested, 8, "nest over 8 deep"),
        (&referring, 256, "at most 256 `$ref`s"),
    ];
    for (schema, bound, cause) in bounds {
        assert_taken(&schema(bound));
        assert_refused(&schema(bound + 1), cause);
    }
    assert_taken(&with_properties(20_000, &json!({})));
    assert_refused(&with_properties(25_000, &json!({})), "too intricate");
}

#[test]
fn g14_a_schema_counts_twice_if_it_looks_for_what_is_unevaluated() {
    for keyword in ["unevaluatedProperties", "unevaluatedItems"] {
        let schema = |count| json!({"allOf": [applying(count)], keyword: false});
        assert_taken(&schema(511));
        assert_refused(&schema(512), TOO_MANY);
    }
}

#[test]
fn g14_subschemas_add_up_only_where_they_meet_at_one_part_of_the_value() {
    let half = applying(600);
    let both = |first: Value, second: Value| json!({"allOf": [first, second]});
    let named = |name: &str| json!({"properties": {name: half}});
    let at =
        |index| json!({"prefixItems": if index == 0 { json!([half]) } else { json!([{}, half]) }});

    assert_taken(&both(named("a"), named("b")));
    assert_taken(&both(at(0), at(1)));
    assert_taken(&json!({"properties": {"a": half}, "additionalProperties": half}));
    for meeting in [
        both(named("a"), named("a")),
        both(named("a"), json!({"additionalProperties": half})),
        both(named("a"), json!({"patternProperties": {"^b": half}})),
        both(at(1), at(1)),
        both(at(1), json!({"contains": half})),
    ] {
        assert_refused(&meeting, TOO_MANY);
    }
}

#[test]
fn g14_a_schema_may_recurse_unless_its_cost_grows_with_each_level() {
    let branch = |name: &str| json!({"properties": {name: {"$ref": "#"}}});
    assert_taken(&json!({"anyOf": [branch("left"), branch("right")]}));
    assert_refused(&json!({"anyOf": [branch("next"), branch("next")]}), TOO_MANY);
    assert_refused(&json!({"$ref": "#"}), "in a ring");
    assert_refused(&json!({"$dynamicRef": "#node"}), "use `$ref` in place of `$dynamicRef`");
    assert_refused(&json!({"$ref": "#/$defs/missing"}), "must point into this schema");
}

#[test]
fn g14_a_pointer_is_followed_once_from_each_id_above_it() {
    let referring = |key: &str, count| {
        let defs = json!({"own": applying(count)});
        json!({key: "https://example.com/inner", "$defs": defs, "$ref": "#/$defs/own"})
    };
    assert_taken(&referring("$id", 600));
    for key in ["$id", "id"] {
        assert_refused(&json!({"properties": {"a": referring(key, 1024)}}), TOO_MANY);
    }
}
