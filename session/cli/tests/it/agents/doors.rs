//! Who the parent is at the MCP door and on the bridge.

use serde_json::{Value, json};

use super::{FLAGS, project, run};
use crate::processes::{self, exists, is_locked};
use crate::support::{Running, tool_call};

#[test]
fn g09_every_request_with_a_jobs_token_is_the_same_parent() {
    let parent = r#"
import json, os, urllib.request

def post(method, **params):
    url = f"{os.environ['TENURE_URL']}/v1/call/{method}"
    headers = {"Authorization": f"Bearer {os.environ['TENURE_TOKEN']}", "Content-Type": "application/json"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(params).encode(), headers)))

post("agent.spawn", name="w", prompt="print(tenure.call('agent.inbox', {'wait_ms': 300000})['messages'][0]['message'])")
post("agent.send", target="w", message="hello")
print(post("agent.wait", target="w")["output"].strip(), post("agent.delete", target="w")["outcome"])
"#;
    assert_eq!(run(&project(""), &["--bridge"], parent).success(), "hello deleted\n");
}

fn call(host: &mut Running, tool: &str, arguments: Value) -> Value {
    host.write_line(tool_call(tool, arguments));
    let mut reply = host.reply();
    assert_eq!(reply["result"]["isError"], false, "{reply}");
    reply["result"]["structuredContent"].take()
}

#[test]
fn g05_an_mcp_clients_children_end_with_it_and_a_scripts_with_the_script() {
    let spawn = |first: &str| {
        let prompt = format!(
            "{first}\ntenure.call('agent.send', {{'target': 'parent', 'message': message}})\n\
            tenure.call('agent.inbox', {{'wait_ms': 300000}})"
        );
        json!({"prompt": prompt, "name": "w"})
    };
    let (project, wait) = (project(""), json!({"wait_ms": 300_000}));
    let mut host = project.start(&[&["mcp"], FLAGS].concat());
    call(&mut host, "agent_spawn", spawn("message = str(os.getpid())"));
    let printed = call(&mut host, "agent_inbox", wait.clone())["messages"][0]["message"].take();
    let printed = printed.as_str().unwrap().parse().unwrap();
    let clients = processes::find(host.0.id(), &[printed]).unwrap()[0];

    // The script's child is gone before we could look for it, so it holds a lock while it lives.
    let spawn = spawn(
        "import fcntl; fcntl.flock(held := open('agent.py'), fcntl.LOCK_SH); message = 'locked'",
    );
    let code = format!(
        "await host.call('agent.spawn', {spawn});
        console.log((await host.call('agent.inbox', {wait})).messages[0].message)"
    );
    assert_eq!(call(&mut host, "code_run", json!({"code": code}))["stdout"], "locked\n");
    assert_eq!((exists(clients), is_locked(&project.root().join("agent.py"))), (true, false));
    drop(host.0.stdin.take());
    assert_eq!((host.status(), exists(clients)), (Some(0), false));
}
