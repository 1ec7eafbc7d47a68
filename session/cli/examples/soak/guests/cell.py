"""Works through a plan, and prints `[step, outcome, text]` for each reply."""

from __future__ import annotations

import asyncio
import json
import sys
from typing import Any

import tenure


def report(index: int, outcome: str, text: str) -> None:
    sys.stdout.write(json.dumps([index, outcome, text]) + "\n")


async def sequence(plan: list[dict[str, Any]], first: int) -> None:
    handle = ""
    for index, step in enumerate(plan[first:], first):
        if index > first and not step["follows"]:
            return
        call = tenure.acall(step["method"], json.loads(step["params"].replace("$ID", handle)))
        wait = None if step["cancel_ms"] is None else (step["cancel_ms"] + 0.1) / 1000
        try:
            result = await asyncio.wait_for(call, wait)
        except asyncio.TimeoutError:
            return
        except tenure.Error as error:
            return report(index, error.kind, str(error))
        report(index, "ok", json.dumps(result))
        handle = handle or result.get("id", "")


async def work(text: str, window: int) -> None:
    plan = json.loads(text)
    firsts = (index for index, step in enumerate(plan) if not step["follows"])

    async def worker() -> None:
        for first in firsts:
            await sequence(plan, first)

    await asyncio.gather(*(worker() for _ in range(window)))
