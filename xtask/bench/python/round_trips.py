"""The guest's side of the IPython benchmark, the same under each host."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any

from comm import create_comm
from IPython import get_ipython

kernel = get_ipython().kernel
kernel.control_handlers["comm_msg"] = kernel.comm_manager.comm_msg


async def raw_call(method: str, params: dict[str, Any]) -> Any:
    loop = asyncio.get_running_loop()
    reply = loop.create_future()
    comm = create_comm(target_name="host.request", primary=False)
    comm.on_msg(lambda it: loop.call_soon_threadsafe(reply.set_result, it["content"]["data"]))
    comm.open({**params, "type": method})
    try:
        return await reply
    finally:
        comm.close()


async def print_median_millis(call: Callable[[str, dict[str, Any]], Awaitable[Any]]) -> None:
    times = []
    for number in range(100):
        start = time.perf_counter()
        reply = await call("host.ping", {"number": number})
        times.append(time.perf_counter() - start)
        assert reply["number"] == number
    print(statistics.median(times) * 1e3)
