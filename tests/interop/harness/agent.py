"""An agent as the tests see it, and a bare HTTP one for tests that are not about a client."""

import json
import uuid
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection

from .answers import Json
from .gateway import AGENT_SCOPES, BUDGET, Gateway
from .processes import PATIENCE_S


@dataclass(frozen=True)
class Reply:
    """Holds `result` or `error` as on the wire, and the HTTP `status` where the client shows it."""

    message: Json

    @property
    def result(self) -> Json:
        assert "result" in self.message, self.message
        result: Json = self.message["result"]
        return result

    @property
    def decision(self) -> Json:
        decision: Json = self.result["_meta"]["lango/decision"]
        return decision

    @property
    def codes(self) -> list[str]:
        return [reason["code"] for reason in self.decision["reasons"]]

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.result["content"])


class Agent(ABC):
    """Each has a new identity, so tests that share a gateway share no budget, key or history."""

    def __init__(self, gateway: Gateway, scopes: str = AGENT_SCOPES) -> None:
        self.gateway = gateway
        self.name = f"agent-{uuid.uuid4().hex}"
        self.token = gateway.token(self.name, scopes)

    @abstractmethod
    def call(self, tool: str, arguments: Json) -> Reply: ...

    def call_approved(self, tool: str, arguments: Json) -> Json:
        """Makes a call, has a person approve its hold, and returns the gateway's record of it."""
        held = self.call(tool, arguments)
        assert held.decision["state"] == "held", held.text
        return self.gateway.approve(held.decision["id"])

    def budget(self, *, simulated: bool = False) -> Json:
        balances: list[Json] = self.call("lango_budget", {}).result["structuredContent"]["budgets"]
        [balance] = [each for each in balances if (each["budget"], each.get("simulated", False)) == (BUDGET, simulated)]
        return balance

    def remaining(self) -> str:
        return str(self.budget()["remaining"])


class BareAgent(Agent):
    def call(self, tool: str, arguments: Json) -> Reply:
        return self._request("tools/call", {"name": tool, "arguments": arguments})

    def call_paying(self, tool: str, arguments: Json, payment: Json) -> Reply:
        return self._request("tools/call", {"name": tool, "arguments": arguments, "_meta": {"x402/payment": payment}})

    def tools(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self._request("tools/list", {}).result["tools"]}

    def _request(self, method: str, params: Json) -> Reply:
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": "2025-11-25",
        }
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        with closing(HTTPConnection(self.gateway.address, timeout=PATIENCE_S)) as connection:
            connection.request("POST", "/mcp", body, headers)
            response = connection.getresponse()
            return Reply({"status": response.status, **json.load(response)})
