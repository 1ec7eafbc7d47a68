//! The endpoint on a bridge, where one token serves a guest's model calls and its tools.

use tenure::{Grant, Guest, ScopeSpec, Session, Stdio};
use tenure_http::Bridge;
use tenure_mcp::{Endpoint, Settings};

use crate::support::echo;

const GUEST: &str = r#"
import json, sys, urllib.error, urllib.request

url, token, is_narrow = sys.argv[1], sys.argv[2], sys.argv[3] == "true"
headers = {"x-api-key": token, "content-type": "application/json", "accept": "application/json, text/event-stream"}

def post(path, **body):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url + path, json.dumps(body).encode(), headers))
    except urllib.error.HTTPError as error:
        reply = error
    if session := reply.headers["mcp-session-id"]:
        headers["mcp-session-id"] = session
    return reply.status, reply.read().decode()

def mcp(method, **params):
    return post("/mcp", jsonrpc="2.0", id=1, method=method, params=params)[1]

assert post("/v1/responses")[0] == 200
assert post("/v1/chat/completions")[0] == (403 if is_narrow else 200)

mcp("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "guest", "version": "1"})
post("/mcp", jsonrpc="2.0", method="notifications/initialized")
for tool, works in [("test_open", True), ("test_shut", not is_narrow)]:
    reply = mcp("tools/call", name=tool, arguments={"text": "echoed"})
    assert ("echoed" in reply) == works, reply
"#;

#[tokio::test]
async fn g08_g09_a_rule_that_narrows_a_guest_binds_its_model_calls_and_its_tools() {
    let handlers = ["llm.chat", "llm.responses", "test.open", "test.shut"].map(echo);
    let session = Session::builder().handlers(handlers).allow("llm.*").allow("test.*");
    let session = session.build().unwrap();
    let narrow = Grant::new().allow("llm.responses").unwrap().allow("test.open").unwrap();
    for (spec, is_narrow) in [(ScopeSpec::new(), "false"), (ScopeSpec::new().grant(narrow), "true")]
    {
        let bridge = Bridge::default().mount(Endpoint::PATH, Endpoint::new(Settings::default()));
        let guest = |access: &tenure_http::Access| {
            let argv = ["python3", "-c", GUEST, &access.url(), access.token().expose(), is_narrow];
            access.give_to(Guest::new(argv).stdin(Stdio::Null).scope(spec))
        };
        assert!(bridge.run_with(&session.door().unwrap(), guest).await.unwrap().success());
    }
}
