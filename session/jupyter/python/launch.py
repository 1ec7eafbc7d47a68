"""Starts ipykernel as a Tenure guest: `python -u launch.py`, beside its `connection.json`."""

from __future__ import annotations

import asyncio
import codecs
import contextlib
import fcntl
import functools
import json
import logging
import os
import runpy
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

FOLDER = os.path.dirname(os.path.abspath(__file__))

# The host drops a message that is over its limit, so long text goes in pieces.
PIECE_CHARACTERS = 1 << 20

# Or debugpy, which nobody can attach to, would put a warning among a subagent's errors.
os.environ.setdefault("PYDEVD_DISABLE_FILE_VALIDATION", "1")

try:
    import zmq
    from ipykernel import version_info, zmqshell
    from ipykernel.iostream import OutStream
    from ipykernel.kernelapp import IPKernelApp
except ImportError as missing:
    sys.exit(f"{sys.executable} cannot import ipykernel: {missing}")
if version_info < (6, 29):
    sys.exit(f"{sys.executable} has a version of ipykernel that is older than 6.29")


class App(IPKernelApp):  # type: ignore[misc]
    def _bind_socket(self, socket: Any, port: int) -> int:
        # Past its high-water mark a socket drops messages, and a lost one strands its caller.
        socket.sndhwm = 0
        # The folder's path may be longer than a socket's address can be.
        here = os.getcwd()
        os.chdir(FOLDER)
        try:
            socket.bind(f"ipc://{os.path.basename(self.ip)}-{port}")
        finally:
            os.chdir(here)
        return port

    def init_control(self, context: Any) -> None:
        super().init_control(context)
        # The debugger would dial the shell's relative address for ever.
        with contextlib.suppress(zmq.ZMQError):
            self.debug_shell_socket.disconnect(self.shell_socket.last_endpoint)

    def init_heartbeat(self) -> None:
        """The host watches the process itself."""

    def log_connection_info(self) -> None:
        """Nobody else can connect, and the advice would land in a subagent's answer."""
        self.parent_handle = 1
        super().log_connection_info()
        self.parent_handle = 0

    def write_connection_file(self, **_: Any) -> None:
        """The host has written it."""


class Stream(OutStream):  # type: ignore[misc]
    """`sys.stdout` or `sys.stderr`, with what programs, forks and C code write to its descriptor.

    Unlike ipykernel's own capture it is drained, so all of it is in order and ends with the cell.
    """

    def __init__(self, session: Any, thread: Any, name: str, **options: Any) -> None:
        super().__init__(session, thread, name, **options)
        self._descriptor = 1 if name == "stdout" else 2
        self._original = os.dup(self._descriptor)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reading = threading.RLock()
        self._pipe, writer = os.pipe()
        os.set_blocking(self._pipe, False)
        os.dup2(writer, self._descriptor)
        os.close(writer)
        threading.Thread(target=self._follow, name="tenure capture", daemon=True).start()

    @OutStream.parent_header.getter  # type: ignore[untyped-decorator]
    def parent_header(self) -> Any:
        """One for all threads, because each parent has a buffer and they go out in turn."""
        return self._parent_header_global

    def fileno(self) -> int:
        return self._descriptor

    def write(self, text: str) -> Any:
        if self._is_master_process():
            self.drain()
            return super().write(text)
        # ipykernel would send a fork's text over TCP, which the sandbox forbids.
        with open(self._descriptor, "w", 1, "utf-8", "replace", closefd=False) as pipe:
            return pipe.write(text)

    def flush(self) -> None:
        if self._is_master_process():
            self.drain()
            super().flush()

    def drain(self) -> bool:
        """Moves on all that the pipe holds, and says whether more can come."""
        with self._reading:
            try:
                data = os.read(self._pipe, 1 << 20)
            except BlockingIOError:
                return True
            if data and not self.closed:
                super().write(self._decoder.decode(data))
            os.write(self._original, data)
            return bool(data)

    def _follow(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # The stream closes at exit.
            while select.select([self._pipe], [], []) and self.drain():
                pass

    def _flush_buffers(self) -> Iterator[tuple[Any, str]]:
        for parent, text in super()._flush_buffers():
            for start in range(0, len(text), PIECE_CHARACTERS):
                yield parent, text[start : start + PIECE_CHARACTERS]


class Interrupts:
    """Sees that an interrupt reaches the cell's own code, whenever it comes."""

    def __init__(self, kernel: Any) -> None:
        self._deciding = threading.Lock()
        self._is_held = False
        self._cell: object | None = None
        self._signal, kernel._send_interrupt_children = kernel._send_interrupt_children, self._send
        self._pre_handler, kernel.pre_handler_hook = kernel.pre_handler_hook, self._reset
        self._run_code, kernel.shell.run_code = kernel.shell.run_code, self._run
        signal.signal(signal.SIGURG, lambda *_: None)

    def _reset(self) -> None:
        with self._deciding:
            self._is_held, self._cell = False, None
        self._pre_handler()

    def _send(self) -> None:
        # While it prepares a cell, IPython swallows exceptions in several places. A second
        # interrupt is not held, in case it is the preparation that hangs.
        with self._deciding:
            if self._cell is None and not self._is_held:
                self._is_held = True
                return
            if self._cell is not None:
                self._nudge(self._cell)
            self._signal()

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        if self._cell is None:
            with self._deciding:
                self._cell, is_held = object(), self._is_held
            if is_held:
                raise KeyboardInterrupt
        return self._run_code(*args, **kwargs)

    def _nudge(self, cell: object) -> None:
        """Python overlooks a signal that comes just before it blocks, until another one does."""
        if cell is self._cell:
            with contextlib.suppress(OSError):
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
                asyncio.get_running_loop().call_later(0.1, self._nudge, cell)


def pause_at_the_bell() -> None:
    """The host rings, on standard input, while an interrupt goes unanswered.

    C code such as a regular expression's keeps the GIL from the thread that would read the
    interrupt, but does run signal handlers.
    """
    bell = os.dup(0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def pause(*_: object) -> None:
        with contextlib.suppress(OSError):
            os.read(bell, 1 << 16)
        time.sleep(0.05)

    signal.signal(signal.SIGIO, pause)
    with contextlib.suppress(OSError):  # The sandbox forbids an owner before Linux 6.12.
        fcntl.fcntl(bell, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        fcntl.fcntl(bell, fcntl.F_SETOWN, os.getpid())


def capture_descriptors(shell: Any) -> None:
    streams = [stream for stream in (sys.stdout, sys.stderr) if isinstance(stream, Stream)]

    def drain() -> None:
        for stream in streams:
            stream.drain()

    def system(command: str) -> int:
        """Runs `!command` on pipes, since the sandbox has no pseudo-terminals."""
        try:
            return subprocess.call(command, shell=True)
        finally:
            drain()

    shell.events.register("post_execute", drain)
    zmqshell.system = system


def print_results(session: Any) -> None:
    """Puts the plain text of results and displays on standard output, in order with the rest."""
    serialize = session.serialize

    def print_and_serialize(message: Any, *args: Any, **kwargs: Any) -> Any:
        if message["header"]["msg_type"] in ("execute_result", "display_data"):
            forms = message["content"]["data"]
            print(forms.get("text/plain", f"<{', '.join(forms)}>"), file=sys.__stdout__)
        return serialize(message, *args, **kwargs)

    session.serialize = print_and_serialize


def pass_surrogates(session: Any) -> None:
    """Half of a surrogate pair would cost its whole message. The host knows what to do with it."""
    pack = session.pack

    def pack_any_text(part: Any) -> Any:
        try:
            return pack(part)
        except UnicodeEncodeError:
            text = json.dumps(part, default=str, ensure_ascii=False)
            return text.encode(errors="surrogatepass")

    session.pack = pack_any_text


@functools.cache
def mcp_relay() -> Any:
    """Started by the first `mcp.config` that names a server."""
    return runpy.run_path(os.path.join(FOLDER, "mcp_relay.py"))["Relay"]()


def route_replies(kernel: Any) -> None:
    """Takes replies on the control channel, each for that opening of its comm which asked.

    A reply can cross a close on the wire, and by then a newer request may have the comm's id.
    """
    openings: dict[str, str] = {}
    pid = os.getpid()
    compose, deliver = kernel.session.msg, kernel.comm_manager.comm_msg

    def msg(kind: str, *args: Any, **kwargs: Any) -> Any:
        message = compose(kind, *args, **kwargs)
        if kind == "comm_open":
            if os.getpid() != pid and message["content"].get("target_name") == "host.request":
                raise RuntimeError("nobody listens to the comms of a fork; ask from its parent")
            openings[message["content"].get("comm_id")] = message["header"]["msg_id"]
        elif kind == "comm_close":
            openings.pop(message["content"].get("comm_id"), None)
        return message

    def comm_msg(stream: Any, ident: Any, message: Any) -> None:
        if openings.get(message["content"]["comm_id"]) == message["parent_header"]["msg_id"]:
            data = message["content"]["data"]
            if data.keys() == {"$mcp_server", "status"}:
                try:
                    data.update(mcp_relay().config(data.pop("$mcp_server")))
                except OSError as error:
                    data.update(status="error", error=f"the MCP relay did not start: {error}")
            deliver(stream, ident, message)

    kernel.session.msg = msg
    kernel.control_handlers["comm_msg"] = kernel.comm_manager.comm_msg = comm_msg


def silence_control_status(kernel: Any) -> None:
    """Drops the busy and idle pair around each reply: half of a request's messages, all unread."""
    publish = kernel._publish_status

    def publish_status(status: str, channel: str, *args: Any, **kwargs: Any) -> None:
        if channel != "control":
            publish(status, channel, *args, **kwargs)

    kernel._publish_status = publish_status


async def leave_children_to_the_host() -> None:
    """The host ends them all. ipykernel would look for them in /proc, which a sandbox may hide."""


def prepare(log: TextIO) -> App:
    # Comms are the only way to the host, so that an interrupt reaches every request of a cell.
    os.close(int(os.environ.pop("TENURE_FD")))
    os.environ["TENURE_IPYTHON_PID"] = str(os.getpid())
    # The `rlm` package keeps a subagent's memories there.
    if lasting := os.environ.get("TENURE_AGENT_DIR"):
        os.environ.setdefault("RLM_SESSION_DIR", lasting)
    os.environ["IPYTHONDIR"] = os.path.join(FOLDER, ".ipython")
    os.mkdir(os.environ["IPYTHONDIR"])
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(FOLDER)]

    # A subagent writes straight to the host's pipes, where nothing is lost if it is killed.
    is_piped = os.environ.pop("TENURE_IPYTHON_PIPED", None)
    streams = None if is_piped else "__main__.Stream"
    app: App = App.instance(parent_handle=0, capture_fd_output=False, outstream_class=streams)
    connection_file = os.path.join(FOLDER, "connection.json")
    app.initialize(["-f", connection_file, "--colors=nocolor", "--HistoryManager.enabled=False"])
    for handler in app.log.handlers:
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(log)
    capture_descriptors(app.shell)
    if is_piped:
        print_results(app.session)
    pass_surrogates(app.session)
    route_replies(app.kernel)
    silence_control_status(app.kernel)
    Interrupts(app.kernel)
    pause_at_the_bell()
    app.kernel._progressively_terminate_all_children = leave_children_to_the_host
    # IPython's own `exit(1)` lets the cell run on, and then succeed.
    app.shell.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)
    warnings.filterwarnings("ignore", "To exit: use 'exit'")
    return app


def main() -> None:
    # ipykernel takes over standard error, and the host would not learn why a start failed.
    log = os.fdopen(os.dup(2), "w", buffering=1)
    try:
        app = prepare(log)
    except Exception:
        traceback.print_exc(file=log)
        os._exit(1)
    app.start()


main()
