"""Pays one invoice through Lango, and waits for the outcome. It is safe to interrupt and to run again.

Usage: AGENT_TOKEN=... python3 pay.py URL INVOICE AMOUNT PAYEE
"""

import asyncio
import os
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

UNFINISHED = {"held", "queued", "dispatched", "pending"}


async def pay(client: Client, invoice: str, amount: str, payee: str) -> str:
    # The key comes from the invoice, not from a random number, so a second run repeats the first call.
    arguments = {"amount": amount, "currency": "KES", "payee": payee, "idempotency_key": f"invoice-{invoice}"}
    last_state, pause_s = None, 0.5
    while True:
        try:
            result = await client.call_tool("lango_pay", arguments)
        except MCPError as error:  # such as a spent budget, or a missing scope
            print(error.error.message)
            return "refused"
        decision = (result.meta or {})["lango/decision"]
        state: str = decision["state"]
        if state != last_state:
            print(state, *(reason["code"] for reason in decision["reasons"]), flush=True)
            last_state = state
        # `unknown` ends the wait too. It needs a person, and never a new key.
        if state not in UNFINISHED:
            return state
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 30)


async def main(url: str, invoice: str, amount: str, payee: str) -> int:
    headers = {"Authorization": f"Bearer {os.environ['AGENT_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        return 0 if await pay(client, invoice, amount, payee) == "succeeded" else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
