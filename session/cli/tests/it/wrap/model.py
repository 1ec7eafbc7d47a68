"""A scripted model at 127.0.0.1:8000, which speaks Anthropic's Messages and OpenAI's Responses.

FOLDER/script.json lists tool calls. It makes the next one for each result that it was sent, and
then repeats the last result. It logs each request to FOLDER/model.log, and ends with its input.
"""

import http.server
import json
import socketserver
import sys
import threading
from pathlib import Path

FOLDER = Path(sys.argv[1])
USAGE = {"input_tokens": 100, "output_tokens": 10}


def text_of(content):
    return (
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    )


def next_step(results, tools):
    """A call, or else text. A request without the script's tools is a side job, such as a title."""
    script = json.loads((FOLDER / "script.json").read_text())
    if len(results) < len(script):
        return script[len(results)] if script[len(results)][0] in tools else "A title"
    return "DONE " + "".join(results[-1:])


def messages(body):
    blocks = [
        it
        for message in body["messages"]
        if isinstance(message["content"], list)
        for it in message["content"]
    ]
    results = [text_of(it.get("content", "")) for it in blocks if it["type"] == "tool_result"]
    step = next_step(results, [tool["name"] for tool in body.get("tools", [])])
    if isinstance(step, str):
        start, delta, reason = (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": step},
            "end_turn",
        )
    else:
        start = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": step[0], "input": {}}
        delta, reason = (
            {"type": "input_json_delta", "partial_json": json.dumps(step[1])},
            "tool_use",
        )
    message = {
        "id": f"msg_{len(results)}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
    }
    return [
        {"type": "message_start", "message": {**message, "content": [], "usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": reason, "stop_sequence": None},
            "usage": USAGE,
        },
        {"type": "message_stop"},
    ]


def responses(body):
    items = body["input"] if isinstance(body["input"], list) else []
    results = [text_of(it["output"]) for it in items if it.get("type", "").endswith("_call_output")]
    offered = body.get("tools", []) + [tool for it in items for tool in it.get("tools", [])]
    tools = {tool.get("name"): {} for tool in offered}
    tools |= {
        tool["name"]: {"namespace": group["name"]}
        for group in offered
        for tool in group.get("tools", [])
    }
    step, number = next_step(results, tools), len(results)
    if isinstance(step, str):
        content = [{"type": "output_text", "text": step, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    elif isinstance(step[1], str):
        item = {"type": "custom_tool_call", "input": step[1]}
    else:
        item = {"type": "function_call", "arguments": json.dumps(step[1])}
    if not isinstance(step, str):
        item |= {"call_id": f"call_{number}", "name": step[0], **tools[step[0]]}
    item |= {"id": f"item_{number}", "status": "completed"}
    details = {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    response = {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 0,
        "model": body["model"],
    }
    whole = {
        **response,
        "status": "completed",
        "output": [item],
        "usage": {**USAGE, **details, "total_tokens": 110},
    }
    return [
        {"type": "response.created", "response": {**response, "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


class Model(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["x-api-key"] or self.headers["Authorization"].removeprefix("Bearer ")
        with open(FOLDER / "model.log", "a") as log:
            log.write(json.dumps({"key": key, "body": body}) + "\n")
        if "count_tokens" in self.path:
            kind, text = "application/json", json.dumps(USAGE)
        else:
            events = messages(body) if "/messages" in self.path else responses(body)
            kind = "text/event-stream" if body.get("stream") else "application/json"
            stream = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events)
            text = stream if body.get("stream") else json.dumps(events[-1]["response"])
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


server = socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Model)
server.daemon_threads = True
threading.Thread(target=server.serve_forever, daemon=True).start()
print("up", flush=True)
sys.stdin.read()
