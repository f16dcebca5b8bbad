"""An agent on mcp 2.x, speaking the line protocol of harness/clients.py. Its negotiation mode follows the URL."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation
from pydantic import BaseModel

CLIENT_INFO = Implementation(name="lango-interop", version="1")


def wire(model: BaseModel) -> object:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


async def main(url: str, mode: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ['LANGO_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=None) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, client_info=CLIENT_INFO) as client,
    ):
        listing = await client.list_tools()
        say(protocol=client.protocol_version, tools=[wire(tool) for tool in listing.tools])
        while line := await asyncio.to_thread(sys.stdin.readline):
            try:
                say(result=wire(await client.call_tool(**json.loads(line))))
            except MCPError as error:
                say(error=wire(error.error))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2]))
