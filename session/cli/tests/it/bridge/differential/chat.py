"""Exchanges at `/v1/chat/completions` and `/v1/embeddings`."""

import base64
import json
import struct

import openai
from exchange import CONFIG, SCHEMA, Exchange, edit, failures, prompt, streams
from provider import pieces, stream, whole

HEAD = {"id": "chatcmpl-1", "created": 1700000000, "model": "gpt-x-0101", "service_tier": "default"}
USAGE = {"prompt_tokens": 9, "completion_tokens": 7, "total_tokens": 16}
CACHED = {**USAGE, "prompt_tokens_details": {"cached_tokens": 8}}
TOOLS = [{"type": "function", "function": {"name": "write", "parameters": SCHEMA}}]
DONE = "data: [DONE]\n\n"


def connect(url, key):
    return openai.OpenAI(base_url=url + "/v1", api_key=key)


def error(code, message):
    return {"error": {"type": "invalid_request_error", "code": code, "message": message}}


def params(text="Say hello.", **more):
    return {"model": "gpt-x", "messages": prompt(text), "max_completion_tokens": 99, **more}


def create(client, *text, **more):
    return client.chat.completions.create(**params(*text, **more))


def completion(reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {**HEAD, "object": "chat.completion", "choices": [choice], "usage": CACHED}


def chunk(delta=None, reason=None, index=0, **more):
    choice = {"index": index, "delta": delta, "finish_reason": reason, **more}
    return {
        **HEAD,
        "object": "chat.completion.chunk",
        "choices": [choice] if delta is not None else [],
    }


def chunks(deltas, reason="stop"):
    return [chunk({"role": "assistant"}), *map(chunk, deltas), chunk({}, reason), DONE]


def words(text, field="content"):
    return [{field: piece} for piece in pieces(text)]


def call(arguments, id="call_1"):
    function = {"name": "write", "arguments": json.dumps(arguments)}
    return {"id": id, "type": "function", "function": function}


def call_deltas(call, index=0):
    start = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
    rest = words(call["function"]["arguments"], "arguments")
    return [
        {"tool_calls": [it]} for it in [start, *({"index": index, "function": it} for it in rest)]
    ]


def plain(name, reply, *text, **more):
    return Exchange(name, [reply], lambda client, _: [create(client, *text, **more)])


def raw(name, events, **more):
    return Exchange(name, [stream(events)], lambda it, _: create(it, stream=True, **more))


def assembled(name, reply, *text, **more):
    def act(client, _):
        with client.chat.completions.stream(**params(*text, **more)) as events:
            yield from events
            yield events.get_final_completion()

    return Exchange(name, [reply], act, assembled_by=("llm.chat", params(*text, **more)))


def replies():
    hello, usage = words("Héllo 😀, it is 3 PM"), {**chunk(), "usage": CACHED}
    yield plain("text", whole(completion(content="Héllo")), temperature=0.1, seed=2**62)
    yield plain("a cached prompt", whole(completion(content="")), prompt_cache_key="a")
    yield plain("a refusal", whole(completion(refusal="No.")))
    calls = [call({"text": 'a "b"\n'}), call({"text": "c"}, "call_2")]
    yield plain("tool calls", whole(completion("tool_calls", tool_calls=calls)), tools=TOOLS)
    unlimited = {"max_completion_tokens": openai.omit}
    yield plain("no output limit", whole(completion(content="Hi")), **unlimited)
    yield plain("the older limit", whole(completion(content="Hi")), max_tokens=5, **unlimited)

    yield assembled("streamed text", stream(chunks(hello)))
    yield assembled("a streamed refusal", stream(chunks(words("No, I won't.", "refusal"))))
    yield assembled("thinking", stream(chunks(words("Let me see.", "reasoning_content") + hello)))
    counted = stream([*chunks(hello)[:-1], usage, DONE])
    yield assembled("usage", counted, stream_options={"include_usage": True})

    def counted_if_asked(body):
        return counted if body.get("stream_options") else stream(chunks(hello))

    yield Exchange("no usage", [counted_if_asked], lambda it, _: create(it, stream=True))
    first, second = call_deltas(calls[0]), call_deltas(calls[1], 1)
    by_turns = [first[0], second[0], *first[1:3], *second[1:], *first[3:]]
    yield assembled("streamed calls", stream(chunks(hello + by_turns, "tool_calls")), tools=TOOLS)
    two = [chunk(it, index=index) for it in [{"role": "assistant"}, *hello] for index in (0, 1)]
    ends = [chunk({}, "stop", index) for index in (1, 0)]
    yield assembled("two choices", stream([*two, *ends, DONE]), n=2)
    odds = {"content": [{"token": "a", "logprob": -1.25e-7, "bytes": [97], "top_logprobs": []}]}
    events = chunks([])
    events[1:1] = [chunk({"content": "a"}, logprobs=odds)] * 2
    yield assembled("log probabilities", stream(events), logprobs=True)


def secrets():
    def edited(body):
        return call(edit(body["messages"][0]["content"]))

    def at_once(body):
        return whole(completion("tool_calls", tool_calls=[edited(body)]))

    def in_pieces(body):
        text = words(body["messages"][0]["content"])
        return stream(chunks(text + call_deltas(edited(body)), "tool_calls"))

    yield plain("secrets in an edit", at_once, CONFIG, tools=TOOLS)
    yield assembled("secrets in a streamed edit", in_pieces, CONFIG, tools=TOOLS)


def habits():
    """Of compatible servers."""
    hello = chunks(words("Hello there"))
    yield raw("no [DONE]", hello[:-1])
    yield raw("no reason for the end", [*hello[:-2], DONE])
    yield raw("no blank line at the end", [*hello[:-1], "data: [DONE]"])
    yield raw("a first chunk without choices", [{**chunk(), "prompt_filter_results": []}, *hello])
    yield raw("usage in every chunk", [*({**it, "usage": USAGE} for it in hello[:-1]), DONE])
    yield raw("a null error", [*({**it, "error": None} for it in hello[:-1]), DONE])
    yield raw("content in parts", chunks([{"content": [{"type": "text", "text": "Hi"}]}]))
    calls = [call({"text": "a"}), call({"text": "b"}, "call_2")]
    yield raw("two calls at index 0", chunks({"tool_calls": [{**it, "index": 0}]} for it in calls))
    yield raw("calls without an index", chunks([{"tool_calls": calls}]))
    yield plain("a reply without usage", whole({**completion(content="Hi"), "usage": None}))
    yield plain(
        "fields of its own", whole({**completion(), "timings": {}}), extra_body={"top_k": 4}
    )
    yield plain("an error with status 200", whole(error("server_error", "Try later.")))
    json_reply = whole(completion(content="Hi"))
    yield Exchange("a whole reply to a stream", [json_reply], lambda it, _: create(it, stream=True))


def embeddings():
    def vectors(body):
        vector = [0.1, -2.5e-8, 3]
        if body["encoding_format"] == "base64":
            vector = base64.b64encode(struct.pack("<3f", *vector)).decode()
        data = [{"object": "embedding", "index": 0, "embedding": vector}]
        usage = {"prompt_tokens": 2, "total_tokens": 2}
        return whole({"object": "list", "model": body["model"], "data": data, "usage": usage})

    def embed(**more):
        return lambda client, _: [client.embeddings.create(model="embed-x", **more)]

    yield Exchange("an embedding", [vectors], embed(input="Hello", dimensions=3))
    yield Exchange(
        "of tokens, as floats", [vectors], embed(input=[[1, 2]], encoding_format="float")
    )
    yield Exchange("of secrets", [vectors], embed(input=[CONFIG]))
    refusal = whole(error("too_long", "Hello is too long"), 400)
    yield Exchange("no embedding", [refusal], embed(input="Hello"), "BadRequestError")


def exchanges():
    yield from (*replies(), *secrets(), *habits(), *embeddings())
    yield from failures(create, error, completion(content="Hi"), {})
    yield from streams(create, chunks(words("Héllo 😀 there")), error("busy", "Later."), "APIError")
