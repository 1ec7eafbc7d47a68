"""Runs a command on a terminal, and answers its prompt: terminal.py ANSWER COMMAND..."""

import contextlib
import os
import pty
import sys

answer, *command = sys.argv[1:]
child, terminal = pty.fork()
if child == 0:
    os.execv(command[0], command)

shown = b""
with contextlib.suppress(OSError):
    while chunk := os.read(terminal, 4096):
        shown += chunk
        if shown.endswith(b"[n] no: "):
            os.write(terminal, f"{answer}\n".encode())
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
