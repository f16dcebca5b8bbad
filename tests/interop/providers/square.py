"""Square's Payments and Refunds APIs, behind square-mcp-server."""

from pathlib import Path

from ..harness.agent import Agent
from ..harness.answers import Json
from ..harness.gateway import Gateway
from ..harness.loopback import Request, Response, UnknownPathError
from .base import NODE_MODULES, TOKEN, Payment, Provider, RefusalError, is_authorized, keyed, new_id

TOOL = "make_api_request"
MAX_KEY_LENGTH = 45


def _refusal(status: int, category: str, code: str) -> RefusalError:
    return RefusalError(
        status, {"errors": [{"code": code, "detail": "The request was refused.", "category": category}]}
    )


def _check(holds: object, code: str) -> None:
    if not holds:
        raise _refusal(400, "INVALID_REQUEST_ERROR", code)


def _cents(money: Json) -> int:
    _check(type(money.get("amount")) is int, "EXPECTED_INTEGER")
    _check(money["amount"] > 0, "VALUE_TOO_LOW")
    _check(money.get("currency") == "USD", "CURRENCY_MISMATCH")
    return int(money["amount"])


def call(service: str, method: str, **request: object) -> Json:
    return {"service": service, "method": method, "request": request}


class Square(Provider):
    name = "square"
    server_error = {"errors": [{"code": "INTERNAL_SERVER_ERROR", "category": "API_ERROR"}]}  # noqa: RUF012

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "connect.squareup.com")
        self.payments: dict[str, Json] = {}
        self.refunds: dict[str, Json] = {}
        self.keys: set[str] = set()

    def server(self, folder: Path) -> tuple[list[str | Path], dict[str, str]]:
        preload, program = NODE_MODULES.parent / "through-proxy.cjs", NODE_MODULES / "square-mcp-server/dist/index.js"
        variables = {"ACCESS_TOKEN": TOKEN, "HTTPS_PROXY": self.url, "NODE_EXTRA_CA_CERTS": str(self.ca_file)}
        return ["node", "--require", preload, program, "start"], variables

    def sale(self, cents: int) -> str:
        payment_id = f"pay{new_id(22)}"
        money = {"amount": cents, "currency": "USD"}
        self.payments[payment_id] = {"id": payment_id, "status": "COMPLETED", "amount_money": money}
        return payment_id

    def payment(self, agent: Agent, amount_minor: int) -> Payment:
        sale, money = self.sale(100_000), {"amount": amount_minor, "currency": "USD"}
        arguments = keyed(**call("refunds", "payment", payment_id=sale, amount_money=money, reason="Returned"))
        return Payment(TOOL, arguments, f"payment:{sale}", sale)

    def finish(self, gateway: Gateway, reference: str, *, is_paid: bool) -> None:
        self.refunds[reference]["status"] = "COMPLETED" if is_paid else "REJECTED"

    def route(self, request: Request) -> Response:
        if not is_authorized(request):
            raise _refusal(401, "AUTHENTICATION_ERROR", "UNAUTHORIZED")
        match request.method, request.path.split("/")[1:]:
            case "POST", ["v2", "refunds"]:
                return Response(200, {"refund": self._refund(request.body)})
            case "POST", ["v2", "payments"]:
                return Response(200, {"payment": self._charge(request.body)})
            case "GET", ["v2", "refunds", refund_id]:
                return Response(200, {"refund": self.refunds[refund_id]})
            case "GET", ["v2", "payments", payment_id]:
                return Response(200, {"payment": self.payments[payment_id]})
        raise UnknownPathError

    def _use_key(self, body: Json) -> None:
        key = body.get("idempotency_key", "")
        _check(key, "MISSING_REQUIRED_PARAMETER")
        _check(len(key) <= MAX_KEY_LENGTH, "VALUE_TOO_LONG")
        _check(key not in self.keys, "IDEMPOTENCY_KEY_REUSED")
        self.keys.add(key)

    def _refund(self, body: Json) -> Json:
        self._use_key(body)
        cents, sale = _cents(body["amount_money"]), self.payments.get(body["payment_id"])
        if not sale:
            raise _refusal(404, "INVALID_REQUEST_ERROR", "NOT_FOUND")
        if self.declines or cents > sale["amount_money"]["amount"]:
            raise _refusal(400, "REFUND_ERROR", "REFUND_AMOUNT_INVALID")
        self.moved.append((sale["id"], cents))
        refund_id = f"{sale['id']}_{new_id(20)}"
        self.refunds[refund_id] = {
            "id": refund_id,
            "status": "PENDING",
            "amount_money": body["amount_money"],
            "payment_id": sale["id"],
        }
        return self.refunds[refund_id]

    def _charge(self, body: Json) -> Json:
        self._use_key(body)
        cents = sum(_cents(body[part]) for part in ("amount_money", "tip_money") if part in body)
        _check(body.get("source_id"), "MISSING_REQUIRED_PARAMETER")
        _check(body.get("customer_id") or not body["source_id"].startswith("ccof:"), "MISSING_REQUIRED_PARAMETER")
        if self.declines:
            raise _refusal(402, "PAYMENT_METHOD_ERROR", "GENERIC_DECLINE")
        self.moved.append((body["source_id"], cents))
        return self.payments[self.sale(cents)]
