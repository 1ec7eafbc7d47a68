//! What a request may have the provider run or fetch.

use serde_json::{Value, json};
use tenure_kernel::{ErrorKind, Request};
use tenure_llm::Api;

use crate::support::{APIS, World};

const URL: &str = "https://elsewhere.test/a";

fn block(block: Value) -> Value {
    json!({"messages": [{"role": "user", "content": [block]}]})
}

#[tokio::test]
async fn g08_the_provider_runs_and_fetches_nothing_unless_the_host_says_so() {
    let linked = json!({"type": "image", "source": {"type": "url", "url": URL}});
    let requests = [
        json!({"tools": [{"name": "mine"}, {"type": "web_fetch_20250910"}]}),
        json!({"tools": [{"type": "bash_code_execution"}]}),
        json!({"tools": [{"type": "browser_search"}]}),
        json!({"tools": [{"type": "shell"}]}),
        json!({"mcp_servers": [{"url": URL}]}),
        json!({"Web_Search_Options": {}}),
        json!({"system": [linked]}),
        block(json!({"type": "tool_result", "content": [linked]})),
        block(json!({"image_url": {"url": URL}})),
        block(json!({"image_url": URL})),
        block(json!({"video_url": {"url": URL}})),
        block(json!({"file": {"file_data": URL}})),
        block(json!({"file": {"file_id": "file-1"}})),
        block(json!({"tool": {"definition": {"type": "web_search_20250305"}}})),
    ];
    for api in APIS {
        let (closed, open) = (World::new(api), World::with(api, |it| it.provider_tools = true));
        for request in &requests {
            let error = closed.call(request.clone()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Denied, "{request}");
            assert!(error.message().contains("provider_tools") && !error.message().contains(URL));
            open.call(request.clone()).await.unwrap();
        }
        assert_eq!((closed.upstream.seen().len(), closed.spent()), (0, 0));
    }
}

#[tokio::test]
async fn g08_no_spelling_or_repetition_hides_a_remote_tool() {
    let world = World::new(Api::Anthropic);
    for member in [
        r#""tools":[{"type":"web_search_1","type":"custom"}]"#,
        r#""tools":[{"type":"custom","type":"web_search_1"}]"#,
        r#""TOOLS":[{"name":"}{\"","t\u0079pe" : "web_search_1"}]"#,
        r#""mcp_s\u0065rvers":[{}]"#,
    ] {
        let body = format!(r#"{{"messages":[],{member}}}"#);
        let outcome = world.scope.dispatch(Request::text(world.method, body.as_str())).await;
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Denied, "{member}");
    }
}

#[tokio::test]
async fn the_callers_own_tools_and_data_pass() {
    let schema = json!({"type": "object", "properties": {"image_url": {"type": "string"}}});
    let world = World::new(Api::Anthropic);
    for request in [
        json!({"tools": [{"type": "function", "function": {"parameters": schema}},
            {"input_schema": schema}, {"type": "custom"}, {"type": "text_editor_20250728"},
            {"type": "browser_toolset_20260801", "configs": {"type": {"enabled": false}}}]}),
        json!({"mcp_servers": [], "container": null}),
        block(json!({"type": "text", "text": URL, "citations": [{"url": URL}]})),
        block(json!({"type": "tool_use", "input": {"source": {"url": URL}, "file_id": "1"}})),
        block(json!({"image_url": {"url": "data:image/png;base64,QUJD"}})),
        block(json!({"input_audio": {"data": "QUJD"}})),
    ] {
        world.call(request).await.unwrap();
    }
}
