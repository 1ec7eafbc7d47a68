"""The least that a host can do with jupyter_client: echo each comm's data on the control channel.

Runs each line of its input, a JSON string, as a cell, and prints the cell's output as another.
"""

import json
import os
import sys
import tempfile

from jupyter_client.manager import KernelManager


def main(folder: str) -> None:
    manager = KernelManager(transport="ipc", ip=os.path.join(folder, "socket"))
    manager.start_kernel(env={**os.environ, "IPYTHONDIR": folder})
    client = manager.client()
    client.start_channels(hb=False, stdin=False)
    client.wait_for_ready(60)
    # The sockets themselves, since the client's channels add an event loop to each call.
    session, iopub, control = client.session, client.iopub_channel, client.control_channel
    try:
        for line in sys.stdin:
            cell, output = client.execute(json.loads(line)), ""
            while True:
                _, message = session.recv(iopub.socket, mode=0)
                kind, content = message["msg_type"], message["content"]
                if kind == "comm_open":
                    data = {**content["data"], "status": "ok"}
                    del data["type"]
                    reply = {"comm_id": content["comm_id"], "data": data}
                    session.send(control.socket, "comm_msg", reply)
                elif kind == "stream":
                    output += content["text"]
                elif (
                    content.get("execution_state") == "idle"
                    and message["parent_header"].get("msg_id") == cell
                ):
                    break
            print(json.dumps(output), flush=True)
    finally:
        manager.shutdown_kernel(now=True)


with tempfile.TemporaryDirectory() as scratch:
    main(scratch)
