#!/usr/bin/env python3
"""A small policy engine: no secrets, no pushes unasked, and no network after a private read.

[policy]
command = ["/usr/bin/python3", "/absolute/path/to/policy_engine.py"]
"""

from __future__ import annotations

import json
import sys
from fnmatch import fnmatch
from typing import Any

SECRETS = ["*.pem", "*.key", ".env", "*/.env"]


class Policy:
    def __init__(self) -> None:
        # This is lost when the engine restarts; a real one would keep it in a file.
        self.saw_private: set[str] = set()

    def check(self, principal: str, permission: str, resource: str) -> dict[str, str]:
        if permission.startswith("fs.") and any(fnmatch(resource, glob) for glob in SECRETS):
            return {"verdict": "deny", "reason": "that file holds secrets"}
        if permission == "exec.network" and principal in self.saw_private:
            return {"verdict": "deny", "reason": "no network after reading private/"}
        # A last word `…` stands for words that a shell will work out as it runs.
        words = resource.split()
        if permission == "exec.run" and words[:1] == ["git"] and {"push", "…"} & set(words):
            return {"verdict": "ask"}
        if permission == "fs.read" and resource.startswith("private/"):
            self.saw_private.add(principal)
        return {"verdict": "allow"}


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main() -> None:
    policy = Policy()
    for line in sys.stdin.buffer:
        message = json.loads(line)
        method, params = message["method"], message["params"]
        if method == "initialize":
            send(id=message["id"], result={"protocolVersion": 1})
        elif method == "policy/check":
            permission, resource = params["permission"] or "", params["resource"] or ""
            send(id=message["id"], result=policy.check(params["principal"], permission, resource))
        elif method == "policy/observe" and params["outcome"] == "denied":
            send(method="audit/event", params={"denied": params["method"]})


if __name__ == "__main__":
    main()
