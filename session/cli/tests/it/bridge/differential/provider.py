"""A provider on loopback that gives scripted replies, and records what it was asked."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "the-real-upstream-key-5f1c"
PATIENCE = 60

# In place of a chunk: close the connection, wait for `Provider.go_on`, or wait for a hang-up.
CUT, PAUSE, STALL = object(), object(), object()


@dataclass
class Reply:
    chunks: list
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


def whole(body, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply([json.dumps(body)], status, headers=headers)


def stream(events):
    """Server-sent events. One with a `type` is named by it, and text is sent as it is."""

    def frame(event):
        if not isinstance(event, dict):
            return event
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"

    return Reply([frame(it) for it in events], content_type="text/event-stream; charset=utf-8")


def pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def play(self, script):
        """Gives these replies in turn, and the last from then on. A function gets the request."""
        self.script, self.seen = list(script), []
        self.go_on, self.hung_up = threading.Semaphore(0), threading.Event()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE

    def do_POST(self):
        provider = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        betas = self.headers.get("anthropic-beta", "").replace(",", " ").split()
        key = self.headers["x-api-key"] or self.headers["authorization"].removeprefix("Bearer ")
        path = self.path.removesuffix("?beta=true")
        provider.seen.append({"path": path, "key": key, "betas": sorted(betas), "body": body})
        reply = provider.script[min(len(provider.seen), len(provider.script)) - 1]
        self.close_connection = True
        go_on, hung_up = provider.go_on, provider.hung_up
        try:
            if reply is not CUT:
                self.answer(reply(body) if callable(reply) else reply, go_on)
        except ConnectionError:
            hung_up.set()

    def answer(self, reply, go_on):
        self.send_response(reply.status)
        request_id = "request-id" if "/messages" in self.path else "x-request-id"
        headers = {"content-type": reply.content_type, request_id: "req_1", **reply.headers}
        headers |= {"transfer-encoding": "chunked", "connection": "close"}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in reply.chunks:
            if chunk is STALL and self.rfile.read(1) == b"":
                raise ConnectionError
            if chunk is CUT or (chunk is PAUSE and not go_on.acquire(timeout=PATIENCE)):
                return
            if chunk is not PAUSE:
                data = chunk if isinstance(chunk, bytes) else chunk.encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
