"""An agent on the OpenAI Agents SDK with its defaults: plain, then streamed on a stored reply."""

import asyncio

from agents import Agent, Runner, function_tool


@function_tool
def shout(text: str) -> str:
    """Say it louder."""
    return text.upper()


async def main():
    agent = Agent(name="crier", instructions="Be brief.", tools=[shout])
    first = await Runner.run(agent, "Hello")
    print(first.final_output, first.context_wrapper.usage.total_tokens)

    streamed = Runner.run_streamed(agent, "Again", previous_response_id=first.last_response_id)
    events = [it.data async for it in streamed.stream_events() if it.type == "raw_response_event"]
    print([it.delta for it in events if it.type == "response.output_text.delta"])


asyncio.run(main())
