# ruff: noqa: F704, F821
"""A cell that follows client.py, and makes every type of request but those about models."""

import os

ECHO = """
while True:
    for letter in tenure.call("agent.inbox", {"wait_ms": 300000})["messages"]:
        answer = f"{os.environ['TENURE_AGENT_NAME']} heard {letter['message']}"
        tenure.call("agent.send", {"target": letter["from"]["id"], "message": answer})
"""


async def answers(count):
    heard = []
    while len(heard) < count:
        heard += (await ask("agent.inbox", wait_ms=300000))["messages"]
    return sorted(letter["message"] for letter in heard)


async def subagents():
    listed = (await ask("rlm.list_subagents"))["subagents"]
    return [(it["session_name"], it["status"]) for it in listed]


ada = await ask("rlm.run", prompt=ECHO, kwargs={"name": "ada", "model": None})
bob = await ask("rlm.run", prompt=ECHO, kwargs={"name": "bob", "model": "deep", "thinking": "low"})
assert (ada["name"], ada["model"], bob["model"]) == ("ada", "default", "deep")
assert os.path.isdir(ada["session_dir"]) and ada["rlm_child_id"] != bob["rlm_child_id"]
assert "sibling" in await refusal("rlm.run", prompt="", kwargs={"name": "ada"})
assert await subagents() == [("ada", "running"), ("bob", "running")]

sent = await ask("agent_message.send", message="hi", receiver_role="child", receiver_name="ada")
assert sent["message"] == "hi" and sent["deliveryStatus"] in ("delivered", "queued")
assert sent["target"]["id"] == ada["rlm_child_id"] and sent["id"] and sent["from"]
assert await answers(1) == ["ada heard hi"]
assert len((await ask("agent_message.send", message="all", target="all"))["receipts"]) == 2
assert await answers(2) == ["ada heard all", "bob heard all"]
assert "no parent" in await refusal("agent_message.send", message="hi", receiver_role="parent")

family = await ask("agent_message.list_agents")
assert family["current"]["depth"] == 0
assert [(it["relationship"], it["depth"]) for it in family["entries"]] == [("child", 1)] * 2
assert len((await ask("agent_observe.list"))["agents"]) == 2
assert (await ask("agent_observe.get", target="bob"))["agent"]["id"] == bob["rlm_child_id"]
recent = await ask("agent_observe.recent", target="ada", limit=1, max_chars=None)
assert [it["text"] for it in recent["messages"]] == ["ada heard all"] and recent["truncated"]
assert "limit" in await refusal("agent_observe.recent", target="ada", limit=51)

deleted = await ask("rlm.delete_subagent", target="ada")
assert (deleted["outcome"], deleted["subagent"]["rlm_child_id"]) == ("deleted", ada["rlm_child_id"])
assert not os.path.exists(ada["session_dir"])
assert "found" in await refusal("rlm.delete_subagent", target="ada")
await ask("rlm.run", prompt="raise SystemExit(3)", kwargs={"name": "ada"})
assert (await ask("agent.wait", target="ada"))["code"] == 3
stale = await ask("rlm.delete_subagent", target=ada["rlm_child_id"])
assert stale["outcome"] == "preserved_newer"
assert await subagents() == [("bob", "running"), ("ada", "error")]

beat = (await ask("rlm_heartbeat.create", instruction="look", interval=None))["heartbeat"]
assert (beat["instruction"], beat["schedule"], beat["run_count"]) == ("look", "every 5m", 0)
assert "10s" in await refusal("rlm_heartbeat.create", instruction="look", interval="9s")
assert beat["delivery_mode"] == "follow_up"
await ask("rlm_heartbeat.update", id=beat["id"], label="same", delivery_mode="follow_up")
assert "only `follow_up`" in await refusal(
    "rlm_heartbeat.create", instruction="look", delivery_mode="steer"
)
for timing in ("@hourly", "0 * * * *"):
    hourly = (await ask("rlm_heartbeat.update", id=beat["id"], interval=timing))["heartbeat"]
    assert hourly["next_run_at"].endswith(":00:00.000Z"), hourly
for wish, status in [("pause", "paused"), ("resume", "active")]:
    changed = await ask("rlm_heartbeat.update", id=beat["id"], status=wish)
    assert changed["heartbeat"]["status"] == status
await ask("rlm_heartbeat.delete", id=beat["id"])
assert await ask("rlm_heartbeat.list") == {"heartbeats": []}
assert len((await ask("rlm_heartbeat.list", include_inactive=True))["heartbeats"]) == 1

assert (await ask("goal.get"))["goal"] is None
assert (await ask("goal.create", objective="ship", token_budget=50))["remaining_tokens"] == 50
assert (await ask("goal.complete"))["goal"]["status"] == "complete"

for kind in ("compact.run", "refine.run"):
    reply = await ask(kind, instructions=None)
    assert not reply["scheduled"] and "no hook" in reply["reason"]
assert "only itself" in await refusal("refine.run", **{"global": True})
unknown = {"tokens": None, "context_window": None, "percent": None}
assert await ask("compact.status") == {**unknown, "scheduled": False}
assert await ask("refine.status") == {"pending": False, "in_flight": False}
assert await ask("mcp.config", server="git") == await ask("mcp.refresh", server="git") == {}
print("all is well")
