"""Ask a Tenure host for files, commands and more.

    import tenure

    text = tenure.call("fs.read", {"path": "README.md"})["text"]
    log = await tenure.acall("exec.run", {"argv": ["git", "log"]})

Calls can be made from any number of threads and tasks at once. Cancelling a task that awaits a
call, or interrupting a blocking one, cancels its request. One process at a time can use a
connection: a child that shared it would take its parent's replies. In an IPython guest the calls
travel over Jupyter comms, and end when the cell that made them is interrupted.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

__all__ = ["Client", "Error", "acall", "call", "connect"]


class Error(Exception):
    """A request has no result.

    `kind` says why, such as "denied", "revoked" or "failed". `data` has the details: the `reason`
    for a revocation, a failure's `code`, and whether an effect had begun (`effect_started`).
    """

    def __init__(self, message: str, data: Mapping[str, Any], code: int = -32603) -> None:
        super().__init__(message, dict(data), code)
        self.message = message
        self.data = dict(data)
        self.code = code
        self.kind: str = self.data.get("kind", "internal")

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def _closed(message: str) -> Error:
    return Error(message, {"kind": "closed"}, -32005)


class _Event(NamedTuple):
    """Progress, or the outcome: a result or an Error."""

    is_outcome: bool
    value: Any

    def result(self) -> Any:
        if isinstance(self.value, Error):
            raise self.value
        return self.value


class _Transport(Protocol):
    def start(self, key: str, method: str, params: Any, deliver: Callable[[_Event], None]) -> None:
        """Sends a request. `deliver` gets its events, on any thread, and its outcome last."""

    def cancel(self, key: str) -> None:
        """Cancels a request. Its outcome is still delivered."""

    def close(self) -> None:
        """Ends the connection, and so every request."""


class _JsonRpc:
    """JSON-RPC lines on a socket. A thread reads whenever a reply is due, and only then."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        self._socket = connection
        self._pid = os.getpid()
        self._sending = threading.Lock()
        self._torn = False
        self._ended = False
        self._waiting: dict[str, Callable[[_Event], None]] = {}
        self._stirred = threading.Event()
        threading.Thread(target=self._read, name="tenure", daemon=True).start()

    def start(self, key: str, method: str, params: Any, deliver: Callable[[_Event], None]) -> None:
        if os.getpid() != self._pid:
            raise _closed("the connection belongs to the parent process; make calls from there")
        # The id comes first, where the host finds it even in a line that it refuses to read.
        line = _encode({"jsonrpc": "2.0", "id": key, "method": method, "params": params})
        self._waiting[key] = deliver
        self._stirred.set()
        if not self._send(line) or self._ended:
            self._abandon(key)

    def cancel(self, key: str) -> None:
        if key in self._waiting:
            notice = {"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": key}}
            self._send(_encode(notice))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._ended = True
        self._stirred.set()

    def _send(self, line: bytes) -> bool:
        with self._sending:
            # An interrupt may have cut the last line short; it must not swallow this one.
            line, self._torn = (b"\n" + line if self._torn else line), True
            try:
                self._socket.sendall(line)
            except OSError:
                return False
            self._torn = False
            return True

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError), self._socket.makefile("rb", 1 << 16) as lines:
                while self._await_request() and (line := lines.readline()):
                    with contextlib.suppress(ValueError):
                        self._receive(json.loads(line))
        finally:
            self._ended = True
            for key in list(self._waiting):
                self._abandon(key)

    def _await_request(self) -> bool:
        # While we expect nothing, what arrives is for another process that has the connection.
        while not self._waiting and not self._ended:
            self._stirred.wait()
            self._stirred.clear()
        return not self._ended

    def _receive(self, message: dict[str, Any]) -> None:
        if message.get("method") == "$/progress":
            if deliver := self._waiting.get(message["params"]["id"]):
                deliver(_Event(False, message["params"]["value"]))
        elif error := message.get("error"):
            failure = Error(error["message"], error["data"], error["code"])
            self._finish(message["id"] or failure.data.get("id", ""), failure)
        elif "result" in message:
            self._finish(message["id"], message["result"])

    def _abandon(self, key: str) -> None:
        self._finish(key, _closed("the connection to the host has ended"))

    def _finish(self, key: str, outcome: Any) -> None:
        if deliver := self._waiting.pop(key, None):
            deliver(_Event(True, outcome))


class _Comms:
    """A Jupyter comm for each request. Replies come on ipykernel's control thread."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._ended = False
        self._open: dict[str, tuple[Any, Callable[[_Event], None]]] = {}

    def start(self, key: str, method: str, params: Any, deliver: Callable[[_Event], None]) -> None:
        if os.getpid() != self._pid:
            raise _closed("the connection belongs to the parent process; make calls from there")
        if self._ended:
            raise _closed("the connection to the host has ended")
        # ipykernel would turn what is not JSON into strings, rather than refuse it.
        text = json.dumps(params, allow_nan=False, ensure_ascii=False, default=_path_as_text)
        params = json.loads(text.encode())
        comm = sys.modules["comm"].create_comm("host.request", comm_id=key, primary=False)
        # `on_msg` would also run IPython's hooks for the end of a cell, which close figures.
        comm.handle_msg = self._receive
        self._open[key] = (comm, deliver)
        comm.open({"type": method, "$params": params})

    def cancel(self, key: str) -> None:
        if request := self._open.get(key):
            request[0].send({"$cancel": True})

    def close(self) -> None:
        self._ended = True
        for key in list(self._open):
            self._finish(key, _closed("the connection to the host has ended"))

    def _receive(self, message: dict[str, Any]) -> None:
        key, data = message["content"]["comm_id"], message["content"]["data"]
        if error := data.get("$error"):
            self._finish(key, Error(error["message"], error["data"], error["code"]))
        elif data["status"] == "ok":
            self._finish(key, data["$result"])
        elif request := self._open.get(key):
            request[1](_Event(False, data["$progress"]))

    def _finish(self, key: str, outcome: Any) -> None:
        if request := self._open.pop(key, None):
            comm, deliver = request
            deliver(_Event(True, outcome))
            comm.close()


def _encode(message: Mapping[str, Any]) -> bytes:
    text = json.dumps(message, separators=(",", ":"), allow_nan=False, default=_path_as_text)
    return text.encode() + b"\n"


def _path_as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"params must be JSON, and a {type(value).__name__} is not")


class Client:
    """One connection to a host. A guest needs only `call` and `acall`; see also `connect`."""

    def __init__(self, transport: _Transport) -> None:
        self._transport = transport
        # Processes may use one connection in turn, so their ids must differ.
        self._prefix = os.urandom(4).hex()
        self._numbers = itertools.count(1)

    def call(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        on_progress: Callable[[Any], object] | None = None,
    ) -> Any:
        """Makes a request and returns its result, or raises `Error`."""
        events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
        key = self._new_key()
        try:
            self._start(key, method, params, events.put, on_progress is not None)
            while not (event := events.get()).is_outcome:
                if on_progress:
                    on_progress(event.value)
        except BaseException:
            self._transport.cancel(key)
            raise
        return event.result()

    async def acall(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        on_progress: Callable[[Any], object] | None = None,
    ) -> Any:
        """As `call`, for asyncio.

        If the task is cancelled, so is the request, and the cancellation goes on once the host
        says that all which the request started has ended.
        """
        import asyncio  # Slow to import, and a guest that gets here has done so already.

        loop = asyncio.get_running_loop()
        events: asyncio.Queue[_Event] = asyncio.Queue()

        def deliver(event: _Event) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(events.put_nowait, event)

        key = self._new_key()
        try:
            self._start(key, method, params, deliver, on_progress is not None)
            while not (event := await events.get()).is_outcome:
                if on_progress:
                    on_progress(event.value)
        except BaseException as interruption:
            self._transport.cancel(key)
            if isinstance(interruption, asyncio.CancelledError):
                while not (await events.get()).is_outcome:
                    pass
            raise
        return event.result()

    def close(self) -> None:
        """Ends the connection, which revokes its requests and leases."""
        self._transport.close()

    def _new_key(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def _start(
        self,
        key: str,
        method: str,
        params: Mapping[str, Any] | None,
        deliver: Callable[[_Event], None],
        wants_progress: bool,
    ) -> None:
        def sift(event: _Event) -> None:
            if event.is_outcome or wants_progress:
                deliver(event)

        self._transport.start(key, method, {} if params is None else params, sift)


def connect(path: str | os.PathLike[str]) -> Client:
    """Connects to a host that was started with `tenure serve --socket PATH`."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        connection.connect(os.fspath(path))
    except OSError:
        connection.close()
        raise
    return Client(_JsonRpc(connection))


_client: Client | None = None
_connecting = threading.Lock()


def _host() -> Client:
    global _client
    with _connecting:
        if _client is None and os.environ.get("TENURE_IPYTHON_PID") == str(os.getpid()):
            _client = Client(_Comms())
        elif _client is None:
            try:
                connection = socket.socket(fileno=os.dup(int(os.environ["TENURE_FD"])))
            except (KeyError, ValueError, OSError):
                raise _closed(
                    "TENURE_FD names no connection to a host; start this program with "
                    "`tenure run`, or have its parent pass that descriptor on"
                ) from None
            _client = Client(_JsonRpc(connection))
        return _client


def call(
    method: str,
    params: Mapping[str, Any] | None = None,
    *,
    on_progress: Callable[[Any], object] | None = None,
) -> Any:
    """Asks this guest's host, and returns the result or raises `Error`."""
    return _host().call(method, params, on_progress=on_progress)


async def acall(
    method: str,
    params: Mapping[str, Any] | None = None,
    *,
    on_progress: Callable[[Any], object] | None = None,
) -> Any:
    """As `call`, for asyncio. Cancelling the task cancels the request."""
    return await _host().acall(method, params, on_progress=on_progress)
