"""An agent on mcp 1.x, speaking the line protocol of harness/clients.py."""

import asyncio
import json
import os
import sys

import httpx
from mcp import ClientSession, McpError
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel


def wire(model: BaseModel) -> object:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


async def main(url: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ['LANGO_TOKEN']}"}
    async with (
        httpx.AsyncClient(headers=headers, timeout=None) as http,
        streamable_http_client(url, http_client=http) as (reader, writer, _),
        ClientSession(reader, writer) as session,
    ):
        greeting = await session.initialize()
        listing = await session.list_tools()
        say(protocol=greeting.protocolVersion, tools=[wire(tool) for tool in listing.tools])
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                say(result=wire(await session.call_tool(**json.loads(line))))
            except McpError as error:
                say(error=wire(error.error))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
