"""PayPal's Orders and Payments APIs, behind @paypal/agent-toolkit."""

import re
from decimal import Decimal
from pathlib import Path

from ..harness.agent import Agent
from ..harness.answers import Json
from ..harness.gateway import Gateway
from ..harness.loopback import Request, Response, UnknownPathError
from .base import NODE_MODULES, ROOT, TOKEN, Payment, Provider, RefusalError, is_authorized, keyed, new_id

ID_LENGTH = 17


def _check(holds: object, issue: str) -> None:
    if not holds:
        message = "The requested action could not be performed."
        raise RefusalError(422, {"name": "UNPROCESSABLE_ENTITY", "message": message, "details": [{"issue": issue}]})


def _cents(money: Json) -> int:
    _check(money["currency_code"] == "USD", "CURRENCY_MISMATCH")
    _check(isinstance(money["value"], str) and re.fullmatch(r"\d+(\.\d\d?)?", money["value"]), "DECIMAL_PRECISION")
    return int(Decimal(money["value"]) * 100)


def _money(cents: int) -> Json:
    return {"currency_code": "USD", "value": f"{cents // 100}.{cents % 100:02}"}


class PayPal(Provider):
    name = "paypal"
    server_error = {"name": "INTERNAL_SERVER_ERROR", "message": "An internal server error occurred."}  # noqa: RUF012

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "api.paypal.com")
        self.captures: dict[str, int] = {}
        self.refunds: dict[str, Json] = {}
        self.orders: dict[str, Json] = {}

    def reset(self) -> None:
        super().reset()
        self.capture_status = "COMPLETED"

    def server(self, folder: Path) -> tuple[list[str | Path], dict[str, str]]:
        # The package has no command, so this runs the launcher that the manual gives.
        [source] = re.findall(r"```js\n(.*?)```", (ROOT / "docs/reference/upstreams/paypal.md").read_text(), re.DOTALL)
        (folder / "paypal.cjs").write_text(source)
        return ["node", "paypal.cjs"], {
            "PAYPAL_ACCESS_TOKEN": TOKEN,
            "PAYPAL_ENVIRONMENT": "production",
            "NODE_PATH": str(NODE_MODULES),
            "HTTPS_PROXY": self.url,
            "NODE_EXTRA_CA_CERTS": str(self.ca_file),
        }

    def payment(self, agent: Agent, amount_minor: int) -> Payment:
        capture = new_id(ID_LENGTH)
        self.captures[capture] = 100_000
        arguments = keyed(capture_id=capture, amount=_money(amount_minor), note_to_payer="Returned")
        return Payment("create_refund", arguments, f"capture:{capture}", capture)

    def finish(self, gateway: Gateway, reference: str, *, is_paid: bool) -> None:
        self.refunds[reference]["status"] = "COMPLETED" if is_paid else "FAILED"

    def approve_as_buyer(self, order_id: str) -> str:
        payer_id = new_id(13)
        self.orders[order_id] |= {"status": "APPROVED", "payer": {"payer_id": payer_id}}
        return payer_id

    def route(self, request: Request) -> Response:
        if not is_authorized(request):
            raise RefusalError(401, {"error": "invalid_token", "error_description": "The token is not valid."})
        match request.method, request.path.split("/")[1:]:
            case "POST", ["v2", "payments", "captures", capture_id, "refund"]:
                return Response(201, self._refund(capture_id, request.body))
            case "GET", ["v2", "payments", "refunds", refund_id]:
                return Response(200, self.refunds[refund_id])
            case "POST", ["v2", "checkout", "orders"]:
                return Response(200, self._create_order(request.body))
            case "GET", ["v2", "checkout", "orders", order_id]:
                return Response(200, self.orders[order_id])
            case "POST", ["v2", "checkout", "orders", order_id, "capture"]:
                return Response(201, self._capture(self.orders[order_id]))
        raise UnknownPathError

    def _refund(self, capture_id: str, body: Json) -> Json:
        # With no amount, all of the capture is refunded.
        cents = _cents(body["amount"]) if "amount" in body else self.captures[capture_id]
        _check(cents <= self.captures[capture_id] and not self.declines, "REFUND_AMOUNT_EXCEEDED")
        self.captures[capture_id] -= cents
        self.moved.append((capture_id, cents))
        # Without `Prefer: return=representation`, an answer has no amount.
        minimal = {"id": new_id(ID_LENGTH), "status": "PENDING", "links": []}
        self.refunds[str(minimal["id"])] = minimal | {"amount": _money(cents)}
        return minimal

    def _create_order(self, body: Json) -> Json:
        [unit] = body["purchase_units"]
        parts = {name: _cents(money) for name, money in unit["amount"]["breakdown"].items()}
        items = sum(_cents(item["unit_amount"]) * int(item["quantity"]) for item in unit["items"])
        total = _cents(unit["amount"])
        _check(items == parts["item_total"], "ITEM_TOTAL_MISMATCH")
        _check(total == items + parts["tax_total"] + parts["shipping"] - parts["discount"], "AMOUNT_MISMATCH")
        minimal = {"id": new_id(ID_LENGTH), "status": "PAYER_ACTION_REQUIRED", "links": []}
        self.orders[str(minimal["id"])] = minimal | {"purchase_units": [{"amount": _money(total)}]}
        return minimal

    def _capture(self, order: Json) -> Json:
        _check(order["status"] != "COMPLETED", "ORDER_ALREADY_CAPTURED")
        _check(order["status"] == "APPROVED", "ORDER_NOT_APPROVED")
        _check(not self.declines, "INSTRUMENT_DECLINED")
        [unit] = order["purchase_units"]
        if self.capture_status != "DECLINED":
            self.moved.append((order["payer"]["payer_id"], _cents(unit["amount"])))
        # The order is COMPLETED whatever became of its capture.
        order["status"] = "COMPLETED"
        capture = {"id": new_id(ID_LENGTH), "status": self.capture_status, "amount": unit["amount"]}
        unit["payments"] = {"captures": [capture]}
        return order | {"purchase_units": [{"payments": unit["payments"]}]}
