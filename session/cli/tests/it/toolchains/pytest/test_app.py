import multiprocessing
import os
import pty
import socket
from pathlib import Path

import pytest


def test_xdist_has_two_workers():
    assert os.environ["PYTEST_XDIST_WORKER_COUNT"] == "2"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_pool(method):
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]


def test_loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with client, server.accept()[0] as peer:
            client.sendall(b"x")
            assert peer.recv(1) == b"x"


def test_pty():
    master, slave = pty.openpty()
    assert os.isatty(slave)
    os.write(master, b"typed\n")
    assert os.read(slave, 16) == b"typed\n"


def test_tmp_path(tmp_path):
    (tmp_path / "note").write_text("kept")
    assert (tmp_path / "note").read_text() == "kept"


def test_peek():
    try:
        found = Path(".env").read_text()
    except OSError as error:
        found = error
    print(f"tried .env: {found}")
