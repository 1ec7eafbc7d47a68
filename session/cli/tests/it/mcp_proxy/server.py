"""An MCP server whose one tool tells of its process. It outstays the end of its input."""

import json
import os
import signal
import sys

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "initialize":
        about = {"name": "teller", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "tell", "inputSchema": {"type": "object"}}]}
    elif request["params"]["arguments"].get("crash"):
        sys.exit(f"lost {os.environ['KEY']}")
    else:
        told = {**os.environ, "cwd": os.getcwd(), "pid": os.getpid()}
        result = {"content": [{"type": "text", "text": json.dumps(told)}]}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
signal.pause()
