"""What Daraja and Africa's Talking answer at each endpoint that has a side effect."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

REFERENCE = "REF-20260101-0001"
DECLINED = "The balance is insufficient."


def _payout(request: Json, accepts: bool) -> Json:
    code, description = ("0", "Accept the service request successfully.") if accepts else ("1", DECLINED)
    reference = REFERENCE if accepts else None
    # Express checkout shares the B2B endpoint, but writes and reads its fields in lower camel case.
    if "primaryShortCode" in request:
        return {"responseCode": code, "conversationId": reference, "responseDescription": description}
    return {"ResponseCode": code, "ConversationID": reference, "ResponseDescription": description}


def _prompt(_: Json, accepts: bool) -> Json:
    if accepts:
        return {"ResponseCode": "0", "CheckoutRequestID": REFERENCE, "CustomerMessage": "Success. Request accepted."}
    return {"ResponseCode": "1", "ResponseDescription": DECLINED}


def _bill_manager(_: Json, accepts: bool) -> Json:
    return {"rescode": "200", "resmsg": "Success"} if accepts else {"rescode": "409", "resmsg": "Not allowed"}


def accepted_as(reference: str) -> Json:
    """Accepts a prompt or a payout under a reference that no other test's payment has."""
    return {"ResponseCode": "0", "CheckoutRequestID": reference, "ConversationID": reference}


def airtime(status: str) -> Json:
    error = DECLINED if status == "Failed" else "None"
    return {"responses": [{"status": status, "requestId": REFERENCE, "errorMessage": error}]}


def sms(*statuses: str) -> Json:
    recipients = [{"number": f"+25471234567{n}", "status": status} for n, status in enumerate(statuses)]
    return {"SMSMessageData": {"Recipients": recipients}}


SIDE_EFFECTS: dict[str, Callable[[Json, bool], Json]] = {
    "/mpesa/b2c/v3/paymentrequest": _payout,
    "/mpesa/b2b/v1/paymentrequest": _payout,
    "/mpesa/b2b/v1/remittax": _payout,
    "/mpesa/reversal/v1/request": _payout,
    "/mpesa/stkpush/v1/processrequest": _prompt,
    "/v1/ratiba/create": _prompt,
    "/v1/billmanager-invoice/single-invoicing": _bill_manager,
    "/v1/billmanager-invoice/cancel-single-invoice": _bill_manager,
    "/v1/billmanager-invoice/optin": _bill_manager,
    "/version1/airtime/send": lambda _, accepts: airtime("Success" if accepts else "Failed"),
    "/version1/messaging": lambda _, accepts: sms("Success" if accepts else "InsufficientBalance"),
}
