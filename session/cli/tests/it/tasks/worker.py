"""Runs its task as Python, with `write` at hand."""

import os

import tenure


def write(path, text="new\n"):
    tenure.call("fs.write", {"path": path, "text": text})


exec(os.environ["TENURE_PROMPT"])
