//! Names, schemas, results and changes of the list.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use proptest::collection::btree_set;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenure::{Context, Error, Grant, Handler, Provider, Registrar, ScopeSpec, Session, SetupError};
use tenure_mcp::{Door, Settings};
use tenure_testkit::Seeded;

use crate::support::*;

fn naming(name: &str) -> Handler {
    Handler::define(name).build(|cx: Context, _: Object| async move { Ok(cx.method().to_owned()) })
}

async fn serve(
    handlers: impl IntoIterator<Item = Handler>,
    revision: Revision,
) -> (Session, Piped) {
    let session = Session::builder().handlers(handlers).allow("t.*").build().unwrap();
    let client = Piped::connect(session.scope().unwrap(), revision).await;
    (session, client)
}

#[tokio::test(start_paused = true)]
async fn the_list_has_what_the_grant_could_allow_and_a_denial_says_what_to_do() {
    let define =
        |definition: tenure::Definition| definition.build(|_: Context, _: Object| async { Ok(()) });
    let read = define(Handler::define("t.read").describe("Read it").read_only());
    let wipe = define(Handler::define("t.wipe").destructive());
    let session = Session::builder().handlers([read, wipe, echo("t.not_this")]);
    let session = session.allow("t.read").ask("t.wipe").build().unwrap();
    for revision in [Of2025, Of2026] {
        let mut client = Piped::connect(session.scope().unwrap(), revision).await;
        let denied = client.call("t_not_this", json!({})).await;
        assert_eq!(failure(&denied)["kind"], "denied");
        assert!(text(&denied).contains("t.not_this") && text(&denied).contains("ask the user"));
        let unknown = client.ask("tools/call", call("t_nothing", json!({}))).await;
        assert_eq!(unknown["error"]["code"], -32602);

        let tools = client.tools().await;
        assert_eq!(
            Vec::from_iter(tools.keys()),
            ["host.capabilities", "host.ping", "t.read", "t.wipe"]
        );
        let about =
            |method: &str| json!([tools[method]["description"], tools[method]["annotations"]]);
        let hints = |read, destroy| json!({"readOnlyHint": read, "destructiveHint": destroy});
        assert_eq!(about("t.read"), json!(["Read it", hints(true, false)]));
        assert_eq!(about("t.wipe"), json!(["Call the method t.wipe", hints(false, true)]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_contested_name_goes_to_its_obvious_reading_or_to_nobody() {
    let (_session, mut client) =
        serve(["t.a.b", "t.a_b", "t.x_y.z", "t.x.y_z"].map(naming), Of2026).await;
    let tools = client.tools().await;
    assert_eq!(tools["t.a.b"]["name"], "t_a_b");
    // A client may have stored this name, so it must never change.
    assert_eq!(tools["t.a_b"]["name"], "t_a_b-8b5ad7711952de9f");
    assert!(client.ask("tools/call", call("t_x_y_z", json!({}))).await["error"].is_object());
}

#[test]
fn g07_every_name_is_valid_and_stays_with_its_method_whatever_comes_and_goes() {
    let methods = || btree_set("t(\\.(a|a_a|a-|a{60})){1,3}", 1..8);
    Seeded::cases(48).check((methods(), methods()), |(first, later)| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(async {
            let (session, mut client) = serve(first.iter().map(|it| naming(it)), Of2026).await;
            let before = client.tools().await;
            let gone = first.first().unwrap();
            session.kernel().registration(gone).unwrap().remove().await.unwrap();
            for method in later.difference(&first) {
                session.kernel().register(naming(method)).unwrap();
            }
            let (after, mut names) = (client.tools().await, BTreeSet::new());
            for method in first.union(&later).filter(|it| *it != gone) {
                let name = after[method]["name"].as_str().unwrap();
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
                assert!(name.len() <= 64 && name.bytes().all(is_plain) && names.insert(name));
                assert!(before.get(method).is_none_or(|tool| tool["name"] == name));
                assert_ne!(before[gone]["name"], name);
                assert_eq!(text(&client.call(name, json!({})).await), method);
            }
        });
        Ok(())
    });
}

#[tokio::test(start_paused = true)]
async fn exact_schemas_are_of_objects_and_true_of_what_passes() {
    let tree = json!({"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/leaf"}, {"$ref": "#"}]},
        "$defs": {"leaf": {"type": "integer"}}});
    let either = json!({"oneOf": [{"type": "string"}, {"type": "object"}]});
    let cases = [
        (json!({"type": "string"}), json!("hi"), Some(json!(1))),
        (json!({"type": "null"}), json!(null), Some(json!(1))),
        (json!({"enum": ["a", 1]}), json!(1), Some(json!(2))),
        (tree, json!([1, [2, [3]]]), Some(json!([1, ["x"]]))),
        (json!({"type": "object", "properties": {"any": true}}), json!({"any": [1]}), None),
        (either, json!({"a": 1}), None),
        (json!(true), json!({}), None),
    ];
    for (schema, value, misfit) in cases {
        let identity =
            Handler::define("t.same").params_schema(schema.clone()).result_schema(schema);
        let identity = identity.build(|_: Context, value: Value| async { Ok(value) });
        let session = Session::builder().handler(identity).allow("t.*").build().unwrap();
        let mut settings = Settings::default();
        settings.exact_schemas = true;
        let door = Door::new(session.scope().unwrap(), settings);
        let mut client = Piped::with(&door, Of2025, json!({})).await;
        let tool = client.tools().await["t.same"].take();
        let wrap =
            |key: &str, it: &Value| if value.is_object() { it.clone() } else { json!({ key: it }) };
        let result = client.call("t_same", wrap("value", &value)).await;
        assert_eq!(result["structuredContent"], wrap("result", &value));
        assert_eq!(text(&result), value.as_str().map_or(value.to_string(), Into::into));

        assert!(misfit.is_none() || tool["outputSchema"].is_object());
        for (side, key) in [("inputSchema", "value"), ("outputSchema", "result")] {
            let Some(schema) = tool.get(side) else { continue };
            assert_eq!(schema["type"], "object");
            assert!(schema["properties"].as_object().unwrap().values().all(Value::is_object));
            let validator = jsonschema::validator_for(schema).unwrap();
            assert!(validator.is_valid(&wrap(key, &value)), "{schema}");
            assert!(misfit.iter().all(|it| !validator.is_valid(&wrap(key, it))), "{schema}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn content_passes_as_content_in_results_and_in_a_tools_own_error() {
    let image = json!([{"type": "image", "data": "AA==", "mimeType": "image/png"}]);
    let inner = json!({"type": "object", "properties": {"n": {"$ref": "#/$defs/n"}},
        "$defs": {"n": {"type": "integer"}}});
    let mut envelope = json!({"type": "object", "required": ["content", "structuredContent"],
        "properties": {"content": {"type": "array"}, "structuredContent": inner}});
    envelope["properties"]["structuredContent"]["$id"] = "urn:test:part".into();
    let typed = Handler::define("t.typed").result_schema(envelope);
    let typed = typed.build(|_: Context, params: Object| async { Ok(params) });
    let fail = Handler::define("t.fail").build(|_: Context, params: Object| async move {
        Err::<(), _>(Error::failed("tool_error", "no").with("content", params["content"].clone()))
    });
    let (_session, mut client) = serve([typed, fail, echo("t.open")], Of2025).await;
    assert_eq!(client.tools().await["t.typed"]["outputSchema"], inner);

    let whole = json!({"content": image, "structuredContent": {"n": 1}, "isError": false});
    let arguments = json!({"content": image, "structuredContent": {"n": 1}});
    assert_eq!(client.call("t_typed", arguments).await, whole);
    let mixed = json!({"content": [{"type": "video"}, image[0]], "structuredContent": {"n": 1}});
    let as_text = json!({"type": "text", "text": r#"{"type":"video"}"#});
    for tool in ["t_typed", "t_open"] {
        assert_eq!(client.call(tool, mixed.clone()).await["content"], json!([as_text, image[0]]));
    }
    let only_content = json!({"content": image});
    assert_eq!(
        client.call("t_open", only_content.clone()).await,
        json!({"content": image, "isError": false})
    );
    let failed = client.call("t_fail", only_content).await;
    assert_eq!((&failed["content"], &failure(&failed)["code"]), (&image, &json!("tool_error")));
    for data in [json!({"content": ["no block"]}), json!({"content": image, "role": "assistant"})] {
        assert_eq!(client.call("t_open", data.clone()).await["structuredContent"], data);
    }
}

#[tokio::test]
async fn blocks_keep_all_their_members_in_order_on_every_transport() {
    let content = json!([
        {"text": "a", "type": "text", "x-vendor": {"z": 1, "a": 2}},
        {"type": "text", "text": "tenure/content", "annotations": {"priority": 0.1, "x-mood": 1}},
        {"type": "resource", "resource": {"uri": "a:b", "text": "c", "x-size": 1}},
    ]);
    let forged = json!({"mine": 1, "tenure/content": []});
    let fail = Handler::define("t.fail").build(|_: Context, params: Object| async move {
        Err::<(), _>(Error::failed("tool_error", "no").with("content", params["content"].clone()))
    });
    let session = Session::builder().handlers([echo("t.open"), fail]).allow("t.*").build().unwrap();
    let site = Site::start(Settings::default()).await;
    let job = site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();
    for (revision, tool) in [Of2025, Of2026].map(|it| [(it, "t_open"), (it, "t_fail")]).concat() {
        let arguments = json!({"content": content, "_meta": forged});
        let mut local = Piped::connect(session.scope().unwrap(), revision).await;
        let remote = site.connect(&job, revision, json!({})).await;
        let mut answer = remote.ask(1, "tools/call", call(tool, arguments.clone())).await;
        let over_http = answer.next().await.unwrap()["result"].take();
        for result in [local.call(tool, arguments).await, over_http] {
            assert_eq!(result["content"].to_string(), content.to_string());
            assert_eq!(result["_meta"].get("tenure/content"), None);
            assert_eq!(result["_meta"]["mine"] == 1, tool == "t_open");
        }
    }
}

#[tokio::test]
async fn numbers_keep_their_digits_on_every_transport() {
    // Each two round to the same double.
    const NUMBERS: &str = "[123456789012345678901234567891,123456789012345678901234567892,0.1,0.10000000000000000001]";
    let give = Handler::define("t.give").build(|_: Context, params: Object| async move {
        let text = params["text"].as_str().unwrap().replace('#', NUMBERS);
        let raw = |text: &str| RawValue::from_string(text.into()).unwrap();
        match text.split_once('=') {
            Some((key, text)) => Err(Error::failed("tool_error", "no").with_raw(key, &raw(text))),
            None => Ok(raw(&text)),
        }
    });
    let session = Session::builder().handler(give).allow("t.*").build().unwrap();
    let site = Site::start(Settings::default()).await;
    let job = site.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();
    let block = r#"{"text":"1.0 \"2","type":"text","_meta":{"a":#}}"#;
    let long = "x".repeat(100_000);
    for (text, expected) in [
        ("{\"a\":\r\n#}".into(), r#""structuredContent":{"a":#}"#),
        (r#"{"a":#}"#.into(), r#""text":"{\"a\":#}""#),
        (format!(r#"{{"\u00e9 \"":{}#}}"#, " ".repeat(100_000)), r#"Content":{"é \"":#}"#),
        ("#".into(), r#""structuredContent":{"result":#}"#),
        (format!(r#"{{"a":#,"log":"{long}"}}"#), r#""structuredContent":{"a":#,"log":"#),
        (format!(r#"{{"content":[{block}]}}"#), block),
        (format!(r#"{{"content":[{block},{{"odd":#}}]}}"#), r#""text":"{\"odd\":#}""#),
        (r#"{"content":[],"structuredContent":{"a":#}}"#.into(), r#"Content":{"a":#}"#),
        (r#"{"content":[],"_meta":{"x.test/a":#}}"#.into(), r#""x.test/a":#"#),
        (format!("content=[\n{block}]"), block),
        (format!(r#"content=[{block},{{"odd":#}}]"#), r#""text":"{\"odd\":#}""#),
        (r#"content=[{"odd":#}]"#.into(), r#""text":"{\"odd\":#}""#),
        (r#"content=[{"type":"text","text":""}]"#.into(), r#""text":"no""#),
        (format!("[{}#]", "1e15,".repeat(9000)), "1e15,#]}"),
        (r#"_meta={"x.test/a":#}"#.into(), r#""x.test/a":#"#),
        (r#"structuredContent={"a":#}"#.into(), r#""structuredContent":{"a":#}"#),
    ] {
        for revision in [Of2025, Of2026] {
            let params = call("t_give", json!({"text": text}));
            let mut local = Piped::connect(session.scope().unwrap(), revision).await;
            local.send(1, "tools/call", params.clone()).await.unwrap();
            let remote = site.connect(&job, revision, json!({})).await;
            let mut answer = remote.ask(1, "tools/call", params).await;
            for reply in [local.read_text().await, answer.next_text().await] {
                let reply = reply.unwrap().replace(NUMBERS, "#");
                assert!(reply.contains(expected), "{expected}: {reply:.500}");
                assert!(!reply.contains("tenure/content") && !reply.contains("e+29"));
            }
        }
    }

    let mut client = Piped::connect(session.scope().unwrap(), Of2026).await;
    for (count, zeros) in [(20_000, 1), (11_000, 5), (2000, 390)] {
        let list = vec![format!("0.5{}", "0".repeat(zeros)); count].join(",");
        let params = call("t_give", json!({"text": format!(r#"{{"a":[{list}]}}"#)}));
        client.send(1, "tools/call", params).await.unwrap();
        let reply = client.read_text().await.unwrap();
        assert!((70_000..102_000).contains(&reply.len()), "{count}: {}", reply.len());
        let result = &reply.parse::<Value>().unwrap()["result"];
        let shown: Value = result["content"][0]["text"].as_str().unwrap().parse().unwrap();
        assert!(shown["a"] == result["structuredContent"]["a"] && reply.contains("_cut"));
    }
    let pi = format!(r#"{{"pi":3.{},"note":"{}"}}"#, "1".repeat(200_000), "x".repeat(3000));
    let result = client.call("t_give", json!({"text": pi})).await;
    assert!(result["structuredContent"].is_null() && result.to_string().len() < 51_000);
    assert!(result["content"].to_string().contains(&"x".repeat(3000)));
}

#[tokio::test(start_paused = true)]
async fn progress_always_grows_and_is_sent_only_when_asked_for() {
    let report = Handler::define("t.report").build(|cx: Context, _: Object| async move {
        let measured = json!({"progress": 5, "total": 10, "message": "half"});
        for value in [measured.clone(), measured, json!({"stream": "stdout", "text": "hi"})] {
            cx.progress(value).await?;
        }
        Ok(cx.wants_progress())
    });
    let (_session, mut client) = serve([report], Of2026).await;
    assert_eq!(text(&client.call("t_report", json!({})).await), "false");
    let asking = json!({"name": "t_report", "_meta": {"progressToken": "p"}});
    client.send(1, "tools/call", asking).await.unwrap();
    let mut last = 4.9;
    for (message, total) in [("half", Some(10.0)), ("half", Some(10.0)), ("hi", None)] {
        let params = client.next().await["params"].take();
        assert_eq!((params["message"].as_str(), params["total"].as_f64()), (Some(message), total));
        assert!(std::mem::replace(&mut last, params["progress"].as_f64().unwrap()) < last);
    }
    assert_eq!(text(&client.next().await["result"]), "true");
}

/// Has `t.far.get_one` once discovered, and a stand-in that says so for any other method.
#[derive(Default)]
struct Far(OnceLock<Registrar>);

impl Provider for Far {
    fn prefix(&self) -> &str {
        "t.far"
    }

    fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
        self.0.set(registrar).unwrap();
        Ok(())
    }

    fn stand_in(&self, method: &str) -> Option<Handler> {
        Some(naming(method))
    }

    async fn discover(&self) {
        drop(self.0.get().unwrap().register(echo("t.far.get_one")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_providers_tool_is_listed_and_can_be_called_before_any_listing() {
    for lists_first in [true, false] {
        let session = Session::builder().provider(Far::default()).allow("t.far.*").build().unwrap();
        let mut client = Piped::connect(session.scope().unwrap(), Of2026).await;
        if lists_first {
            assert_eq!(client.tools().await["t.far.get_one"]["name"], "t_far_get_one");
        }
        assert_eq!(text(&client.call("t_far_get_one", json!({"a": 1})).await), r#"{"a":1}"#);
        assert_eq!(text(&client.call("t_far_get_two", json!({})).await), "t.far.get_two");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_list_is_announced_and_no_other_change_is() {
    for revision in [Of2025, Of2026] {
        let (session, mut client) = serve([echo("t.old")], revision).await;
        if revision == Of2026 {
            let filter = json!({"notifications": {"toolsListChanged": true}});
            client.send(1, "subscriptions/listen", filter).await.unwrap();
            assert_eq!(client.next().await["method"], "notifications/subscriptions/acknowledged");
        }
        client.tools().await;
        session.kernel().register(echo("denied.new")).unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        assert_eq!(client.tools().await.len(), 3);

        let changes: [&dyn Fn(); 2] = [&|| drop(session.kernel().register(echo("t.new"))), &|| {
            drop(session.scope().unwrap().set_grant(Grant::new()))
        }];
        for (change, tools) in changes.into_iter().zip([4, 2]) {
            change();
            assert_eq!(client.next().await["method"], "notifications/tools/list_changed");
            assert_eq!(client.tools().await.len(), tools);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rusts_integer_formats_are_left_out_of_schemas() {
    let count = Handler::define("t.count")
        .build(|_: Context, list: Vec<u64>| async move { Ok(list.len()) });
    let (_session, mut client) = serve([count], Of2025).await;
    let tool = client.tools().await["t.count"].take();
    let count = json!({"type": "integer", "minimum": 0});
    assert_eq!(tool["inputSchema"]["properties"]["value"]["items"], count);
    assert_eq!(tool["outputSchema"]["properties"]["result"].get("format"), None);
}
