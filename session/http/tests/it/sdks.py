"""How the official SDKs take each of the bridge's replies. `extra_body` scripts the handler."""

import anthropic
import openai

prompt = {"model": "any", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
gpt, claude = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)


def raised(create, script, **more):
    try:
        list(create(**prompt, extra_body=script, **more))
    except (openai.APIError, anthropic.APIError) as error:
        return type(error).__name__, error.body.get("error", error.body)["code"]


for client, create, event, alias in [
    (gpt, gpt.chat.completions.create, "", "default"),
    (claude, claude.messages.create, "event: message_stop\n", "other"),
    (claude, claude.beta.messages.create, "event: message_stop\n", "other"),
]:
    assert [model.id for model in client.models.list()] == [alias]
    assert client.models.retrieve(alias).id == alias
    assert create(**prompt).method.startswith("llm.")

    texts = [f'{event}data: {{"type": "message_stop", "id": "é{n}"}}\n\n' for n in range(100)]
    events = [{"status": 200, "text": text} for text in texts]
    stream = create(**prompt, stream=True, extra_body={"events": events})
    assert [it.id for it in stream] == [f"é{n}" for n in range(100)]

    broken = {"events": events[:1], "fail": {"code": "broken_reply"}}
    assert raised(create, broken, stream=True)[1] == "broken_reply"
    for code, name in [("rate_limited", "RateLimitError"), ("wrong_api", "BadRequestError")]:
        assert raised(create, {"fail": {"code": code}}, stream=True) == (name, code)
    assert raised(create, {"padding": "x" * (8 << 20)})[1] == "too_large"

    token, client.api_key = client.api_key, "wrong"
    assert raised(create, {}) == ("AuthenticationError", "invalid_token")
    client.api_key = token

# The SDKs would try a 503 again, but for the bridge's header.
gpt.max_retries = claude.max_retries = 2
for create in gpt.chat.completions.create, claude.messages.create:
    try:
        create(**prompt, extra_body={"fail": {"code": "not_configured"}})
    except (openai.InternalServerError, anthropic.APIStatusError) as error:
        assert error.request.headers["x-stainless-retry-count"] == "0"
    else:
        raise AssertionError("it succeeded")
