# ruff: noqa: F704, F821
"""A cell that follows client.py, in a host that has no rules and no models."""

CASES = [
    ("rlm.run", {"prompt": "p"}, "agent.spawn"),
    ("rlm.list_subagents", {}, "agent.list"),
    ("rlm.delete_subagent", {"target": "t"}, "agent.delete"),
    ("agent_message.list_agents", {}, "agent.list"),
    ("agent_message.send", {"target": "all", "message": "m"}, "agent.send"),
    ("agent_observe.list", {}, "agent.list"),
    ("agent_observe.get", {"target": "t"}, "agent.observe"),
    ("agent_observe.recent", {"target": "t"}, "agent.observe"),
    ("goal.create", {"objective": "o"}, "goal.create"),
    ("goal.get", {}, "goal.get"),
    ("goal.complete", {}, "goal.complete"),
    ("rlm_heartbeat.create", {"instruction": "i"}, "schedule.create"),
    ("rlm_heartbeat.list", {}, "schedule.list"),
    ("rlm_heartbeat.update", {"id": "i", "status": "pause"}, "schedule.update"),
    ("rlm_heartbeat.delete", {"id": "i"}, "schedule.cancel"),
    ("compact.status", {}, "agent.upkeep"),
    ("compact.run", {}, "agent.compact"),
    ("refine.status", {}, "agent.upkeep"),
    ("refine.run", {}, "agent.refine"),
]
for kind, payload, rule in CASES:
    assert f"the rule `{rule}` would" in await refusal(kind, **payload), kind
assert await ask("rlm.find_models", query="", limit=5) == {"models": []}
assert await ask("model.info") == {"id": None, "provider": None, "input": ["text"]}
print(len(CASES), "denied")
