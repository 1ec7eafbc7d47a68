//! Params are checked before the body, and results before the reply.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tenure_kernel::Definition;

use crate::support::*;

/// Calls `handler` with `params` as text and as a tree, which must come to the same.
fn call(handler: &Handler, params: &Value) -> Result<Value, Error> {
    run(async {
        let (_kernel, root) = boot(builder().handler(handler.clone()));
        let from_text = root.dispatch(Request::text(handler.name(), &params.to_string())).await;
        let from_tree = root.call(handler.name(), params.clone()).await;
        assert_eq!(from_text.and_then(Reply::into_value), from_tree);
        from_tree
    })
}

fn taking<P: DeserializeOwned + JsonSchema + Send + 'static>() -> Handler {
    Handler::define("test.take").build(|_: Context, _: P| async { Ok(()) })
}

fn giving<R: Serialize + JsonSchema + Clone + Send + Sync + 'static>(result: R) -> Handler {
    Handler::define("test.give")
        .build(move |_: Context, (): ()| std::future::ready(Ok(result.clone())))
}

/// The `data.path` of the refusal, if there is one.
fn fault(handler: &Handler, params: Value) -> Option<String> {
    let error = call(handler, &params).err()?;
    assert_eq!((error.kind(), error.effect_started()), (ErrorKind::InvalidParams, Some(false)));
    Some(error.detail("path").unwrap().as_str().unwrap().to_owned())
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    items: Vec<Item>,
    note: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Item {
    name: String,
    count: u32,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
struct Ranged {
    #[schemars(range(min = 2))]
    count: u32,
}

#[test]
fn g02_params_that_break_their_type_name_the_field() {
    let order = taking::<Order>();
    let item = json!({"name": "a", "count": 1});
    for (params, path) in [
        (json!({"items": [item]}), None),
        (json!({}), Some("items")),
        (json!({"items": 3}), Some("items")),
        (json!({"items": [], "extra": 1}), Some("extra")),
        (json!({"items": [item, {"name": "b"}]}), Some("items[1].count")),
        (json!({"items": [{"name": "b", "count": -1}]}), Some("items[0].count")),
        (json!([[], null]), Some("")),
        (json!(null), Some("")),
    ] {
        assert_eq!(fault(&order, params.clone()).as_deref(), path, "{params}");
    }
}

#[test]
fn a_refusal_says_what_was_expected() {
    for (handler, params, message) in [
        (taking::<Order>(), json!({}), "invalid params at `items`: missing field `items`"),
        (taking::<Order>(), json!([]), "invalid params: they must be an object, with named fields"),
        (
            taking::<bool>(),
            json!(3),
            "invalid params: invalid type: integer `3`, expected a boolean",
        ),
        (
            taking::<Ranged>(),
            json!({"count": 1}),
            "invalid params at `count`: value is less than the minimum of 2",
        ),
    ] {
        assert_eq!(call(&handler, &params).unwrap_err().message(), message);
    }
}

#[apply(paused_test)]
async fn g02_text_that_is_not_json_is_refused() {
    let (_kernel, root) = boot(builder().handler(taking::<Ranged>()));
    for method in ["test.echo", "test.take"] {
        for text in ["", "{", "{\"count\":2} 1"] {
            let error = root.dispatch(Request::text(method, text)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidParams);
        }
    }
}

#[test]
fn g02_a_constraint_is_enforced_wherever_it_lies_in_a_derived_schema() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    #[schemars(inline)]
    struct Short(#[schemars(length(max = 1))] String);
    #[derive(Deserialize, Serialize, JsonSchema)]
    enum Either {
        Left(Short),
        Right(bool),
    }
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Natural(#[schemars(range(min = 0))] i32);

    for (handler, good, bad, path) in [
        (taking::<Vec<Ranged>>(), json!([{"count": 2}]), json!([{"count": 1}]), "[0].count"),
        (taking::<Vec<Short>>(), json!(["a"]), json!(["a", "ab"]), "[1]"),
        (taking::<BTreeMap<String, Short>>(), json!({"k": "a"}), json!({"k": "ab"}), "k"),
        (taking::<Either>(), json!({"Left": "a"}), json!({"Left": "ab"}), ""),
        (taking::<Natural>(), json!(0), json!(-1), ""),
    ] {
        assert_eq!(fault(&handler, good), None);
        assert_eq!(fault(&handler, bad).as_deref(), Some(path));
    }
}

#[test]
fn a_schema_that_only_restates_its_type_is_left_to_the_type() {
    /// Its schema has every keyword that needs no validator.
    #[derive(Deserialize, Serialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Plain {
        #[serde(alias = "size")]
        count: u32,
        #[serde(default)]
        ratio: f64,
        items: Option<Vec<Item>>,
        first: Option<Item>,
    }
    assert_eq!(fault(&taking::<Plain>(), json!({"size": 1})), None);
}

#[test]
fn g02_a_given_schema_is_enforced_in_full_through_local_references() {
    let schema = json!({
        "type": "object",
        "properties": {"points": {"type": "array", "items": {"$ref": "#/$defs/point"}}},
        "$defs": {"point": {
            "properties": {"x": {"type": "integer"}},
            "required": ["x"],
            "additionalProperties": false,
        }},
    });
    let plot = Handler::define("test.plot")
        .params_schema(schema.clone())
        .build(|_: Context, params: Value| async { Ok(params) });
    assert_eq!(plot.params_schema(), &schema);
    for (point, path) in [
        (json!({"x": 1}), None),
        (json!({"x": "one"}), Some("points[0].x")),
        (json!({}), Some("points[0].x")),
        (json!({"x": 1, "y": 2}), Some("points[0].y")),
    ] {
        assert_eq!(fault(&plot, json!({"points": [point]})).as_deref(), path);
    }
}

#[test]
fn g10_g14_a_schema_that_is_broken_remote_or_slow_to_match_cannot_be_registered() {
    let schemas = [json!({"type": 3}), json!({"$ref": "other.json"}), json!({"pattern": "(a)\\1"})];
    for schema in schemas {
        let define = || Handler::define("test.bad");
        let sides = [
            ("params", define().params_schema(schema.clone())),
            ("result", define().result_schema(schema)),
        ];
        for (side, definition) in sides {
            let error = builder().handler(definition.build(play)).build().unwrap_err().to_string();
            let start = format!("the handler `test.bad` cannot be registered: its {side} schema: ");
            assert!(error.starts_with(&start), "{error}");
        }
    }
}

#[test]
fn g02_a_result_that_breaks_its_schema_is_never_seen() {
    let result = |handler| call(&handler, &json!(null));
    assert_eq!(result(giving(Ranged { count: 2 })), Ok(json!({"count": 2})));
    assert_eq!(result(giving(0.5)), Ok(json!(0.5)));

    let message =
        "the handler's result breaks its schema at `count`: value is less than the minimum of 2";
    assert_error(&result(giving(Ranged { count: 1 })).unwrap_err(), ErrorKind::Internal, message);
    assert_eq!(result(giving(f64::NAN)).unwrap_err().kind(), ErrorKind::Internal);
    let error = result(giving(BTreeMap::from([(vec![1], 2)]))).unwrap_err();
    assert_error(
        &error,
        ErrorKind::Internal,
        "the handler's result is not JSON: key must be a string",
    );
}

#[test]
fn g02_a_handler_checks_params_and_results_outside_a_request_as_it_does_inside() {
    let handler = Handler::define("test.given")
        .params_schema(json!({"type": "object", "properties": {"n": {"minimum": 2}}}))
        .result_schema(json!({"properties": {"n": {"maximum": 5}}}))
        .build(|_: Context, value: Value| async { Ok(value) });
    let (low, fine, high) = (json!({"n": 1}), json!({"n": 3}), json!({"n": 9}));
    assert_eq!(handler.check_params(high.clone()), Ok(high.clone()));
    assert_eq!(handler.check_result(low.clone()), Ok(low.clone()));
    assert_eq!(call(&handler, &fine), Ok(fine));

    for (checked, params) in
        [(handler.check_params(low.clone()), low), (handler.check_result(high.clone()), high)]
    {
        let inside = call(&handler, &params).unwrap_err();
        assert_error(&checked.unwrap_err(), inside.kind(), inside.message());
    }
}

#[apply(paused_test)]
async fn text_never_becomes_a_tree_on_its_way_nor_a_tree_text() {
    #[derive(Deserialize, Serialize, JsonSchema)]
    struct Wide {
        z: u128,
        a: bool,
    }
    let wide = Handler::define("test.wide").build(|_: Context, wide: Wide| async { Ok(wide) });
    let (_kernel, root) = boot(builder().handler(wide));
    // A tree would round the number, and sort the fields.
    let text = format!(r#"{{"z":{},"a":true}}"#, u128::MAX);
    let reply = root.dispatch(Request::text("test.wide", &text)).await;
    assert_eq!(reply.unwrap().take_text(), text);

    // Text that nests this deep cannot be parsed.
    let deep = (0..150).fold(json!(null), |inner, _| Value::Array(vec![inner]));
    assert_eq!(root.call("test.echo", deep.clone()).await, Ok(deep));
}

#[test]
fn g02_no_draft_has_a_format_enforced() {
    for draft in
        ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]
    {
        let schema = json!({"$schema": draft, "type": "string", "format": "uri"});
        let definition =
            Handler::define("test.uri").params_schema(schema.clone()).result_schema(schema);
        let echo = definition.build(|_: Context, params: Value| async { Ok(params) });
        assert_eq!(
            call(&echo, &json!("https://example.com/ü[")),
            Ok(json!("https://example.com/ü["))
        );
    }
}

#[apply(paused_test)]
async fn a_schema_that_cannot_be_enforced_can_still_be_listed() {
    let remote = json!({"$ref": "https://example.com/params.json"});
    assert!(!Handler::can_enforce(&remote) && Handler::can_enforce(&json!({"type": "object"})));
    let proxy = Handler::define("test.proxy").listed_params_schema(remote.clone());
    let (_kernel, root) =
        boot(builder().handler(proxy.build(|_: Context, it: u8| async move { Ok(it) })));
    assert_eq!(*root.handler("test.proxy").unwrap().params_schema(), remote);
    assert_eq!(root.call("test.proxy", json!(1)).await.unwrap(), 1);
}

#[apply(paused_test)]
async fn a_whole_float_is_read_as_an_integer_unless_it_may_have_been_rounded() {
    let count = Handler::define("test.count");
    let count = count.build(|_: Context, it: BTreeMap<String, Vec<i64>>| async move { Ok(it) });
    let (_kernel, root) = boot(builder().handler(count));
    let call = |number: f64| root.call("test.count", json!({"a": [1, number], "b": []}));
    for whole in [3, -30_000, (1_i64 << 53) - 1] {
        assert_eq!(call(whole as f64).await.unwrap(), json!({"a": [1, whole], "b": []}));
    }
    for inexact in [3.5, 2_f64.powi(53), -2_f64.powi(60)] {
        assert_eq!(call(inexact).await.unwrap_err().kind(), ErrorKind::InvalidParams);
    }
}

#[apply(paused_test)]
async fn raw_json_is_checked_but_not_rewritten() {
    let schema = json!({"type": "array", "maxItems": 1});
    let relay = Handler::define("test.relay").params_schema(schema.clone()).result_schema(schema);
    let relay = relay.build(|_: Context, raw: Box<RawValue>| async { Ok(raw) });
    let (_kernel, root) = boot(builder().handler(relay));
    let send = |text| root.dispatch(Request::text("test.relay", text));
    let vast = "[123456789012345678901234567890]";
    assert_eq!(send(vast).await.unwrap().take_text(), vast);
    assert_eq!(send("[1, 2]").await.unwrap_err().kind(), ErrorKind::InvalidParams);
}

#[apply(paused_test)]
async fn a_raw_result_stays_text_for_a_caller_with_a_tree() {
    const VAST: &str = "[123456789012345678901234567890]";
    let give = |it: Definition| {
        it.build(|_: Context, (): ()| async { Ok(RawValue::from_string(VAST.into()).unwrap()) })
    };
    let checked = Handler::define("test.checked").result_schema(json!({"maxItems": 1}));
    let typed = Handler::define("test.typed").build(|_: Context, (): ()| async { Ok(1) });
    let handlers = [give(checked), give(Handler::define("test.open")), typed];
    let (_kernel, root) = boot(builder().handlers(handlers));
    for (method, text) in [("checked", Some(VAST)), ("open", Some(VAST)), ("typed", None)] {
        let reply = root.dispatch(Request::value(&format!("test.{method}"), Value::Null)).await;
        assert_eq!(reply.unwrap().as_text(), text);
    }
}

#[apply(paused_test)]
async fn a_whole_float_is_an_integer_in_text_too() {
    let count = Handler::define("test.count").build(|_: Context, it: u16| async move { Ok(it) });
    let (_kernel, root) = boot(builder().handler(count));
    let reply = root.dispatch(Request::text("test.count", "3e4")).await;
    assert_eq!(reply.unwrap().take_text(), "30000");
}

#[test]
fn a_whole_float_is_an_integer_under_a_given_schema_too() {
    let count = Handler::define("test.count").params_schema(json!({"type": "integer"}));
    let count = count.build(|_: Context, count: u8| async move { Ok(count) });
    assert_eq!(call(&count, &json!(3.0)), Ok(json!(3)));
}
