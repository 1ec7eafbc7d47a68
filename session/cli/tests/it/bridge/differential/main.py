"""Runs one route's exchanges directly and through the bridge, and prints all that differs.

Usage: main.py TENURE ROUTE [WORDS OF AN EXCHANGE'S NAME]
"""

import difflib
import importlib
import json
import os
import re
import subprocess
import sys
import traceback
from contextlib import contextmanager

import anthropic
import httpx2
import openai
from exchange import PASSWORD, TOKEN
from provider import KEY, Provider

JOB_TOKEN = "a-token-for-the-job-0123456789abcdef"
RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")

# As they are spelled in JSON, however deep.
SECRET = TOKEN + r'|plum\\+"orchard\\+7\\+u00e9'
PLACEHOLDER = r"MASKED_SECRET_(\\+Z)?[0-9a-f]{16}"

# What an SDK adds to the reply that it has assembled.
SDKS_OWN = ("parsed", "parsed_arguments", "parsed_output")


@contextmanager
def bridge(tenure, provider):
    command = [tenure, "serve", "--http", "0", "--token-env", "JOB_TOKEN", "--allow", "llm.*"]
    env = {**os.environ, "JOB_TOKEN": JOB_TOKEN, "DB_PASS": PASSWORD}
    env |= {"OPENAI_BASE_URL": provider.url + "/v1", "OPENAI_API_KEY": KEY}
    env |= {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": KEY}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as host:
        try:
            line = host.stderr.readline()
            address = re.search(r"127\.0\.0\.1:\d+", line)
            assert address, line
            yield "http://" + address[0]
        finally:
            host.kill()


def run(exchange, client, provider):
    """All that the client and the provider get to see."""
    provider.play(exchange.script)
    outcome = {"objects": [], "raised": None}
    try:
        for it in exchange.act(client, provider):
            outcome["objects"].append(it.to_dict(warnings=False))
            outcome["request_id"] = getattr(it, "_request_id", None)
    except (openai.APIError, anthropic.APIError) as error:
        outcome["raised"] = type(error).__name__
        if not exchange.is_reworded:
            message = error.message.replace(f":{client.base_url.port}", ":PORT")
            outcome["error"] = {"message": message, "body": error.body}
        if response := getattr(error, "response", None):
            outcome["status"], outcome["request_id"] = response.status_code, error.request_id
            outcome["headers"] = {name: response.headers.get(name) for name in RETRY_HEADERS}
        outcome["shows_the_key"] = KEY in str(error)
    return {**outcome, "attempts": len(provider.seen), "requests": provider.seen}


def allow_for_the_host(direct, bridged):
    """Undoes what the host is meant to change: the key, the secrets and the budget."""
    if "shows_the_key" in direct:
        direct["shows_the_key"] = False
    for ours, theirs in zip(direct["requests"], bridged["requests"]):
        asked, sent = ours["body"], theirs["body"]
        if "stream_options" not in asked and sent.get("stream_options") == {"include_usage": True}:
            del sent["stream_options"]
    if TOKEN in json.dumps(direct["requests"]):
        for outcome, secret in ((direct, SECRET), (bridged, PLACEHOLDER)):
            outcome["requests"] = json.loads(re.sub(secret, "*", json.dumps(outcome["requests"])))
            # A placeholder comes back in one piece, so only the sum of the deltas is the same.
            objects = outcome["objects"]
            outcome["objects"] = ["".join(deltas(objects)), objects[-1]]


def deltas(events):
    for event in events:
        pieces = (event.get(name) for name in ("delta", "arguments_delta", "partial_json"))
        yield from (piece for piece in pieces if isinstance(piece, str))
        if event.get("type") == "text":
            yield event["text"]


def assemble(exchange, url, provider):
    provider.play(exchange.script)
    method, params = exchange.assembled_by
    body, headers = {**params, "stream": True}, {"x-api-key": JOB_TOKEN}
    return httpx2.post(f"{url}/v1/call/{method}", json=body, headers=headers, timeout=60).json()


def essence(value):
    """A reply without nulls, without what an SDK adds, and without the index of each tool call."""
    if isinstance(value, list):
        return [essence(it) for it in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, dict):
        return value
    left_out = (*SDKS_OWN, "index") if "function" in value else SDKS_OWN
    return {k: essence(it) for k, it in value.items() if it is not None and k not in left_out}


def differences(expected, found, names):
    lines = [json.dumps(it, indent=1, sort_keys=True).splitlines() for it in (expected, found)]
    return list(difflib.unified_diff(*lines, *names, lineterm="", n=2))[:60]


def compare(exchange, clients, url, provider):
    direct, bridged = (run(exchange, client, provider) for client in clients)
    scripted = (exchange.raises, exchange.attempts)
    assert (direct["raised"], direct["attempts"]) == scripted, direct
    allow_for_the_host(direct, bridged)
    found = differences(direct, bridged, ("directly", "through the bridge"))
    if exchange.assembled_by:
        replies = direct["objects"][-1], assemble(exchange, url, provider)
        found += differences(*map(essence, replies), ("the SDK assembles", "the method returns"))
    return found


def main(tenure, name, only=""):
    for variable in [it for it in os.environ if re.match("(?i)openai_|anthropic_|.*_proxy", it)]:
        del os.environ[variable]
    for sdk in (openai, anthropic):
        sdk._base_client.INITIAL_RETRY_DELAY = 0.001
    route, provider = importlib.import_module(name), Provider()
    exchanges, failed = [it for it in route.exchanges() if only in it.name], 0
    with bridge(tenure, provider) as url:
        clients = [route.connect(provider.url, KEY), route.connect(url, JOB_TOKEN)]
        for exchange in exchanges:
            try:
                found = compare(exchange, clients, url, provider)
            except Exception:
                found = [traceback.format_exc()]
            if found:
                failed += 1
                print(f"=== {exchange.name}", *found, sep="\n")
    print(f"{failed} of {len(exchanges)} exchanges differ")
    return 1 if failed or not exchanges else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
