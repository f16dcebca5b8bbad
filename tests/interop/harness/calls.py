"""A valid call to each of mpesa-mcp's side-effect tools, and what the provider should receive for it."""

from dataclasses import dataclass

from .answers import Json

AMOUNT_KES = 1_500
# mpesa-mcp would pass these blanks on, so the provider's copy shows that Lango made the number canonical.
WRITTEN_PHONE = "0712 345 678"
DARAJA_PHONE = "254712345678"


@dataclass(frozen=True)
class Sample:
    path: str
    given: Json
    received: Json


_B2C, _B2B = "/mpesa/b2c/v3/paymentrequest", "/mpesa/b2b/v1/paymentrequest"
_TO_PHONE: Json = {"phone": WRITTEN_PHONE, "amount": AMOUNT_KES}

PAYOUTS = {
    "mpesa_b2c": Sample(_B2C, _TO_PHONE, {"PartyB": DARAJA_PHONE, "Amount": AMOUNT_KES}),
    "mpesa_business_pochi": Sample(_B2C, _TO_PHONE, {"PartyB": DARAJA_PHONE, "Amount": AMOUNT_KES}),
    "mpesa_business_paybill": Sample(
        _B2B,
        {"receiver_paybill": "888880", "account_reference": "ACC1", "amount": AMOUNT_KES},
        {"PartyB": "888880", "AccountReference": "ACC1", "Amount": AMOUNT_KES},
    ),
    "mpesa_business_buygoods": Sample(
        _B2B, {"till_number": "5123456", "amount": AMOUNT_KES}, {"PartyB": "5123456", "Amount": AMOUNT_KES}
    ),
    "mpesa_b2b_express_checkout": Sample(
        _B2B,
        {"receiver_till": "5123456", "account_reference": "ORDER1", "amount": AMOUNT_KES},
        {"receiverShortCode": "5123456", "amount": str(AMOUNT_KES)},
    ),
    "mpesa_tax_remittance": Sample(
        "/mpesa/b2b/v1/remittax",
        {"account_reference": "PRN1234", "amount": AMOUNT_KES},
        {"PartyB": "572572", "AccountReference": "PRN1234", "Amount": AMOUNT_KES},
    ),
    "mpesa_reversal": Sample(
        "/mpesa/reversal/v1/request",
        {"transaction_id": "QKL1A2B3C4", "amount": AMOUNT_KES},
        {"TransactionID": "QKL1A2B3C4", "Amount": AMOUNT_KES},
    ),
}

COLLECTIONS = {
    "mpesa_stk_push": Sample(
        "/mpesa/stkpush/v1/processrequest",
        _TO_PHONE | {"account_ref": "ORDER1"},
        {"PhoneNumber": DARAJA_PHONE, "Amount": AMOUNT_KES},
    ),
    "mpesa_ratiba_create": Sample(
        "/v1/ratiba/create",
        _TO_PHONE
        | {"standing_order_name": "Rent", "start_date": "20300101", "end_date": "20301231", "account_ref": "FLAT1"},
        {"PartyA": DARAJA_PHONE, "Amount": AMOUNT_KES},
    ),
    "mpesa_bill_manager_invoice": Sample(
        "/v1/billmanager-invoice/single-invoicing",
        _TO_PHONE | {"external_ref": "INV1", "billing_ref": "ACC1", "invoice_name": "Water", "due_date": "2030-01-31"},
        {"ReceiverPhoneNumber": DARAJA_PHONE, "amount": f"{AMOUNT_KES}.0"},
    ),
}

AIRTIME = {
    "airtime_send": Sample(
        "/version1/airtime/send",
        {"phone": WRITTEN_PHONE, "amount": str(AMOUNT_KES)},
        {"recipients": f'[{{"phoneNumber": "+{DARAJA_PHONE}", "amount": "KES {AMOUNT_KES}"}}]'},
    ),
}

WRITES = {
    "sms_send": Sample(
        "/version1/messaging",
        {"message": "Asante!\nKaribu tena.", "recipients": ["+254712345670", "+254712345671"]},
        {"message": "Asante!\nKaribu tena.", "to": "+254712345670,+254712345671"},
    ),
    "mpesa_bill_manager_cancel": Sample(
        "/v1/billmanager-invoice/cancel-single-invoice", {"external_reference": "INV1"}, {"externalReference": "INV1"}
    ),
    "mpesa_bill_manager_optin": Sample(
        "/v1/billmanager-invoice/optin", {"email": "bills@shop.example"}, {"callbackurl": "https://shop.example/mpesa"}
    ),
}

SAMPLES = PAYOUTS | COLLECTIONS | AIRTIME | WRITES


def arguments(tool: str, **changes: object) -> Json:
    return {"idempotency_key": f"key-for-{tool}", **SAMPLES[tool].given, **changes}
