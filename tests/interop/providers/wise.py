"""Wise's quotes, recipients and transfers, behind wise-agent-toolkit."""

import json
import secrets
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..harness.agent import Agent
from ..harness.answers import Json
from ..harness.gateway import Gateway
from ..harness.loopback import Request, Response, UnknownPathError
from ..harness.processes import TOOLS
from .base import TOKEN, Payment, Provider, RefusalError, is_authorized, keyed

PROFILE = "25"
RATE = 0.8
FEE = 1.25
HOLDER = "Ada Lovelace"


def _check(holds: object, code: str) -> None:
    if not holds:
        raise RefusalError(422, {"errors": [{"code": code, "message": "The request was refused."}]})


def _new_number() -> int:
    return 10_000_000 + secrets.randbelow(90_000_000)


class Wise(Provider):
    name = "wise"
    server_error = {"errors": [{"code": "unexpected.error", "message": "Something went wrong."}]}  # noqa: RUF012

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.quotes: dict[str, Json] = {}
        self.recipients: dict[int, Json] = {}
        self.transfers: dict[str, Json] = {}

    def reset(self) -> None:
        super().reset()
        self.quotes_last = timedelta(minutes=30)

    def server(self, folder: Path) -> tuple[list[str | Path], dict[str, str]]:
        options = ["--host", self.url, "--profile_id", PROFILE]
        return [TOOLS / "servers/bin/python", "-m", "wise_agent_toolkit.mcp", *options], {"WISE_API_KEY": TOKEN}

    def recipient(self) -> int:
        number = _new_number()
        self.recipients[number] = {
            "id": number,
            "name": {"fullName": HOLDER},
            "currency": "GBP",
            "active": True,
            "details": {"sortCode": "040075", "accountNumber": str(number)},
            "accountSummary": f"(04-00-75) {number}",
        }
        return number

    def quote(self, agent: Agent, source_amount: float) -> str:
        arguments = {"source_currency": "USD", "target_currency": "GBP", "source_amount": source_amount}
        reply = agent.call("create_quote", arguments)
        return str(json.loads(reply.result["content"][0]["text"])["id"])

    def payment(self, agent: Agent, amount_minor: int) -> Payment:
        recipient, quote = self.recipient(), self.quote(agent, source_amount=amount_minor / 100)
        agent.call("get_recipient_account_by_id", {"account_id": recipient})
        arguments = keyed(quote_uuid=quote, target_account=recipient, reference="Invoice 7")
        return Payment("create_transfer", arguments, f"wise:{recipient}/(04-00-75){recipient}", str(recipient))

    def finish(self, gateway: Gateway, reference: str, *, is_paid: bool) -> None:
        self.transfers[reference]["status"] = "outgoing_payment_sent" if is_paid else "cancelled"

    def route(self, request: Request) -> Response:
        if not is_authorized(request):
            raise RefusalError(401, {"error": "invalid_token"})
        match request.method, request.path.split("/")[1:]:
            case "POST", ["v3", "profiles", profile, "quotes"] if profile == PROFILE:
                return Response(200, self._quote(request.body))
            case "GET", ["v3", "profiles", profile, "quotes", quote_id] if profile == PROFILE:
                return Response(200, self.quotes[quote_id])
            case "GET", ["v2", "accounts"]:
                return Response(200, {"content": list(self.recipients.values()), "size": len(self.recipients)})
            case "GET", ["v2", "accounts", number]:
                return Response(200, self.recipients[int(number)])
            case "POST", ["v1", "transfers"]:
                return Response(200, self._transfer(request.body))
            case "GET", ["v1", "transfers", transfer_id]:
                return Response(200, self.transfers[transfer_id])
        raise UnknownPathError

    def _quote(self, body: Json) -> Json:
        # A quote states the amount that was asked for. The other is only in its payment options.
        amounts = {name: body[name] for name in ("sourceAmount", "targetAmount") if name in body}
        _check(len(amounts) == 1, "error.quote.amount")
        source = amounts.get("sourceAmount") or round(amounts["targetAmount"] / RATE + FEE, 2)
        option = {"payIn": "BALANCE", "fee": {"total": FEE}, "sourceAmount": source}
        quote: Json = amounts | {
            "id": str(uuid.uuid4()),
            "sourceCurrency": body["sourceCurrency"],
            "targetCurrency": body["targetCurrency"],
            "rate": RATE,
            "status": "PENDING",
            "expirationTime": (datetime.now(UTC) + self.quotes_last).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "paymentOptions": [option | {"targetAmount": round((source - FEE) * RATE, 2)}],
        }
        self.quotes[quote["id"]] = quote
        return quote

    def _transfer(self, body: Json) -> Json:
        key = str(uuid.UUID(body["customerTransactionId"]))
        for transfer in self.transfers.values():
            if transfer["customerTransactionId"] == key:
                return transfer
        quote, recipient = self.quotes[body["quoteUuid"]], self.recipients[body["targetAccount"]]
        _check(quote["status"] == "PENDING", "error.quote.already.used")
        _check(datetime.fromisoformat(quote["expirationTime"]) > datetime.now(UTC), "error.quote.expired")
        _check(quote["targetCurrency"] == recipient["currency"] and not self.declines, "error.recipient.invalid")
        quote["status"] = "ACCEPTED"
        [option] = quote["paymentOptions"]
        self.moved.append((str(recipient["id"]), round(option["sourceAmount"] * 100)))
        transfer = {
            "id": _new_number(),
            "user": 1,
            "targetAccount": recipient["id"],
            "quoteUuid": quote["id"],
            "status": "incoming_payment_waiting",
            "rate": RATE,
            "created": "2026-06-01 09:30:00",
            "details": body["details"],
            "sourceCurrency": quote["sourceCurrency"],
            # The fee is taken from the quote's amount, and a transfer states what is left.
            "sourceValue": round(option["sourceAmount"] - FEE, 2),
            "targetCurrency": quote["targetCurrency"],
            "targetValue": option["targetAmount"],
            "customerTransactionId": key,
        }
        self.transfers[str(transfer["id"])] = transfer
        return transfer
