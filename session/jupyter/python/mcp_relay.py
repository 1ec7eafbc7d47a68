"""Offers the host's `mcp.SERVER.TOOL` methods to a cell's own MCP client, as a server on stdio.

The client starts `python mcp_relay.py SERVER`. That process has no way to the host, so it only
copies its standard streams to and from two FIFOs. `Relay` runs in the kernel, reads the other ends,
and turns each call into an ordinary request. No credential is involved.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
import tempfile
import threading
from typing import Any

if __name__ != "__main__":  # The process that a client starts does not have it on its path.
    import tenure

FOLDER = os.path.dirname(os.path.abspath(__file__))
# Each process that a client starts writes a line here, with its server and its own FIFOs.
ARRIVALS = os.path.join(FOLDER, "mcp-arrivals")
REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603


class Relay:
    """The kernel's end. It has threads of its own, since a client may block the cell's."""

    def __init__(self) -> None:
        os.mkfifo(ARRIVALS, 0o600)
        # Open for writing too, so that it does not end between two arrivals.
        self._arrivals = os.fdopen(os.open(ARRIVALS, os.O_RDWR))
        self._loop = asyncio.new_event_loop()
        for work in (self._loop.run_forever, self._accept):
            threading.Thread(target=work, name="tenure mcp", daemon=True).start()

    def config(self, server: str) -> dict[str, Any]:
        return {"type": "stdio", "command": sys.executable, "args": ["-I", __file__, server]}

    def _accept(self) -> None:
        for line in self._arrivals:
            threading.Thread(target=self._serve, args=json.loads(line), daemon=True).start()

    def _serve(self, server: str, folder: str) -> None:
        requests, replies = os.path.join(folder, "requests"), os.path.join(folder, "replies")
        running: dict[Any, Any] = {}

        async def reply(request: Any) -> None:
            outcome = await answer(server, request["method"], request.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), file=output)

        with open(requests, "rb") as lines, open(replies, "w", buffering=1) as output:
            os.unlink(requests)
            os.unlink(replies)
            os.rmdir(folder)
            for message in map(json.loads, lines):
                running = {key: call for key, call in running.items() if not call.done()}
                if message.get("method") == "notifications/cancelled":
                    if call := running.get(message["params"].get("requestId")):
                        call.cancel()
                elif "method" in message and "id" in message:
                    call = asyncio.run_coroutine_threadsafe(reply(message), self._loop)
                    running[message["id"]] = call
            for call in running.values():
                call.cancel()


async def answer(server: str, method: str, params: Any) -> dict[str, Any]:
    """The `result` or the `error` of one request."""
    result: Any
    try:
        if method == "initialize":
            asked = params.get("protocolVersion")
            result = {
                "protocolVersion": asked if asked in REVISIONS else REVISIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": server, "version": "0"},
            }
        elif method == "tools/list":
            result = {"tools": await list_tools(f"mcp.{server}.")}
        elif method == "tools/call":
            result = await call_tool(f"mcp.{server}.{params['name']}", params.get("arguments"))
        elif method == "ping":
            result = {}
        else:
            return {"error": {"code": METHOD_NOT_FOUND, "message": "only tools are offered"}}
    except Exception as error:  # Whatever it is, the client must not be left waiting.
        return {"error": {"code": INTERNAL_ERROR, "message": str(error)}}
    return {"result": result}


async def list_tools(prefix: str) -> list[dict[str, Any]]:
    methods = (await tenure.acall("host.capabilities", {"prefix": prefix}))["capabilities"]
    return [
        {
            "name": method["name"].removeprefix(prefix),
            "description": method["description"],
            "inputSchema": {"type": "object", **method["params"]},
        }
        for method in methods
    ]


async def call_tool(method: str, arguments: Any) -> Any:
    try:
        return await tenure.acall(method, arguments)
    except tenure.Error as error:
        content = error.data.get("content") or [{"type": "text", "text": str(error)}]
        return {"content": content, "isError": True}


def copy(source: int, sink: int) -> None:
    with open(sink, "wb") as output:
        while data := os.read(source, 1 << 16):
            output.write(data)
            output.flush()


def main(server: str) -> None:
    folder = tempfile.mkdtemp(prefix="mcp-", dir=FOLDER)
    requests, replies = os.path.join(folder, "requests"), os.path.join(folder, "replies")
    os.mkfifo(requests, 0o600)
    os.mkfifo(replies, 0o600)
    with open(ARRIVALS, "w") as arrivals:
        arrivals.write(json.dumps([server, folder]) + "\n")
    threading.Thread(target=copy, args=(0, os.open(requests, os.O_WRONLY)), daemon=True).start()
    copy(os.open(replies, os.O_RDONLY), 1)


if __name__ == "__main__":
    main(sys.argv[1])
