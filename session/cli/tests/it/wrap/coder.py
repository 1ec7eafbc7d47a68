"""A coding agent on the OpenAI Agents SDK, with its defaults. Its task is its argument."""

import subprocess
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool


@function_tool
def read(path: str) -> str:
    return Path(path).read_text()


@function_tool
def edit(path: str, old: str, new: str) -> str:
    return str(Path(path).write_text(Path(path).read_text().replace(old, new)))


@function_tool
def shell(line: str) -> str:
    return subprocess.run(
        line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


print(Runner.run_sync(Agent(name="coder", tools=[read, edit, shell]), sys.argv[1]).final_output)
