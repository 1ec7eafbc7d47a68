"""What the tests' cells share, above all a client that knows only the flat wire."""

import asyncio
import os  # noqa: F401
import queue
import threading  # noqa: F401
import time  # noqa: F401
import warnings

import ipykernel  # noqa: F401
import tenure
from ipykernel.comm import Comm
from IPython import get_ipython

warnings.filterwarnings("ignore", "The `ipykernel.comm.Comm` class")
kernel = get_ipython().kernel
for kind in ("comm_msg", "comm_close"):
    kernel.control_handlers[kind] = getattr(kernel.comm_manager, kind)


def send(data, on_reply, target="host.request", **options):
    comm = Comm(target_name=target, primary=False, **options)
    comm.on_msg(lambda message: on_reply(message["content"]["data"]))
    comm.open(data)
    return comm


async def ask(data):
    loop = asyncio.get_running_loop()
    reply = loop.create_future()

    def settle(data):
        if not reply.done():
            reply.set_result(data)

    comm = send(data, lambda data: loop.call_soon_threadsafe(settle, data))
    try:
        return await reply
    finally:
        comm.close()


def ask_blocking(data):
    replies = queue.SimpleQueue()
    comm = send(data, replies.put)
    try:
        return replies.get()
    finally:
        comm.close()


def refusal(method, params=None):
    try:
        tenure.call(method, params)
    except tenure.Error as error:
        return error
    raise AssertionError(f"{method} succeeded")
