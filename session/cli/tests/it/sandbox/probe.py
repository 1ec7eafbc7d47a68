"""Tries each ACTION=TARGET among the arguments, and prints whether it worked."""

import asyncio
import ctypes
import os
import socket
import subprocess
import sys
import tempfile

import tenure


def scratch(_):
    with tempfile.TemporaryFile() as file:
        file.write(b"x")


def is_listed(path):
    folder, name = os.path.split(path)
    if name not in os.listdir(folder):
        raise OSError


def trace(pid):
    seize = 0x4206
    if ctypes.CDLL(None).ptrace(seize, int(pid), 0, 0) != 0:
        raise OSError


def udp(port):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(("127.0.0.1", int(port)))
        sender.send(b"x")
        sender.send(b"x")  # It fails if nobody took the first.


ACTIONS = {
    "read": lambda path: open(path).close(),
    "list": is_listed,
    "write": lambda path: open(path, "a").close(),
    "run": lambda program: subprocess.run([program], check=True),
    "scratch": scratch,
    "tcp": lambda port: socket.create_connection(("127.0.0.1", int(port))),
    "udp": udp,
    "unix": lambda path: socket.socket(socket.AF_UNIX).connect(path),
    "signal": lambda pid: os.kill(int(pid), 0),
    "trace": trace,
    "env": lambda name: os.environ[name],
    "ask": tenure.call,
}


async def attempt(action, target):
    if action == "ask":
        await tenure.acall(target)
    elif action == "tcp":
        await asyncio.open_connection("127.0.0.1", int(target))
    elif action == "run":
        assert await (await asyncio.create_subprocess_exec(target)).wait() == 0
    else:
        await asyncio.to_thread(ACTIONS[action], target)


for probe in sys.argv[1:]:
    if probe == "--asyncio":
        continue
    action, target = probe.split("=", 1)
    try:
        if "--asyncio" in sys.argv:
            asyncio.run(attempt(action, target))
        else:
            ACTIONS[action](target)
        print("yes", probe)
    except (OSError, KeyError):
        print("no", probe)
