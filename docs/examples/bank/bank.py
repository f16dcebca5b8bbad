"""A toy bank as an MCP server on stdio. It moves no money: each transfer is a row of bank-statement.csv."""

import csv
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

STATEMENT = Path("bank-statement.csv")
HEADINGS = ["Ref", "Date", "Account", "Amount", "Narrative"]
CLOSED_ACCOUNT = "0000000"
# A transfer to this account is made, and then answered as if the bank had timed out.
SLOW_ACCOUNT = "9999999"

TOOLS = [
    {
        "name": "transfer",
        "description": "Sends Kenyan shillings to a bank account.",
        "inputSchema": {
            "type": "object",
            "properties": {"account": {"type": "string"}, "amount": {"type": "integer"}},
            "required": ["account", "amount"],
        },
    },
    {
        "name": "list_transfers",
        "description": "Lists the transfers made so far.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": True},
    },
]


def list_transfers() -> dict[str, Any]:
    with STATEMENT.open(newline="") as file:
        return {"transfers": list(csv.DictReader(file))}


def transfer(account: str, amount: int) -> dict[str, Any]:
    if account == CLOSED_ACCOUNT:
        return {"status": "declined", "reason": "The account is closed."}
    reference = f"TR{len(list_transfers()['transfers']) + 1:04}"
    with STATEMENT.open("a", newline="") as file:
        csv.writer(file).writerow([reference, f"{datetime.now(UTC):%FT%TZ}", account, -amount, "Transfer"])
    return {"status": "timeout"} if account == SLOW_ACCOUNT else {"status": "paid", "id": reference}


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            about = {"name": "toy-bank", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            result = transfer(**params["arguments"]) if params["name"] == "transfer" else list_transfers()
            return {"result": {"content": [{"type": "text", "text": json.dumps(result)}]}}
        case _:
            return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    if not STATEMENT.exists():
        STATEMENT.write_text(",".join(HEADINGS) + "\n")
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
