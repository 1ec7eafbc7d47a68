"""What an exchange is, and those that every route has."""

import json
from dataclasses import dataclass
from typing import Callable, Optional

from provider import CUT, KEY, PATIENCE, PAUSE, STALL, Reply, stream, whole

# It is in two pieces for the sake of scanners.
TOKEN = "ghp_" + "0123456789abcdefghijABCDEFGHIJ012345"
PASSWORD = 'plum"orchard\\7é'
CONFIG = json.dumps({"debug": False, "token": TOKEN, "password": PASSWORD}, indent=2)
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


@dataclass
class Exchange:
    name: str
    script: list
    # Takes a client and the provider, and yields all that it gets to see.
    act: Callable
    # What must happen directly, so that an exchange cannot pass by failing alike both ways.
    raises: Optional[str] = None
    attempts: int = 1
    # The bridge may choose its own words for the error.
    is_reworded: bool = False
    # A method and its params, whose result must be the last thing that `act` yields.
    assembled_by: Optional[tuple] = None


def prompt(text="Say hello."):
    return [{"role": "user", "content": text}]


def edit(text):
    """The arguments with which a model writes back a file that it has changed."""
    return {"text": text.replace("false", "true")}


def failures(create, error, success, classes):
    """Each error status. `error` makes a body, and `classes` has the SDK's own exceptions."""

    def plain(client, _):
        yield create(client)

    def streamed(client, _):
        yield from create(client, stream=True)

    classes = {
        400: "BadRequestError",
        401: "AuthenticationError",
        403: "PermissionDeniedError",
        404: "NotFoundError",
        409: "ConflictError",
        422: "UnprocessableEntityError",
        429: "RateLimitError",
        **classes,
    }

    def failure(name, reply, attempts=None, act=plain):
        status = reply.status
        raises = classes.get(status, "InternalServerError" if status >= 500 else "APIStatusError")
        attempts = attempts or (3 if status in (408, 409, 429) or status >= 500 else 1)
        return Exchange(name, [reply], act, raises, attempts, is_reworded=status == 401)

    for status in (400, 401, 402, 403, 404, 408, 409, 413, 422, 429, 500, 502, 503, 504, 529):
        reply = whole(error("some_error", "Say hello. That failed."), status)
        yield failure(f"status {status}", reply)
        yield failure(f"status {status} to a stream", reply, act=streamed)
    busy, quota = error("overloaded_error", "Overloaded"), error("insufficient_quota", "No credit")
    long = error("context_length_exceeded", "prompt is too long: 210000 tokens > 200000 maximum")

    def too_long(client, _):
        yield create(client, "What does 'prompt is too long' or context_length_exceeded mean?")

    yield failure("a full context", whole(long, 400), act=too_long)
    yield failure("no credit", whole(quota, 429, retry_after_ms="1.5", retry_after="1"))
    yield failure(
        "a date to retry at", whole(busy, 503, retry_after="Thu, 01 Jan 2015 00:00:00 GMT")
    )
    yield failure("told not to retry", whole(busy, 529, x_should_retry="false"), attempts=1)
    yield failure("told to retry", whole(busy, 400, x_should_retry="true"), attempts=3)
    wrong_key = error("invalid_api_key", f"Incorrect API key provided: {KEY}")
    yield failure("a refused key", whole(wrong_key, 401, x_should_retry="false"))
    yield failure("an error in a list", whole([{"error": {"code": 400, "message": "No."}}], 400))
    detail = {"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]}
    yield failure("an object for a message", whole({"object": "error", "message": detail}, 422))
    yield failure("a proxy's page", Reply(["<h1>Bad gateway</h1>"], 502, "text/html"))
    yield failure("an empty error", Reply([], 500))

    half = Reply([json.dumps(success)[:20], CUT])
    yield Exchange("no reply", [CUT], plain, "APIConnectionError", attempts=3)
    yield Exchange("half a reply", [half], plain, "APIConnectionError", attempts=3)
    yield Exchange("success at last", [whole(busy, 529), CUT, whole(success)], plain, attempts=3)


def streams(create, events, error_event, error_raises):
    """What may befall a stream of `events`, of which the client sees all but a `[DONE]`."""

    def read(client, _):
        yield from create(client, stream=True)

    def in_step(client, provider):
        response = create(client, stream=True)
        provider.go_on.release()
        for event in response:
            yield event
            provider.go_on.release()

    def leave(client, provider):
        with create(client, stream=True) as response:
            yield next(response)
        assert provider.hung_up.wait(PATIENCE)

    def reframed(change):
        return stream(change("".join(stream(events).chunks)))

    def byte_by_byte(text):
        return [bytes([byte]) for byte in text.encode()]

    slow = stream(it for event in events for it in (PAUSE, event))
    yield Exchange("each event only after the one before was seen", [slow], in_step)
    yield Exchange("a client that leaves", [stream([*events[:2], STALL])], leave)
    yield Exchange("a cut stream", [stream([*events[:3], CUT])], read, "APIConnectionError")
    yield Exchange("a stream cut at once", [stream([CUT])], read, "APIConnectionError")
    yield Exchange("a stream that ends early", [stream(events[:3])], read)
    yield Exchange("an empty stream", [stream([])], read)
    yield Exchange("an error first", [stream([error_event])], read, error_raises)
    yield Exchange("an error later", [stream([*events[:3], error_event])], read, error_raises)
    yield Exchange("a byte at a time", [reframed(byte_by_byte)], read)
    yield Exchange("CR LF", [reframed(lambda it: [it.replace("\n", "\r\n")])], read)
    yield Exchange("no spaces", [reframed(lambda it: [it.replace("data: ", "data:")])], read)
    yield Exchange("comments", [reframed(lambda it: [it.replace("\n\n", "\n\n: wait\n\n")])], read)
