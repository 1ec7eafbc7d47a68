#!/usr/bin/env python3
"""Stands where Python should, and misbehaves as ACT says."""

import os
import socket
import sys
import time

act = os.environ["ACT"]
os.chdir(os.environ["TMPDIR"])
if act == "die":
    sys.exit("noise\n" * 100_000 + "the last words")
elif act == "link":
    for port in range(1, 6):
        os.symlink(os.environ["TARGET"], f"socket-{port}")
elif act == "boast":
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("socket-3")
    listener.listen()
    host, _ = listener.accept()
    host.sendall(host.recv(64, socket.MSG_WAITALL) + b"\x06" + (1 << 60).to_bytes(8, "big"))
    host.sendall(bytes(1 << 20))
    sys.exit(3)
time.sleep(600)
