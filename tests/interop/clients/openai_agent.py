"""An agent on the OpenAI Agents SDK, whose scripted model makes the calls given on standard input, one a turn.

It prints each tool output as the model received it, as a JSON list. Tracing is off, so only the gateway is dialled.
"""

import asyncio
import json
import os
import sys

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ScriptedModel, assistant_message, function_call


async def main(url: str) -> None:
    set_tracing_disabled(True)
    calls = json.load(sys.stdin)
    turns = [[function_call(call["name"], call["arguments"], call_id=f"call-{n}")] for n, call in enumerate(calls)]
    model = ScriptedModel([*turns, [assistant_message("Done.")]])
    headers = {"Authorization": f"Bearer {os.environ['LANGO_TOKEN']}"}
    async with MCPServerStreamableHttp({"url": url, "headers": headers}, client_session_timeout_seconds=60) as server:
        await Runner.run(Agent(name="Payer", model=model, mcp_servers=[server]), "Pay the invoices.")
    heard = model.calls[-1].input
    print(json.dumps([item["output"] for item in heard if item.get("type") == "function_call_output"]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
