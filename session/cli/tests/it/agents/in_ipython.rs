//! Subagents that are IPython guests, and comms where nobody listens.

use super::{FLAGS, project, run};
use crate::ipython::ipython;
use crate::support::{Finished, Project, installed};

/// A project whose subagents run the flat wire's client, and then their prompt as a cell.
fn ipython_project(version: u8, more: &str) -> Project {
    let (project, python) = (project(""), installed(&format!("ipykernel-{version}/bin/python")));
    let command = format!("command = [{python:?}, 'client.py', 'agent.py']");
    project.write("../tenure.toml", format!("[agents]\nipython = true\n{command}\n{more}"));
    let agent = "import ast, os, sys
pending = eval(compile(os.environ['TENURE_PROMPT'], 'prompt', 'exec', ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
pending and await pending
globals().get('answer')";
    project.write("agent.py", agent);
    project
}

#[test]
fn g05_three_generations_spawn_and_write_over_comms_and_a_cancel_ends_them_all() {
    let top = r#"
import fcntl, struct
# Each locks one byte of a file for as long as it lives.
GENERATION = """
import fcntl, time
depth = (await ask("agent_message.list_agents"))["current"]["depth"]
fcntl.lockf(held := open("client.py"), fcntl.LOCK_SH, 1, depth)
assert os.environ["RLM_SESSION_DIR"] == os.environ["TENURE_AGENT_DIR"]
below = ""
if depth < 3:
    await ask("rlm.run", prompt=os.environ["TENURE_PROMPT"], kwargs={})
    below = (await ask("agent.inbox", wait_ms=300000))["messages"][0]["message"]
print("generation", depth)
await ask("agent_message.send", receiver_role="parent", message=f"{depth}{below}")
time.sleep(300)
"""

def is_held(byte):
    wanted = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, byte, 1, 0)
    with open("client.py") as file:
        return struct.unpack_from("h", fcntl.fcntl(file, fcntl.F_GETLK, wanted))[0] != fcntl.F_UNLCK

alive = lambda: [depth for depth in (1, 2, 3) if is_held(depth)]
await ask("rlm.run", prompt=GENERATION, kwargs={"name": "lead"})
print((await ask("agent.inbox", wait_ms=300000))["messages"][0]["message"], alive())
ended = await ask("agent.cancel", target="lead")
print(ended["$status"], alive(), ended["output"], end="")
"#;
    for version in [6, 7] {
        let project = ipython_project(version, "max_depth = 3");
        let args = [FLAGS, &["--expose", "client.py", "client.py", "-c", top]].concat();
        let run = Finished::of(&mut ipython(&project, version, &args));
        assert_eq!(run.success(), "123 [1, 2, 3]\ncancelled [] generation 1\n");
    }
}

#[test]
fn an_ipython_child_ends_as_a_program_does_and_takes_follow_ups() {
    let parent = r#"
import tenure
tenure.call("agent.spawn", {"name": "w", "prompt": "print('a'); display(1); os.system('echo b'); answer = 42"})
for message in ["print('c'); 1 / 0", "exit(3)", "print('d'); os._exit(4)", None]:
    ended = tenure.call("agent.wait", {"target": "w"})
    print(ended["status"], ended["code"], ended["output"].split(), ended["errors"].split()[-3:])
    if message:
        tenure.call("agent.send", {"target": "w", "message": message})
"#;
    let printed = "completed 0 ['a', '1', 'b', '42'] []
failed 1 ['c'] ['division', 'by', 'zero']
failed 3 [] []
failed 4 ['d'] []\n";
    for version in [6, 7] {
        assert_eq!(run(&ipython_project(version, ""), &[], parent).success(), printed);
    }
}

#[test]
fn an_ipython_child_gets_the_workspace_only_if_it_is_set() {
    let parent = r#"
import tenure
tenure.call("agent.spawn", {"name": "w", "prompt": "print(open('note').read(), end='')"})
print(tenure.call("agent.wait", {"target": "w"})["output"])
"#;
    for (setting, printed) in [("workspace = true", "hello\n"), ("", "\n")] {
        let project = ipython_project(7, setting);
        project.write("note", "hello");
        assert_eq!(run(&project, &["--allow", "fs.read"], parent).success(), printed);
    }
}

#[test]
fn an_ipython_child_that_cannot_start_says_why() {
    let project = project("");
    let spawn = "import tenure\ntenure.call('agent.spawn', {'prompt': ''})";
    let bare = installed("sdks/bin/python");
    for (rest, status, complaint) in [
        ("command = ['python3']".into(), 2, "scripts or notebooks"),
        ("command = ['python3', 'agent.py']\nbridge = true".into(), 2, "`bridge`"),
        ("command = ['python3', 'missing.py']".into(), 2, "missing.py"),
        (format!("command = [{bare:?}, 'agent.py']"), 1, "cannot import ipykernel"),
    ] {
        project.write("../tenure.toml", format!("[agents]\nipython = true\n{rest}"));
        run(&project, &[], spawn).assert_fails(status, complaint);
    }
}

#[test]
fn a_comm_request_where_nobody_listens_is_an_error() {
    let cell = r#"
import os, subprocess, sys
ASK = """
from ipykernel.comm import Comm
try:
    Comm(target_name="host.request", primary=False).open({"type": "host.ping"})
except RuntimeError as error:
    print(error)
"""
await ask("rlm.run", prompt=ASK, kwargs={"name": "plain"})
print((await ask("agent.wait", target="plain"))["output"], end="")
subprocess.run([sys.executable, "-c", ASK])
if not (fork := os.fork()):
    exec(ASK)
    os._exit(0)
os.waitpid(fork, 0)
TARGET = "elsewhere"
print(await refusal("host.ping"))
"#;
    for version in [6, 7] {
        let (project, python) =
            (project(""), installed(&format!("ipykernel-{version}/bin/python")));
        project.write("../tenure.toml", format!("[agents]\ncommand = [{python:?}, 'agent.py']"));
        let args = [FLAGS, &["client.py", "-c", cell]].concat();
        let run = Finished::of(&mut ipython(&project, version, &args));
        let refusals = run.success().lines().filter(|line| line.starts_with("nobody listens"));
        assert_eq!(refusals.count(), 4, "{run:?}");
    }
}

#[test]
fn g08_a_cells_own_mcp_client_calls_the_hosts_servers_under_the_rules_and_gets_no_credential() {
    let cell = r#"
import json
from mcp import ClientSession, StdioServerParameters, stdio_client

assert await ask("mcp.config", server="other") == {}
config = await ask("mcp.config", server="teller")
assert config.pop("type") == "stdio" and config.keys() == {"command", "args"}
for _ in range(2):
    async with stdio_client(StdioServerParameters(**config)) as streams, ClientSession(*streams) as client:
        await client.initialize()
        [tool] = (await client.list_tools()).tools
        tell = lambda: client.call_tool("tell", {})
        told = lambda result: json.loads(result.content[0].text)
        denied = await client.call_tool("secret", {})
        print(tool.name, list(tool.input_schema["properties"]), told(await tell())["KEY"], denied.is_error)

        held = asyncio.create_task(client.call_tool("tell", {"hold": True}))
        while len((state := told(await tell()))["held"]) == len(state["cancelled"]):
            pass
        held.cancel()
        while (state := told(await tell()))["held"] != state["cancelled"]:
            pass
"#;
    let project = project(
        "[mcp.servers.teller]\ncommand = ['python3', '../server.py']\nenv = ['KEY']
        [mcp.servers.teller2]\ncommand = ['touch', '../started']",
    );
    project.write("../server.py", include_str!("../mcp_proxy/server.py"));
    let python = installed("ipykernel-mcp/bin/python");
    for sandbox in ["namespaces", "landlock"] {
        let own = ["--python", python.to_str().unwrap(), "--sandbox", sandbox];
        let rest =
            ["--allow", "mcp.teller.tell", "--allow", "mcp.teller2.*", "client.py", "-c", cell];
        let mut command = project.command(&[&["ipython"], FLAGS, &own, &rest].concat());
        let run = Finished::of(command.env("KEY", "open sesame"));
        assert_eq!(run.success(), "tell ['hold'] [hidden] True\n".repeat(2));
        assert!(!project.has("../started"), "it waited for another server");
    }
}
