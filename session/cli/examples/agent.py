"""A Python guest that can do nothing but ask. From the top of the repository:

cargo run -- run --allow fs.read --allow 'exec.run:git log' --allow exec.run:sh \
    -- python3 session/cli/examples/agent.py
"""

import asyncio
import contextlib
from pathlib import Path

import tenure

# A shell starts two sleepers, one of which leaves its session. Each prints its process id.
SLEEPERS = "echo $$; sleep 300 & echo $!; setsid sh -c 'echo $$; exec sleep 300' & wait"


def ask() -> None:
    try:
        Path("Cargo.toml").read_bytes()
    except PermissionError:
        print("blocked  opening Cargo.toml directly")

    text = tenure.call("fs.read", {"path": "Cargo.toml"})["text"]
    print(f"read     Cargo.toml, which begins {text.splitlines()[0]}")

    log = tenure.call("exec.run", {"argv": ["git", "log", "-1", "--format=%s"]})
    print(f"ran      git log: {(log['stdout'] or log['stderr']).strip()}")

    try:
        tenure.call("exec.run", {"argv": ["git", "push"]})
    except tenure.Error as error:
        print(f"{error.kind}   git push, which would need --allow '{error.data['rule']}'")


def alive(pids: list[str]) -> str:
    """Asks the system which of them exist."""
    found = sum(Path("/proc", pid).exists() for pid in pids)
    return f"{found} of {len(pids)} processes are in /proc"


async def cancel() -> None:
    pids: list[str] = []

    def on_progress(output: dict[str, str]) -> None:
        if output["stream"] == "stderr":
            raise RuntimeError(output["text"])
        pids.extend(output["text"].split())
        if len(pids) == 3:
            print(f"started  a shell and two sleepers, one behind setsid: {alive(pids)}")
            command.cancel()

    params = {"argv": ["sh", "-c", SLEEPERS]}
    command = asyncio.create_task(tenure.acall("exec.run", params, on_progress=on_progress))
    # The cancellation goes on only when all that the request started has ended.
    with contextlib.suppress(asyncio.CancelledError):
        await command
    print(f"revoked  the command was cancelled: {alive(pids)}")


if __name__ == "__main__":
    ask()
    asyncio.run(cancel())
