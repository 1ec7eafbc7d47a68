//! What a manifest's schemas may cost the host, which checks them.

use serde_json::{Map, Value, json};
use tenure::ErrorKind;

use crate::support::{Bench, Lab, RUNNER, assert_failed, manifest};

fn with_schema(side: &str, schema: Value) -> Lab {
    let mut manifest = manifest("x", &[]);
    manifest["tools"][0][side] = schema;
    Bench::new().with("x", manifest, RUNNER).open()
}

/// `length` definitions, each of which is `link` around a reference to the next, and then `last`.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let to = |index: usize| json!({"$ref": format!("#/$defs/{index}")});
    let mut defs: Map<_, _> = (0..length).map(|it| (it.to_string(), link(to(it + 1)))).collect();
    defs.insert(length.to_string(), last);
    json!({"$ref": "#/$defs/0", "$defs": defs})
}

#[tokio::test]
async fn g14_a_schema_that_could_hang_the_host_or_overflow_its_stack_disables_its_extension() {
    let top = json!({"$ref": "#"});
    let cases = [
        (top.clone(), "in a ring"),
        (chain(1, |next| json!({"anyOf": [next]}), top.clone()), "in a ring"),
        (chain(9, |next| next, json!({})), "over 8 deep"),
        (chain(15_000, |next| json!({"allOf": [next]}), json!({})), "at most 256"),
        (chain(3, |next| json!({"allOf": vec![next; 20]}), json!({})), "over 1024"),
        (json!({"anyOf": [{"allOf": [{"items": top}, false]}, {"items": top}]}), "one branch"),
        (json!({"prefixItems": [top], "contains": top}), "one branch"),
        (json!({"properties": {"a": top}, "patternProperties": {"a": top}}), "one branch"),
        (json!({"if": {"properties": {"a": top}}, "else": {"additionalProperties": top}}), "one"),
        (json!({"properties": {"a": top}, "unevaluatedProperties": false}), "one branch"),
        (json!({"items": {"$id": "a", "items": top, "contains": top}}), "one branch"),
        (json!({"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}), "`$dynamicRef`"),
        (json!({"$anchor": "a", "items": {"$ref": "#a"}}), "#/$defs/NAME"),
    ];
    for (schema, complaint) in cases {
        for side in ["params", "result"] {
            let lab = with_schema(side, schema.clone());
            assert_failed(lab.run("x", "").await, "disabled", complaint);
            assert!(lab.log()[0].contains(&format!("`tools[0].{side}`")), "{:?}", lab.log());
        }
    }
}

#[tokio::test]
async fn a_schema_may_describe_a_tree_or_any_json() {
    let top = json!({"$ref": "#"});
    let tree = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "urn:example:tree",
        "type": ["object", "null"],
        "properties": {"$id": {"type": "string"}, "left": top, "right": top, "all": {"items": top}},
    });
    let any = json!({"anyOf": [
        {"type": ["null", "string"]},
        {"type": "array", "items": top},
        {"type": "object", "additionalProperties": top},
    ]});
    for schema in [tree, any] {
        let lab = with_schema("result", schema);
        lab.run("x", "return {left: {all: [{right: null}]}}").await.unwrap();
        let breach = lab.run("x", "return {left: {all: [{right: 1}]}}").await.unwrap_err();
        assert_eq!(breach.kind(), ErrorKind::Internal);
    }
}

#[tokio::test]
async fn g14_the_deepest_schemas_that_are_allowed_check_the_deepest_value() {
    let list = json!({"type": "array", "items": {"$ref": "#/$defs/0"}});
    let nested = (0..7).fold(list.clone(), |inner, _| json!({"anyOf": [inner, false]}));
    let schemas = [
        chain(0, |next| next, nested),
        chain(7, |next| next, list.clone()),
        chain(254, |next| json!({"type": "array", "items": next}), list),
    ];
    for schema in schemas {
        let lab = with_schema("result", schema);
        let around =
            |core| format!("let a = {core}; for (let i = 0; i < 125; i++) a = [a]; return a");
        lab.run("x", &around("[]")).await.unwrap();
        assert_eq!(lab.run("x", &around("1")).await.unwrap_err().kind(), ErrorKind::Internal);
    }
}
