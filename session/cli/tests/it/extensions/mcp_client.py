"""Calls the word-count extension through `tenure mcp`, with the official SDK."""

import asyncio
import json
import os
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:], env=dict(os.environ))
    async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
        await session.initialize()
        listed = (await session.list_tools()).tools
        tools = {tool.name: tool.input_schema for tool in listed if tool.name.startswith("ext")}
        counted = await session.call_tool("ext_word-count_count", {"path": "docs/a.md"})
        refused = await session.call_tool("ext_word-count_count", {"path": "secret.md"})
        report = {
            "tools": sorted(tools),
            "required": tools["ext_word-count_count"]["required"],
            "counted": counted.structured_content,
            "refused": refused.is_error and "denied" in refused.content[0].text,
        }
        print(json.dumps(report))


asyncio.run(main())
