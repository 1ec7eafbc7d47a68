"""Lets a test speak raw comms from inside a guest, as JSON lines on a socket. Prints its path."""

import json
import os
import socket
import tempfile
import threading

from IPython import get_ipython

kernel = get_ipython().kernel
path = os.path.join(tempfile.gettempdir(), "relay")
listener = socket.socket(socket.AF_UNIX)
listener.bind(path)
listener.listen()


def publish(kind, content):
    kernel.session.send(kernel.iopub_socket, kind, content)


def relay():
    test, _ = listener.accept()

    def receive(stream, ident, message):
        content = message["content"]
        # The refusal of an id in use is not the reply for which its comm waits.
        is_refusal = content["data"].get("$error", {}).get("code") == -32600
        if content["data"]["status"] != "progress" and not is_refusal:
            publish("comm_close", {"comm_id": content["comm_id"], "data": {}})
        test.sendall(json.dumps(content).encode() + b"\n")

    kernel.control_handlers["comm_msg"] = receive
    for line in test.makefile("rb"):
        publish(*json.loads(line))
    os._exit(1)


threading.Thread(target=relay, daemon=True).start()
print(path, end="")
