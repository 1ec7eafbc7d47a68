"""Takes a task from start to clean through `tenure mcp`: mcp_client.py TENURE MODE REVISION."""

# The files are small, and local.
# ruff: noqa: ASYNC240

import asyncio
import os
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters, types

TENURE, MODE, REVISION = sys.argv[1:]


async def main():
    actions, shown = ["decline", "meddle", "accept", "accept"], []

    async def answer(context, params):
        shown.append(params.message)
        action = actions.pop(0) if actions else "decline"
        if action == "meddle":
            worktree.joinpath("a.txt").write_text("swapped\n")
        return types.ElicitResult(action=action.replace("meddle", "accept"), content={})

    args = ["mcp", "--config", "../tenure.toml"]
    server = StdioServerParameters(command=TENURE, args=args, env=dict(os.environ))
    async with Client(server, mode=MODE, elicitation_callback=answer) as client:
        assert client.protocol_version == REVISION
        # With the list at hand, the SDK holds each result to its schema.
        await client.list_tools()

        async def call(tool, params):
            result = await client.call_tool(tool, params)
            assert not result.is_error, result
            return result.structured_content

        task = {"id": (await call("task_start", {"task": "write('a.txt')"}))["id"]}
        worktree = Path((await call("task_wait", task))["worktree"])
        digest = (await call("task_diff", task))["digest"]

        assert (await client.call_tool("task_apply", task)).is_error
        assert digest in shown[0] and 'change "a.txt"' in shown[0], shown
        # A yes to one patch is no yes to another. The later revision asks again.
        actions[1:1] = ["decline"] if MODE == "auto" else []
        assert (await client.call_tool("task_apply", task)).is_error
        assert Path("a.txt").read_text() == "a\n"

        worktree.joinpath("a.txt").write_text("new\n")
        assert (await call("task_apply", task))["status"] == "applied"
        assert Path("a.txt").read_text() == "new\n"
        assert (await call("task_clean", task))["status"] == "cleaned"
        assert not worktree.exists() and not actions, (actions, shown)


asyncio.run(asyncio.wait_for(main(), 300))
