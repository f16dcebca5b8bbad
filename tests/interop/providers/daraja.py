"""Safaricom's Daraja, behind mpesa-daraja-mcp."""

import base64
import re
import secrets
from pathlib import Path

from ..harness import callbacks
from ..harness.agent import Agent
from ..harness.answers import Json
from ..harness.gateway import Gateway
from ..harness.loopback import Request, Response, UnknownPathError
from ..harness.processes import TOOLS
from .base import TOKEN, Payment, Provider, RefusalError, is_authorized, keyed, new_id

SHORTCODE, PASSKEY, CREDENTIAL = "600100", "marker-passkey", "marker-security-credential"
KEY, SECRET = "marker-consumer-key", "marker-consumer-secret"
# Each endpoint that pays: its commands, and the field that says who is paid.
PAYOUTS = {
    "/mpesa/b2c/v3/paymentrequest": ({"BusinessPayment", "SalaryPayment", "PromotionPayment"}, "PartyB"),
    "/mpesa/b2b/v1/paymentrequest": ({"BusinessPayBill", "BusinessBuyGoods"}, "PartyB"),
    "/mpesa/b2b/v1/remittax": ({"PayTaxToKRA"}, "PartyB"),
    "/mpesa/reversal/v1/request": ({"TransactionReversal"}, "TransactionID"),
}


def _check(holds: object, field: str) -> None:
    if not holds:
        message = f"Bad Request - Invalid {field}"
        raise RefusalError(400, {"requestId": new_id(8), "errorCode": "400.002.02", "errorMessage": message})


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def new_phone() -> str:
    return f"254712{secrets.randbelow(1_000_000):06}"


class Daraja(Provider):
    name, profile, currency = "mpesa-daraja", "en-KE", "KES"
    server_error = {"errorCode": "500.003.1001", "errorMessage": "Internal Server Error"}  # noqa: RUF012
    tables = callbacks.TABLE.replace('"mpesa"', f'"{name}"')

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "api.safaricom.co.ke")
        # The request of each payout and prompt, by the id that it was given.
        self.accepted: dict[str, Json] = {}

    def server(self, folder: Path) -> tuple[list[str | Path], dict[str, str]]:
        return [TOOLS / "servers/bin/mpesa-daraja-mcp"], {
            "HTTPS_PROXY": self.url,
            "SSL_CERT_FILE": str(self.ca_file),
            "DARAJA_CONFIG_DIR": str(folder),
            "DARAJA_STATE_DB": str(folder / "daraja.db"),
            "DARAJA_ENV": "production",
            "DARAJA_ALLOW_LIVE_MONEY_MOVEMENT": "true",
            "DARAJA_CONSUMER_KEY": KEY,
            "DARAJA_CONSUMER_SECRET": SECRET,
            "DARAJA_SHORTCODE": SHORTCODE,
            "DARAJA_PASSKEY": PASSKEY,
            "DARAJA_INITIATOR_NAME": "operator",
            "DARAJA_SECURITY_CREDENTIAL": CREDENTIAL,
            "DARAJA_CALLBACK_BASE_URL": callbacks.URL,
        }

    def payment(self, agent: Agent, amount_minor: int) -> Payment:
        phone = new_phone()
        arguments = keyed(phone=f"0{phone[3:]}", amount=amount_minor // 100, remarks="Wages")
        return Payment("mpesa_b2c_payment", arguments, f"+{phone}", phone)

    def finish(self, gateway: Gateway, reference: str, *, is_paid: bool) -> None:
        sent = self.accepted[reference]
        result = callbacks.payout_made(reference, sent["Amount"]) if is_paid else callbacks.payout_failed(reference)
        assert callbacks.deliver(gateway, sent["ResultURL"], result) == callbacks.ACKNOWLEDGED

    def route(self, request: Request) -> Response:
        if (request.method, request.path) == ("GET", "/oauth/v1/generate"):
            _check(request.headers["Authorization"] == f"Basic {_base64(f'{KEY}:{SECRET}')}", "Authentication")
            return Response(200, {"access_token": TOKEN, "expires_in": "3599"})
        if not is_authorized(request):
            raise RefusalError(404, {"errorCode": "404.001.03", "errorMessage": "Invalid Access Token"})
        match request.method, request.path:
            case "POST", path if path in PAYOUTS:
                return Response(200, self._pay(path, request.body))
            case "POST", "/mpesa/stkpush/v1/processrequest":
                return Response(200, self._prompt(request.body))
            case "POST", "/mpesa/accountbalance/v1/query":
                return Response(200, self._acknowledge(request.body))
        raise UnknownPathError

    def _pay(self, path: str, body: Json) -> Json:
        commands, payee = PAYOUTS[path]
        _check(body["CommandID"] in commands, "CommandID")
        if "b2c" in path:
            used = {earlier.get("OriginatorConversationID") for earlier in self.accepted.values()}
            _check(body.get("OriginatorConversationID") not in {None, *used}, "OriginatorConversationID")
            _check(re.fullmatch(r"254[17]\d{8}", body["PartyB"]), "PartyB")
        acknowledgement = self._acknowledge(body)
        self._move(body[payee], body)
        return acknowledgement

    def _acknowledge(self, body: Json) -> Json:
        _check(body["SecurityCredential"] == CREDENTIAL, "SecurityCredential")
        _check(body.get("PartyA", body.get("ReceiverParty")) == SHORTCODE, "PartyA")
        for field in ("ResultURL", "QueueTimeOutURL"):
            _check(body[field].startswith("https://"), field)
        reference = f"AG_20260601_{new_id(20)}"
        self.accepted[reference] = body
        return {
            "ConversationID": reference,
            "OriginatorConversationID": body.get("OriginatorConversationID", new_id(12)),
            "ResponseCode": "0",
            "ResponseDescription": "Accept the service request successfully.",
        }

    def _prompt(self, body: Json) -> Json:
        _check(body["Password"] == _base64(f"{SHORTCODE}{PASSKEY}{body['Timestamp']}"), "Password")
        _check(body["CallBackURL"].startswith("https://"), "CallBackURL")
        self._move(body["PhoneNumber"], body)
        reference = f"ws_CO_{new_id(20)}"
        self.accepted[reference] = body
        return {"MerchantRequestID": new_id(12), "CheckoutRequestID": reference, "ResponseCode": "0"}

    def _move(self, account: str, body: Json) -> None:
        _check(type(body["Amount"]) is int and not self.declines, "Amount")
        self.moved.append((account, body["Amount"] * 100))
