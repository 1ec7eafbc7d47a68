"""Exchanges at `/v1/messages` and `/v1/messages/count_tokens`."""

import json

import anthropic
from exchange import CONFIG, SCHEMA, Exchange, edit, failures, prompt, streams
from provider import pieces, stream, whole

TOOLS = [{"name": "write", "input_schema": SCHEMA}]
USAGE = {"input_tokens": 9, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 30}
CLASSES = {
    402: "PaymentRequiredError",
    408: "RequestTimeoutError",
    413: "ContentTooLargeError",
    503: "ServiceUnavailableError",
    504: "GatewayTimeoutError",
    529: "OverloadedError",
}


def connect(url, key):
    return anthropic.Anthropic(base_url=url, api_key=key)


def error(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_1"}


def params(text="Say hello.", **more):
    return {"model": "claude-x", "messages": prompt(text), "max_tokens": 2000, **more}


def create(client, *text, **more):
    return client.beta.messages.create(**params(*text, **more))


def message(content, reason="end_turn", output=7):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-x-0101"}
    usage = {**USAGE, "output_tokens": output}
    return {**head, "content": content, "stop_reason": reason, "usage": usage}


def text(words):
    return {"type": "text", "text": words}


def call(input):
    return {"type": "tool_use", "id": "toolu_1", "name": "write", "input": input}


def split(block):
    """A block as it starts, and its deltas."""

    def deltas(kind, field, whole):
        return [{"type": f"{kind}_delta", field: piece} for piece in pieces(whole)]

    kind = block["type"]
    if kind == "text":
        cited = [{"type": "citations_delta", "citation": it} for it in block.get("citations", [])]
        return text(""), cited + deltas(kind, kind, block[kind])
    if kind == "thinking":
        signature = {"type": "signature_delta", "signature": block["signature"]}
        return {**block, kind: "", "signature": ""}, [*deltas(kind, kind, block[kind]), signature]
    if kind == "tool_use":
        return call({}), deltas("input_json", "partial_json", json.dumps(block["input"]))
    if kind == "compaction":
        return {"type": kind, "content": None}, [{**block, "type": "compaction_delta"}]
    return block, []


def events(content, reason="end_turn", **more):
    all = [{"type": "message_start", "message": message([], None, output=1)}]
    for index, (start, deltas) in enumerate(map(split, content)):
        all.append({"type": "content_block_start", "index": index, "content_block": start})
        all += [{"type": "content_block_delta", "index": index, "delta": it} for it in deltas]
        all.append({"type": "content_block_stop", "index": index})
    end = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 7, "input_tokens": None}}
    return [*all, {"type": "message_delta", **end, **more}, {"type": "message_stop"}]


def plain(name, reply, *text, **more):
    return Exchange(name, [reply], lambda client, _: [create(client, *text, **more)])


def assembled(name, reply, *text, **more):
    def act(client, _):
        with client.beta.messages.stream(**params(*text, **more)) as events:
            yield from events
            yield events.get_final_message()

    return Exchange(name, [reply], act, assembled_by=("llm.messages", params(*text, **more)))


def replies():
    hello, write = text("Héllo 😀, it is 3 PM"), call({"text": 'a "b"\n', "count": 2**62})
    reply = whole(message([hello]))
    yield Exchange("text", [reply], lambda client, _: [client.messages.create(**params())])
    yield plain("a tool call", whole(message([hello, write], "tool_use")), tools=TOOLS)
    cached = [{**text("Be brief."), "cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    yield plain("a cached prompt", reply, system=cached)
    yield plain("warming a cache", whole(message([], "max_tokens", 0)), system=cached, max_tokens=0)
    yield plain("tools of the caller's", reply, tools=[{"type": "bash_20250124", "name": "bash"}])
    yield plain("a toolset", reply, tools=[{"type": "computer_toolset_20260801"}])
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    betas = ["context-management-2025-06-27", "interleaved-thinking-2025-05-14"]
    yield plain("betas", reply, betas=betas, context_management=edits)

    pinged = events([hello])
    pinged.insert(3, {"type": "ping"})
    yield assembled("streamed text", stream(pinged))
    yield assembled("streamed calls", stream(events([hello, write, call({})], "tool_use")))
    citation = {"type": "char_location", "cited_text": "Héllo", "document_index": 0}
    yield assembled("citations", stream(events([{**hello, "citations": [citation] * 2}])))
    applied = {"applied_edits": [{"type": "clear_thinking_20251015", "cleared_input_tokens": 5}]}
    yield assembled("edits of the context", stream(events([hello], context_management=applied)))
    cut = events([hello, write], "max_tokens")
    cut[-5:-2] = [{**cut[-3], "incomplete": True}]
    yield assembled("an incomplete block", stream(cut))

    sample = "An id looks like " + "AKIA" + "IOSFODNN7EXAMPLE"
    signed = [
        {"type": "compaction", "content": sample, "encrypted_content": "ZW5j"},
        {"type": "thinking", "thinking": sample, "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "AIza" + "aB3x" * 9},
        write,
    ]
    thinking = {"type": "enabled", "budget_tokens": 1024}
    yield assembled("thinking", stream(events(signed)), thinking=thinking)

    def two_turns(client, _):
        yield (first := create(client, thinking=thinking))
        result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Done."}
        turns = [*prompt(), {"role": "assistant", "content": first.content}, *prompt([result])]
        yield create(client, messages=turns, thinking=thinking)

    yield Exchange("thinking goes back", [whole(message(signed)), reply], two_turns, attempts=2)


def secrets():
    def edits(body):
        file = body["messages"][0]["content"]
        return [text(file), call(edit(file))]

    yield plain("secrets in an edit", lambda it: whole(message(edits(it))), CONFIG)
    yield assembled("secrets in a streamed edit", lambda it: stream(events(edits(it))), CONFIG)


def counts():
    def count(words="Hello", **more):
        request = {"model": "claude-x", "messages": prompt(words), **more}
        return lambda client, _: [client.beta.messages.count_tokens(**request)]

    reply = whole({"input_tokens": 14})
    yield Exchange("a count", [reply], count(tools=TOOLS, system="Be brief."))
    yield Exchange("a count of secrets", [reply], count(CONFIG))
    missing = whole(error("not_found_error", "model: claude-x"), 404)
    yield Exchange("no count", [missing], count(), "NotFoundError")


def exchanges():
    yield from (*replies(), *secrets(), *counts())
    yield from failures(create, error, message([text("Hi")]), CLASSES)
    busy = error("overloaded_error", "Overloaded")
    yield from streams(create, events([text("Héllo 😀 there")]), busy, "APIStatusError")
