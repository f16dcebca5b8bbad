"""Drives the official MCP clients, each in a process that keeps one connection.

A process connects and prints `{"protocol", "tools"}`. Then, for each line `{"name", "arguments"}` that it reads, it
prints `{"result"}` or `{"error", "status"?}`. It never reconnects, and any other failure ends it.
"""

import json
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .agent import Agent, Reply
from .answers import Json
from .gateway import Gateway
from .processes import PATIENCE_S, TOOLS, environment, stop

SOURCES = Path(__file__).parent.parent / "clients"
LEGACY, MODERN = "2025-11-25", "2026-07-28"


@dataclass(frozen=True)
class Client:
    runtime: str | Path
    script: str
    protocol: str
    # How the application hears of a spent budget: "http" (status and body), "error" (typed) or "result".
    hears_402_as: str


CLIENTS = {
    "python-1": Client(TOOLS / "mcp1/bin/python", "python_1.py", LEGACY, "result"),
    "python-2-legacy": Client(TOOLS / "main/bin/python", "python_2.py", LEGACY, "error"),
    "python-2-modern": Client(TOOLS / "main/bin/python", "python_2.py", MODERN, "error"),
    "typescript-1": Client("node", "dist/typescript_1.js", LEGACY, "http"),
    "typescript-2-legacy": Client("node", "dist/typescript_2.js", LEGACY, "http"),
    "typescript-2-modern": Client("node", "dist/typescript_2.js", MODERN, "http"),
}


class ClientAgent(Agent):
    tools: dict[str, Json]

    def __init__(self, gateway: Gateway, client: Client) -> None:
        super().__init__(gateway)
        self.client = client
        mode = "legacy" if client.protocol == LEGACY else "auto"
        self.process = subprocess.Popen(
            [client.runtime, SOURCES / client.script, gateway.url, mode],
            env=environment({"LANGO_TOKEN": self.token}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def call(self, tool: str, arguments: Json) -> Reply:
        assert self.process.stdin
        self.process.stdin.write(json.dumps({"name": tool, "arguments": arguments}).encode() + b"\n")
        self.process.stdin.flush()
        return Reply(self.next_message())

    def next_message(self) -> Json:
        assert self.process.stdout
        readable, _, _ = select.select([self.process.stdout], [], [], PATIENCE_S)
        assert readable, "the client hangs"
        line = self.process.stdout.readline()
        assert line, "the client ended; see its standard error"
        message: Json = json.loads(line)
        return message


@contextmanager
def connected(gateway: Gateway, client: Client) -> Iterator[ClientAgent]:
    agent = ClientAgent(gateway, client)
    with agent.process:
        try:
            greeting = agent.next_message()
            assert greeting["protocol"] == client.protocol
            agent.tools = {tool["name"]: tool for tool in greeting["tools"]}
            yield agent
        finally:
            stop(agent.process)
