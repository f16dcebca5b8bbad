"""Daraja's callbacks, and their delivery to the gateway."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from .answers import Json
from .calls import DARAJA_PHONE
from .gateway import Gateway
from .processes import PATIENCE_S

SECRET = "marker-callback-secret"
URL = f"https://pay.shop.example/callbacks/safaricom/{SECRET}"
TABLE = f"""\
[callbacks.safaricom]
format = "daraja"
upstream = "mpesa"
secret = "{SECRET}"
"""
ACKNOWLEDGED = (200, {"ResultCode": 0, "ResultDesc": "Accepted"})
RECEIPT = "NLJ41HAY6Q"


def _payout_result(reference: str, code: int, description: str) -> Json:
    return {
        "ResultType": 0,
        "ResultCode": code,
        "ResultDesc": description,
        "OriginatorConversationID": "10571-7910404-1",
        "ConversationID": reference,
        "TransactionID": RECEIPT,
    }


def payout_made(reference: str, amount_kes: int) -> Json:
    parameters = [
        {"Key": "TransactionAmount", "Value": amount_kes},
        {"Key": "TransactionReceipt", "Value": RECEIPT},
        {"Key": "ReceiverPartyPublicName", "Value": f"{DARAJA_PHONE} - Achieng Otieno"},
    ]
    result = _payout_result(reference, 0, "The service request is processed successfully.")
    return {"Result": result | {"ResultParameters": {"ResultParameter": parameters}}}


def payout_failed(reference: str) -> Json:
    return {"Result": _payout_result(reference, 2001, "The initiator information is invalid.")}


def prompt_paid(reference: str, amount_kes: int) -> Json:
    items = [{"Name": "Amount", "Value": amount_kes}, {"Name": "MpesaReceiptNumber", "Value": RECEIPT}]
    callback = {
        "MerchantRequestID": "29115-34620561-1",
        "CheckoutRequestID": reference,
        "ResultCode": 0,
        "ResultDesc": "The service request is processed successfully.",
        "CallbackMetadata": {"Item": items},
    }
    return {"Body": {"stkCallback": callback}}


def deliver(gateway: Gateway, url: str, callback: Json) -> tuple[int, Json]:
    """Posts to the URL's path on the gateway, as a reverse proxy would. The URL's own host is never dialled."""
    with closing(HTTPConnection(gateway.address, timeout=PATIENCE_S)) as connection:
        connection.request("POST", urlsplit(url).path, json.dumps(callback), {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "{}")
