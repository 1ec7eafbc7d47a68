"""A Python guest that can do nothing but ask. From the top of the repository:

cargo run -- run --allow fs.read --allow 'exec.run:git log' --allow exec.run:sh \
    -- python3 session/cli/examples/agent.py
"""

import asyncio
import contextlib
from pathlib import Path

import tenure

# A shell locks a file and starts two sleepers, one of which leaves its session. They inherit the
# lock, so it is held for as long as any of the three lives.
SLEEPERS = """exec 9<Cargo.toml; flock -s 9
sleep 300 & setsid sh -c 'echo up; exec sleep 300' & wait"""


def ask() -> None:
    try:
        Path("Cargo.toml").read_bytes()
    except (PermissionError, FileNotFoundError):
        print("blocked  opening Cargo.toml directly")

    text = tenure.call("fs.read", {"path": "Cargo.toml"})["text"]
    print(f"read     Cargo.toml, which begins {text.splitlines()[0]}")

    log = tenure.call("exec.run", {"argv": ["git", "log", "-1", "--format=%s"]})
    print(f"ran      git log: {(log['stdout'] or log['stderr']).strip()}")

    try:
        tenure.call("exec.run", {"argv": ["git", "push"]})
    except tenure.Error as error:
        print(f"{error.kind}   git push, which would need --allow '{error.data['rule']}'")


def lock() -> str:
    """Has another command try to take the lock."""
    code = tenure.call("exec.run", {"argv": ["sh", "-c", "flock -n 9 9<Cargo.toml"]})["code"]
    return "their lock is free, so all three are gone" if code == 0 else "their lock is held"


async def cancel() -> None:
    def on_progress(output: dict[str, str]) -> None:
        if output["stream"] == "stderr":
            raise RuntimeError(output["text"])
        print(f"started  a shell and two sleepers, one behind setsid: {lock()}")
        command.cancel()

    params = {"argv": ["sh", "-c", SLEEPERS]}
    command = asyncio.create_task(tenure.acall("exec.run", params, on_progress=on_progress))
    # The cancellation goes on only when all that the request started has ended.
    with contextlib.suppress(asyncio.CancelledError):
        await command
    print(f"revoked  the command was cancelled: {lock()}")


if __name__ == "__main__":
    ask()
    asyncio.run(cancel())
