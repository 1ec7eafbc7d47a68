use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenure::{Context, ErrorKind, Handler, Permission, Probe, Resolved, Session};

use super::{echo, serve};
use crate::support::{failure, replies_to, request};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    pattern: String,
    timeout_ms: Option<u64>,
    #[serde(default)]
    offset: u32,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    paths: Vec<String>,
    mode: Option<Mode>,
    step: Option<Step>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// Only the names.
    Files,
    Lines,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Step {
    Skip { by: u32 },
    Find { by: String },
}

fn search() -> Handler {
    Handler::define("t.search").build(|_: Context, search: Search| async { Ok(search) })
}

#[tokio::test]
async fn an_argument_with_one_clear_meaning_is_taken() {
    let (_session, toolbox) = serve([search()]);
    for (field, sent, meant) in [
        ("timeout_ms", json!(30000.0), json!(30000)),
        ("timeout_ms", json!(" 3e4 "), json!(30000)),
        ("timeout_ms", json!(null), json!(null)),
        ("offset", json!("4"), json!(4)),
        ("offset", json!(null), json!(0)),
        ("ignore_case", json!("true"), json!(true)),
        ("ignore_case", json!("False"), json!(false)),
        ("ignore_case", json!(null), json!(false)),
        ("pattern", json!(404), json!("404")),
        ("pattern", json!("null"), json!("null")),
        ("paths", json!(r#"["a b", "c"]"#), json!(["a b", "c"])),
        ("paths", json!("src/a.rs"), json!(["src/a.rs"])),
        ("paths", json!(["sleep", 5]), json!(["sleep", "5"])),
        ("paths", json!(null), json!([])),
        ("mode", json!("FILES"), json!("files")),
        ("step", json!({"kind": "skip", "by": "4"}), json!({"kind": "skip", "by": 4})),
        ("step", json!({"kind": "find", "by": "4"}), json!({"kind": "find", "by": "4"})),
        ("step", json!(r#"{"kind": "skip", "by": 4.0}"#), json!({"kind": "skip", "by": 4})),
    ] {
        let mut arguments = json!({"pattern": "x"});
        arguments[field] = sent.clone();
        for arguments in [arguments.to_string().into(), arguments] {
            let result = toolbox.call_tool("t_search", arguments).await;
            assert_eq!(result.structured().map(|it| &it[field]), Some(&meant), "{sent}: {result}");
        }
    }
}

#[tokio::test]
async fn numbers_in_text_keep_their_digits_while_the_arguments_are_mended() {
    let numbers = json!({"type": "array", "items": {"type": "number"}});
    let properties = json!({"a": numbers, "b": numbers, "c": numbers, "n": {"type": "integer"}});
    let quote = Handler::define("t.quote")
        .params_schema(json!({"type": "object", "properties": properties}))
        .build(|_: Context, params: Box<RawValue>| async move { Ok(params.get().to_owned()) });
    let session = Session::builder().handler(quote).allow("t.*").build().unwrap();
    let exact = |text: &str| text.replace('#', "123456789012345678901");
    let arguments = exact(r#"{"a": [0.10000000000000000001], "b": #, "c": "[#]", "n": "4"}"#);
    let result = session.toolbox().unwrap().call_tool("t_quote", json!(arguments)).await;
    assert_eq!(result.text(), exact(r#"{"a":[0.10000000000000000001],"b":[#],"c":[#],"n":4}"#));
    for (sent, taken) in [
        ("3.50e1", "35"),
        ("1.00000000000000000001", "1.00000000000000000001"),
        ("1e-400", "1e-400"),
    ] {
        let arguments = json!(format!(r#"{{"n":{sent}}}"#));
        let result = session.toolbox().unwrap().call_tool("t_quote", arguments).await;
        assert_eq!(result.text(), format!(r#"{{"n":{taken}}}"#));
    }
    let in_a_tree = json!({"a": [" 0.10000000000000000001"], "c": exact("[#]")});
    let result = session.toolbox().unwrap().call_tool("t_quote", in_a_tree).await;
    assert_eq!(result.text(), exact(r#"{"a":[0.10000000000000000001],"c":[#]}"#));
}

#[tokio::test]
async fn an_ambiguous_argument_is_refused_by_the_name_of_its_field() {
    let (_session, toolbox) = serve([search()]);
    for (field, sent) in [
        ("timeout_ms", json!(1.5)),
        ("timeout_ms", json!("30s")),
        ("timeout_ms", json!("1,000")),
        ("timeout_ms", json!("010")),
        ("timeout_ms", json!("9007199254740993.0")),
        ("offset", json!("")),
        ("offset", json!(true)),
        ("ignore_case", json!(1)),
        ("ignore_case", json!("yes")),
        ("pattern", json!(null)),
        ("pattern", json!(1.10)),
        ("pattern", json!(["x"])),
        ("paths", json!("git status")),
        ("paths", json!("a,b")),
        ("mode", json!("file")),
        ("ignorecase", json!(null)),
    ] {
        let mut arguments = json!({"pattern": "x"});
        arguments[field] = sent.clone();
        let result = toolbox.call_tool("t_search", arguments).await;
        assert_eq!(result.error().map(|it| it.kind()), Some(ErrorKind::InvalidParams), "{sent}");
        assert!(result.text().contains(&format!("`{field}`")), "{result}");
    }
    let broken = toolbox.call_tool("t_search", r#"{"pattern": "x"#).await;
    assert!(broken.is_error() && broken.text().contains("they are not JSON"), "{broken}");
}

#[tokio::test]
async fn what_a_schema_allows_is_never_changed_and_a_choice_of_readings_is_refused() {
    let schema = json!({"type": "object", "properties": {
        "either": {"type": ["string", "integer"]},
        "any": {},
        "cleared": {"type": ["integer", "null"]},
        "count_or_list": {"anyOf": [{"type": "integer"}, {"type": "array"}]},
        "tree": {"$ref": "#/$defs/tree"},
    }, "$defs": {"tree": {"type": "array", "items": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/tree"}]}}}});
    let (_session, toolbox) = serve([echo(schema)]);
    let valid = json!({"either": "4", "any": "true", "cleared": null, "other": null, "tree": ["1", ["2", ["3"]]]});
    assert_eq!(
        toolbox.call_tool("t_echo", valid.clone()).await.structured().unwrap()["got"],
        valid
    );
    let result = toolbox.call_tool("t_echo", json!({"count_or_list": "4"})).await;
    assert!(result.is_error() && result.text().contains("`count_or_list`"), "{result}");
}

#[tokio::test]
async fn g10_rules_judge_what_an_argument_was_read_as() {
    const PORTS: Permission = Permission::new("t.open").matched_exactly();
    let resolve = |_: Probe, port: u16| async move {
        Ok(Resolved::new(port).using(PORTS.on(port.to_string())))
    };
    let open = Handler::define("t.open").covered_by(PORTS).resolve(resolve);
    let open = open.build(|_: Context, port: u16| async move { Ok(port) });
    let session =
        Session::builder().handler(open).allow("t.open").deny("t.open:22").build().unwrap();
    let toolbox = session.toolbox().unwrap();
    assert_eq!(toolbox.call_tool("t_open", json!({"value": "80"})).await.text(), "80");
    for port in [json!("22"), json!(22.0), json!("2.2e1")] {
        let result = toolbox.call_tool("t_open", json!({"value": port})).await;
        assert_eq!(result.error().unwrap().kind(), ErrorKind::Denied);
    }
}

#[tokio::test]
async fn the_json_rpc_door_takes_all_that_a_schema_allows_and_no_more() {
    let (session, _) = serve([search()]);
    let ask = async |params: &str| -> Value {
        let line =
            request(1, "t.search", json!("PARAMS")).to_string().replace("\"PARAMS\"", params);
        replies_to(&session, line).await.remove(0)
    };
    let whole = r#"{"pattern": "x", "timeout_ms": 30000.0, "offset": 4e0, "step": {"kind": "skip", "by": -0.0}}"#;
    let result = ask(whole).await["result"].take();
    assert_eq!(
        json!([result["timeout_ms"], result["offset"], result["step"]["by"]]),
        json!([30000, 4, 0])
    );
    for (field, value) in
        [("offset", "\"4\""), ("offset", "null"), ("offset", "4.5"), ("ignore_case", "\"true\"")]
    {
        let reply =
            ask(&format!(r#"{{"pattern": "x", "timeout_ms": 1.0, "{field}": {value}}}"#)).await;
        assert_eq!(
            (failure(&reply).1, &reply["error"]["data"]["path"]),
            ("invalid_params", &json!(field))
        );
    }
}
