"""An agent on an official SDK, which takes its URL and its key from the environment.

Each line of input names a step, and the step's outcome is printed as a line of JSON.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def read_file(params):
    headers = {"x-api-key": os.environ["TENURE_TOKEN"], "content-type": "application/json"}
    url = os.environ["TENURE_URL"] + "/v1/call/fs.read"
    request = urllib.request.Request(url, json.dumps(params).encode(), headers)
    return json.load(urllib.request.urlopen(request))["text"]


def prompt(text):
    return [{"role": "user", "content": text}]


class OpenAI:
    def __init__(self):
        import openai

        self.client = openai.OpenAI()

    def create(self, messages, **more):
        return self.client.chat.completions.create(model="any", messages=messages, **more)

    def plain(self, text):
        return self.create(prompt(text)).choices[0].message.content

    def streamed(self, text):
        chunks = self.create(prompt(text), stream=True)
        return [
            c.choices[0].delta.content for c in chunks if c.choices and c.choices[0].delta.content
        ]

    def with_tool(self, text):
        function = {"name": "read", "description": text, "parameters": SCHEMA}
        tools, messages = [{"type": "function", "function": function}], prompt(text)
        with self.client.chat.completions.stream(model="any", messages=messages, tools=tools) as it:
            message = it.get_final_completion().choices[0].message
        [call] = message.tool_calls
        result = read_file(json.loads(call.function.arguments))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
        return self.create(messages, tools=tools).choices[0].message.content


class Anthropic:
    def __init__(self):
        import anthropic

        self.client = anthropic.Anthropic()

    def create(self, messages, **more):
        return self.client.beta.messages.create(
            model="any", max_tokens=99, messages=messages, **more
        )

    def stream(self, messages, **more):
        return self.client.messages.stream(model="any", max_tokens=99, messages=messages, **more)

    def plain(self, text):
        return self.create(prompt(text), system=text).content[0].text

    def streamed(self, text):
        with self.stream(prompt(text)) as stream:
            return list(stream.text_stream)

    def with_tool(self, text):
        tools, messages = (
            [{"name": "read", "description": text, "input_schema": SCHEMA}],
            prompt(text),
        )
        with self.stream(messages, tools=tools) as stream:
            [call] = stream.get_final_message().content
        result = {"type": "tool_result", "tool_use_id": call.id, "content": read_file(call.input)}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
        return self.create(messages, tools=tools).content[0].text


def perform(step, text):
    if step == "open":
        stream = sdk.create(prompt(text), stream=True)
        streams.append((stream, next(stream)))
    elif step == "close":
        streams.pop()[0].close()
    elif step == "models":
        return [model.id for model in sdk.client.models.list()]
    elif step == "key":
        old, sdk.client.api_key = sdk.client.api_key, text or sdk.client.api_key
        return old
    elif step == "peek":
        return Path(text).read_text()
    elif step == "crash":
        os._exit(1)
    else:
        return getattr(sdk, step)(text)


sdk, streams = {"openai": OpenAI, "anthropic": Anthropic}[sys.argv[1]](), []
print('"ready"', flush=True)
for line in sys.stdin:
    step, _, text = line.strip().partition(" ")
    try:
        outcome = perform(step, text)
    except Exception as error:
        body = getattr(error, "body", None) or {}
        outcome = {"raised": type(error).__name__, "code": body.get("error", body).get("code")}
    print(json.dumps(outcome), flush=True)
