"""A small coding agent. It holds no key, opens no file and starts no process: it only asks.

With a model called `default` in tenure.toml, whose api is "openai":

tenure run --config tenure.toml --root PROJECT \
    --allow llm.chat --allow fs.read --allow 'fs.write:src/**' --allow 'exec.run:cargo test' \
    -- python3 session/cli/examples/coder.py 'Make the failing test pass'
"""

from __future__ import annotations

import json
import sys
from typing import Any

import tenure

METHODS = {"fs.read", "fs.list", "fs.glob", "fs.grep", "fs.edit", "fs.write", "exec.run"}
MAX_TURNS = 40
MAX_RESULT_CHARS = 20_000
INSTRUCTIONS = (
    "You are a coding agent in a project's root folder. Read before you edit, and run the tests "
    "after. If an action is denied, do not look for a way around it. When you are done, answer "
    "with a short summary and no tool call."
)


def granted_tools() -> list[dict[str, Any]]:
    """The model is offered only what the grant could allow, as the host describes it."""
    return [
        {
            "type": "function",
            "function": {
                "name": method["name"].replace(".", "_"),
                "description": method["description"],
                "parameters": method["params"],
            },
        }
        for method in tenure.call("host.capabilities", {})["capabilities"]
        if method["name"] in METHODS
    ]


def use_tool(name: str, arguments: str) -> str:
    """A failure goes back to the model, since its message says what would mend it."""
    method = name.replace("_", ".", 1)
    try:
        params = json.loads(arguments or "{}")
    except ValueError as error:
        return f"error: the arguments are not JSON: {error}"
    if method not in METHODS or not isinstance(params, dict):
        return "error: call one of the tools that you were given, with an object of arguments"

    action = f"{method} {json.dumps(params.get('path') or params.get('argv') or '.')}"
    try:
        result = json.dumps(tenure.call(method, params), ensure_ascii=False)
    except tenure.Error as error:
        print(f"{action}: {error.kind}", file=sys.stderr)
        return f"error: {error}"
    print(action, file=sys.stderr)
    if len(result) > MAX_RESULT_CHARS:
        return f"{result[:MAX_RESULT_CHARS]}\n[cut short; ask for less at a time]"
    return result


def solve(task: str) -> str:
    tools = granted_tools()
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        reply = tenure.call("llm.chat", {"model": "default", "messages": messages, "tools": tools})
        message = reply["choices"][0]["message"]
        if not message.get("tool_calls"):
            return str(message.get("content") or "")
        messages.append(message)
        for call in message["tool_calls"]:
            result = use_tool(call["function"]["name"], call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"not done after {MAX_TURNS} turns")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: coder.py TASK")
    try:
        print(solve(sys.argv[1]))
    except tenure.Error as failure:
        sys.exit(f"{failure.kind}: {failure}")
