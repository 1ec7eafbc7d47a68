"""Exchanges at `/v1/responses`."""

import json

from chat import connect, error
from exchange import CONFIG, SCHEMA, TOKEN, Exchange, edit, failures, streams
from provider import pieces, stream, whole

__all__ = ["connect", "exchanges"]

TOOLS = [{"type": "function", "name": "write", "parameters": SCHEMA, "strict": False}]
USAGE = {
    "input_tokens": 9,
    "input_tokens_details": {"cached_tokens": 8},
    "output_tokens": 7,
    "output_tokens_details": {"reasoning_tokens": 3},
    "total_tokens": 16,
}


def params(text="Say hello.", **more):
    return {"model": "gpt-x", "input": text, "max_output_tokens": 99, **more}


def create(client, *text, **more):
    return client.responses.create(**params(*text, **more))


def response(output, status="completed", **more):
    head = {"id": "resp_1", "object": "response", "created_at": 1700000000, "model": "gpt-x-0101"}
    return {**head, "status": status, "output": output, "error": None, "usage": USAGE, **more}


def message(text):
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}


def call(arguments):
    names = {"id": "fc_1", "call_id": "call_1", "name": "write"}
    return {"type": "function_call", **names, "arguments": json.dumps(arguments)}


def custom_call(text):
    names = {"id": "ctc_1", "call_id": "call_2", "name": "patch"}
    return {"type": "custom_tool_call", **names, "input": text}


def reasoning(text):
    summary = [{"type": "summary_text", "text": text}]
    blob = "gAAAA-hf_" + "aB3x" * 9
    return {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": blob}


def item_events(item):
    def text(kind, field, text, **place):
        yield from ({"type": f"{kind}.delta", "delta": it, **place} for it in pieces(text))
        yield {"type": f"{kind}.done", field: text, **place}

    def parted(list_name, part_kind, text_kind):
        [part], place = item[list_name], {f"{list_name}_index": 0}
        yield {"type": "output_item.added", "item": {**item, list_name: []}}
        yield {"type": f"{part_kind}.added", "part": {**part, "text": ""}, **place}
        yield from text(text_kind, "text", part["text"], logprobs=[], **place)
        yield {"type": f"{part_kind}.done", "part": part, **place}

    if item["type"] == "message":
        yield from parted("content", "content_part", "output_text")
    elif item["type"] == "reasoning":
        yield from parted("summary", "reasoning_summary_part", "reasoning_summary_text")
    else:
        field = "arguments" if "arguments" in item else "input"
        yield {"type": "output_item.added", "item": {**item, field: ""}}
        yield from text(f"{item['type']}_{field}", field, item[field])
    yield {"type": "output_item.done", "item": item}


def events(items, status="completed", **more):
    all = [{"type": "created", "response": response([], "in_progress", usage=None)}]
    for index, item in enumerate(items):
        all += [{**it, "output_index": index, "item_id": item["id"]} for it in item_events(item)]
    all.append({"type": status, "response": {**response(items, status), **more}})
    return [
        {**event, "type": "response." + event["type"], "sequence_number": number}
        for number, event in enumerate(all)
    ]


def plain(name, reply, *text, **more):
    return Exchange(name, [reply], lambda client, _: [create(client, *text, **more)])


def raw(name, events):
    return Exchange(name, [stream(events)], lambda client, _: create(client, stream=True))


def assembled(name, reply, *text, **more):
    def act(client, _):
        with client.responses.stream(**params(*text, **more)) as events:
            yield from events
            yield events.get_final_response()

    return Exchange(name, [reply], act, assembled_by=("llm.responses", params(*text, **more)))


def replies():
    hello = message("Héllo 😀, it is 3 PM")
    thought = reasoning("An id looks like " + "AKIA" + "IOSFODNN7EXAMPLE")
    items = [thought, hello, call({"text": 'a "b"\n'}), custom_call("*** Begin Patch")]
    tools = [*TOOLS, {"type": "custom", "name": "patch"}]
    tools.append({"type": "namespace", "name": "files", "description": "Files", "tools": TOOLS})
    yield plain("text", whole(response([hello])), instructions="Be brief.", prompt_cache_key="a")
    yield plain("reasoning and calls", whole(response(items)), tools=tools)
    yield assembled("streamed text", stream(events([hello])))
    yield assembled("streamed reasoning and calls", stream(events(items)), tools=tools)
    yield assembled("no output in the last event", stream(events(items, output=None)))
    yield raw("the output limit", events([hello], "incomplete", incomplete_details={"reason": "x"}))
    failure = {"code": "context_length_exceeded", "message": "Say hello. is too long"}
    yield raw("a failed response", events([], "failed", error=failure))
    yield raw("a flat error event", [*events([hello])[:3], {"type": "error", **failure}])
    yield raw("a [DONE] at the end", [*events([hello]), "data: [DONE]\n\n"])
    yield raw("a new kind of event", [{"type": "keepalive"}, *events([hello])])
    yield plain("a failed reply", whole(response([], "failed", error=failure)))

    result = {"type": "function_call_output", "call_id": "call_1", "output": "Done."}

    def stored(client, _):
        yield (first := create(client, tools=TOOLS))
        yield create(client, [result], previous_response_id=first.id)

    def stateless(client, _):
        more = {"store": False, "include": ["reasoning.encrypted_content"]}
        yield (first := create(client, **more))
        yield create(client, [*first.output, result], **more)

    turns = [whole(response(items[:3])), whole(response([hello], id="resp_2"))]
    yield Exchange("a stored conversation", turns, stored, attempts=2)
    yield Exchange("encrypted reasoning goes back", turns, stateless, attempts=2)


def secrets():
    def edits(body):
        text = body["input"]
        return [message(text), call(edit(text)), custom_call(text)]

    yield plain("secrets in an edit", lambda it: whole(response(edits(it))), CONFIG)
    yield assembled("secrets in a streamed edit", lambda it: stream(events(edits(it))), CONFIG)
    kept = []

    def keep(body):
        kept.append(body["input"])
        return whole(response([]))

    def recall(client, _):
        yield create(client, previous_response_id=create(client, TOKEN).id)

    script = [keep, lambda _: whole(response([message(kept.pop())]))]
    yield Exchange("secrets from a stored turn", script, recall, attempts=2)


def exchanges():
    yield from (*replies(), *secrets())
    yield from failures(create, error, response([message("Hi")]), {})
    error_event = {"type": "error", **error("busy", "Later.")}
    yield from streams(create, events([message("Héllo 😀 there")]), error_event, "APIError")
