//! The Responses API: its tools, its store and its events.

use serde_json::{Value, json};
use tenure_kernel::{ErrorKind, Meter, ScopeSpec};
use tenure_llm::{Api, Settings};

use crate::support::{World, events, kernel, model};
use crate::upstream::{Answer, Upstream};

fn world() -> World {
    World::new(Api::OpenAi).method("llm.responses")
}

#[tokio::test]
async fn the_guest_chooses_what_is_stored_unless_the_host_forbids_it() {
    let request = json!({"input": "Hi", "store": true, "metadata": {"a": "b"}, "user": "x",
        "stream_options": {"include_obfuscation": false}, "max_tokens": 50});
    for store in [None, Some(false)] {
        let world = World::with(Api::OpenAi, |it| it.store = store).method("llm.responses");
        world.call_text(&request.to_string()).await;
        let expected = json!({"input": "Hi", "store": store.is_none(), "metadata": {"a": "b"}, "model": "real-model", "user": "x",
            "stream_options": {"include_obfuscation": false}, "max_output_tokens": 50});
        assert_eq!((world.sent(), world.spent()), (expected, 18));
    }
    let error = world().call(json!({"background": true})).await.unwrap_err();
    assert_eq!(error.detail("path").unwrap(), "background");
}

#[tokio::test]
async fn a_stream_adds_up_to_the_plain_response() {
    let (plain, streamed) = (world(), world());
    let (whole, progress) = streamed.stream(json!({})).await;
    assert_eq!(whole.unwrap(), plain.call(json!({})).await.unwrap());
    assert_eq!(progress.last().unwrap()["event"], "response.completed");
    assert_eq!(streamed.spent(), 18);

    let item = json!({"type": "response.output_item.done", "output_index": 0, "item": {"id": "a"}});
    let last = json!({"type": "response.incomplete", "response": {"id": "r"}});
    streamed.upstream.then(events(&[item, last])).then(Answer::Cut(4));
    assert_eq!(
        streamed.stream(json!({})).await.0.unwrap(),
        json!({"id": "r", "output": [{"id": "a"}]})
    );
    assert_eq!(streamed.stream(json!({})).await.0.unwrap_err().code(), Some("broken_reply"));
}

#[tokio::test]
async fn a_failed_response_is_an_error_that_costs_its_usage() {
    let error = json!({"code": "context_length_exceeded", "message": "Too long."});
    let usage = json!({"input_tokens": 9, "output_tokens": 0});
    let failed = json!({"status": "failed", "output": [], "error": error, "usage": usage});
    let world = world();
    world.upstream.then(Answer::Raw("application/json", failed.to_string()));
    world.upstream.then(events(&[json!({"type": "response.failed", "response": failed})]));
    for stream in [false, true] {
        let error = world.call(json!({"stream": stream})).await.unwrap_err();
        assert!(error.message().ends_with("(context_length_exceeded): Too long."), "{error}");
    }
    assert_eq!(world.spent(), 18);
}

#[tokio::test]
async fn g09_a_scope_can_name_only_what_it_was_given() {
    let naming = |response: &str, item: &str| {
        [
            json!({"previous_response_id": response}),
            json!({"Previous_Response_ID": response}),
            json!({"prompt_cache_options": {"comparison_response_id": response}}),
            json!({"input": [{"id": item}]}),
            json!({"input": [{"id": item, "type": "item_reference", "role": "user"}]}),
            json!({"input": [{"id": item, "type": "reasoning", "summary": [], "encrypted_content": ""}]}),
            json!({"input": [{"id": item, "type": "image_generation_call"}]}),
        ]
    };
    for stream in [false, true] {
        let mut world =
            World::with(Api::OpenAi, |it| it.provider_tools = true).method("llm.responses");
        let root = world.scope.clone();
        world.scope = root.open(ScopeSpec::new()).unwrap();
        world.call(json!({"stream": stream})).await.unwrap();
        for request in naming("resp_0", "item_0") {
            world.call(request).await.unwrap();
        }
        let calls = world.upstream.seen().len();
        let others = [
            world.scope.open(ScopeSpec::new()).unwrap(),
            root.open(ScopeSpec::new()).unwrap(),
            root,
        ];
        for scope in others {
            world.scope = scope;
            for request in naming("resp_0", "item_0") {
                assert_eq!(world.call(request).await.unwrap_err().kind(), ErrorKind::Denied);
            }
        }
        assert_eq!(world.upstream.seen().len(), calls);
    }
}

#[tokio::test]
async fn g09_an_id_is_good_only_at_the_provider_that_gave_it() {
    let (first, second) = (Upstream::start(), Upstream::start());
    let aliases = [("a", &first), ("same", &first), ("other", &second)];
    let settings = aliases
        .iter()
        .fold(Settings::new(), |it, (alias, at)| it.model(*alias, model(Api::OpenAi, &at.url())));
    let kernel = kernel(settings, "llm.*");
    let call = async |body| kernel.root().unwrap().call("llm.responses", body).await.is_ok();
    assert!(call(json!({"model": "a"})).await);
    assert!(call(json!({"model": "same", "previous_response_id": "resp_0"})).await);
    assert!(!call(json!({"model": "other", "previous_response_id": "resp_0"})).await);
}

#[tokio::test]
async fn g08_an_earlier_response_counts_as_input() {
    let world = world().budget(Meter::TOKENS, 1000);
    let usage = json!({"input_tokens": 590, "output_tokens": 10, "total_tokens": 600});
    let reply = json!({"id": "r", "output": [], "usage": usage});
    world.upstream.then(Answer::Raw("application/json", reply.to_string()));
    world.call(json!({})).await.unwrap();
    let error = world.call(json!({"previous_response_id": "r"})).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OverBudget);
}

#[tokio::test]
async fn whole_items_and_the_callers_own_tools_pass() {
    let function =
        json!({"type": "function", "parameters": {"type": "object", "default": {"file_id": "1"}}});
    let tools = json!([function, {"type": "namespace", "tools": [function, {"type": "custom", "format": {"type": "grammar"}}]},
        {"type": "shell", "environment": {"type": "local"}}, {"type": "apply_patch"}, {"type": "tool_search", "execution": "client"}]);
    let input = json!([
        {"id": "1", "type": "additional_tools", "tools": tools},
        {"id": "2", "role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,QUJD"}]},
        {"id": "3", "type": "reasoning", "encrypted_content": "gAAAAB"},
        {"id": "4", "type": "function_call", "arguments": "{}"},
        {"id": "5", "type": "function_call_output", "output": "https://elsewhere.test"},
        {"id": "6", "type": "local_shell_call", "action": {"env": {"BASE_URL": "https://elsewhere.test"}}},
    ]);
    world()
        .call(json!({"tools": tools, "input": input, "previous_response_id": null}))
        .await
        .unwrap();
}

#[tokio::test]
async fn g08_the_provider_runs_and_fetches_nothing_unless_the_host_says_so() {
    let part = |part: Value| json!({"input": [{"role": "user", "content": [part]}]});
    let mut requests = vec![
        part(json!({"image_url": "https://elsewhere.test/a"})),
        part(json!({"file_url": "https://elsewhere.test/a"})),
        part(json!({"file_id": "file-1"})),
        json!({"input": [{"type": "function_call_output", "output": [{"file_id": "file-1"}]}]}),
        json!({"conversation": "conv_1"}),
        json!({"prompt": {"id": "pmpt_1"}}),
    ];
    for tool in [
        json!({"type": "web_search"}),
        json!({"type": "mcp"}),
        json!({"type": "tool_search"}),
        json!({"type": "shell", "environment": {"type": "container_auto"}}),
    ] {
        let item = |tools: Value| json!({"input": [{"tools": tools}]});
        requests.extend([
            json!({"tools": [tool]}),
            json!({"tools": [{"type": "namespace", "tools": [tool]}]}),
            item(json!([tool])),
            item(json!({"add": [{"definition": tool}]})),
            item(json!({"replace": [{"definition": tool}]})),
        ]);
    }
    let closed = world();
    let open = World::with(Api::OpenAi, |it| it.provider_tools = true).method("llm.responses");
    for request in requests {
        let error = closed.call(request.clone()).await.unwrap_err();
        assert!(error.message().contains("provider_tools"), "{request}");
        open.call(request).await.unwrap();
    }
    assert!(closed.upstream.seen().is_empty());
}

#[tokio::test]
async fn g14_compacting_and_counting_are_guarded_as_a_response_is() {
    for method in ["llm.compact", "llm.input_tokens"] {
        let world = world().method(method);
        for request in [json!({"previous_response_id": "resp_9"}), json!({"prompt": {"id": "p"}})] {
            assert_eq!(
                world.call(request).await.unwrap_err().kind(),
                tenure_kernel::ErrorKind::Denied
            );
        }
        world.call(json!({"tools": [{"type": "local_shell"}]})).await.unwrap();
    }
}
