"""Both a policy engine that allows all, and an MCP server with the tools `echo` and `hang`."""

from __future__ import annotations

import json
import sys
from typing import Any


def answer(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    if method == "initialize":
        about = {"name": "helper", "version": "1"}
        version = params["protocolVersion"]
        return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "policy/check":
        return {"verdict": "allow"}
    if method == "tools/list":
        schema = {"type": "object"}
        return {"tools": [{"name": name, "inputSchema": schema} for name in ("echo", "hang")]}
    if params["name"] == "echo":
        return {"content": [{"type": "text", "text": json.dumps(params.get("arguments"))}]}
    return None


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and (result := answer(request["method"], request.get("params", {}))):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
