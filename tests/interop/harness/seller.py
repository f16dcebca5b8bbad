"""An MCP server on loopback whose tools are paid for by x402. It believes any payment, and has no chain behind it."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .answers import Json

MANIFEST = """\
rail = "stablecoin"

[tools.forecast]
effect = "read"

[tools.subscribe]
effect = "write"
moves_money = false
"""
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}
    for name in ("forecast", "subscribe")
]
GOODS = "Sunny, 27 degrees."
TRANSACTION = "0x" + "7a" * 32
# In mixed case, as wallets write addresses.
PAY_TO = "0x209693Bc6afc0C5328bA36FaF03C514EF312287C"


@dataclass(frozen=True)
class Chain:
    """A network's names in both versions of x402, and its USDC contract."""

    name: str
    caip2: str
    asset: str
    asset_name: str


BASE = Chain("base", "eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin")
BASE_SEPOLIA = Chain("base-sepolia", "eip155:84532", "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC")


def challenge(version: int, millionths: int, chain: Chain = BASE, **changes: object) -> Json:
    resource = "mcp://tool/forecast"
    offer = {
        "scheme": "exact",
        "asset": chain.asset,
        "payTo": PAY_TO,
        "maxTimeoutSeconds": 300,
        "extra": {"name": chain.asset_name, "version": "2"},
    }
    document: Json = {"x402Version": version, "error": "Payment required"}
    if version == 1:
        offer |= {"network": chain.name, "maxAmountRequired": str(millionths), "resource": resource}
    else:
        offer |= {"network": chain.caip2, "amount": str(millionths)}
        document["resource"] = {"url": resource}
    return document | {"accepts": [offer | changes]}


class Seller(ThreadingHTTPServer):
    # What a call is answered if it has no payment, or if its payment does not settle.
    challenge: Json
    settles: bool
    # The payment of every call that arrived with one.
    payments: list[Json]

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Mcp)
        self.reset()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/mcp"

    def reset(self) -> None:
        self.challenge, self.settles, self.payments = challenge(2, 1), True, []

    def demand(self) -> Json:
        content = [{"type": "text", "text": json.dumps(self.challenge)}]
        return {"content": content, "structuredContent": self.challenge, "isError": True}

    def sell(self, params: Json) -> Json:
        payment = params.get("_meta", {}).get("x402/payment")
        if payment is None:
            return self.demand()
        self.payments.append(payment)
        if not self.settles:
            return self.demand()
        network = payment.get("accepted", payment)["network"]
        receipt = {"success": True, "transaction": TRANSACTION, "network": network}
        return {"content": [{"type": "text", "text": GOODS}], "_meta": {"x402/payment-response": receipt}}


@contextmanager
def running_seller() -> Iterator[Seller]:
    with Seller() as seller:
        threading.Thread(target=seller.serve_forever, daemon=True).start()
        try:
            yield seller
        finally:
            seller.shutdown()


class _Mcp(BaseHTTPRequestHandler):
    server: Seller
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self.send(405, b"")

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            return self.send(202, b"")
        self.send(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **self.answer(message)}).encode())

    def answer(self, request: Json) -> Json:
        match request["method"]:
            case "initialize":
                about = {"name": "seller", "version": "1"}
                return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
            case "ping":
                return {"result": {}}
            case "tools/list":
                return {"result": {"tools": TOOLS}}
            case "tools/call":
                return {"result": self.server.sell(request["params"])}
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}

    def send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
