"""A policy engine that does what each check's resource tells it to.

Its argument is a folder. It copies every line that it gets to `heard` there, and answers
`initialize` as the file `greeting` says, if there is one.
"""

import json
import os
import random
import signal
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
heard = (folder / "heard").open("ab", buffering=0)
given = (folder / "given").open("ab", buffering=0)
held = []


def write(text):
    sys.stdout.buffer.write(text.encode("latin-1"))
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def answer(id, verdict, reason=None):
    send(id=id, result={"verdict": verdict, "reason": reason})


def tell(what):
    send(method="audit/event", params=what)


def greet(id):
    path = folder / "greeting"
    greeting = path.read_text() if path.exists() else '"result": {"protocolVersion": 1}'
    if greeting == "exit":
        sys.exit("no rules file")
    elif greeting == "hang":
        tell("hanging")
    else:
        write(f'{{"id": {id}, {greeting}}}\n')


def check(id, resource):
    order, _, text = resource.partition(" ")
    text = text.replace("ID", str(id))
    if order in ("allow", "ask", "deny"):
        answer(id, order, text or None)
    elif order == "say":
        write(text)
    elif order == "hold":
        held.append(id)
        tell("held")
    elif order == "release":
        for each in [*reversed(held), id]:
            answer(each, "allow")
        held.clear()
    elif order == "exit":
        write(text)
        sys.exit(3)
    elif order == "shout":
        print("x" * 200_000 + "the end", file=sys.stderr, flush=True)
        sys.exit(3)
    elif order == "flood":
        while True:
            write(text * 1000)
    elif order == "surroundings":
        started_with = Path("/proc/self/environ").read_text()
        answer(id, "deny", f"[{started_with}] in {os.getcwd()}")
    elif order == "freeze":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        answer(id, "allow")
        time.sleep(3600)
    elif order == "toss":
        verdict = random.choice(["allow", "deny"])
        given.write(f"{resource} {verdict}\n".encode())
        # In two pieces, so that a kill can fall between them.
        write(f'{{"id": {id}, "result": {{"verdict": "{verdict}"}}')
        write("}\n")


for line in sys.stdin.buffer:
    heard.write(line)
    message = json.loads(line)
    if message["method"] == "initialize":
        greet(message["id"])
    elif message["method"] == "policy/check":
        check(message["id"], message["params"]["resource"] or "allow")
