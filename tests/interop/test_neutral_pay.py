"""lango_pay reaches each kind of payee through the real mpesa-mcp."""

import pytest

from .harness import answers
from .harness.agent import BareAgent
from .harness.answers import Json
from .harness.gateway import Gateway
from .harness.provider import Provider


@pytest.mark.parametrize(
    ("payee", "tool", "expected"),
    [
        ("0712 345 678", "mpesa_b2c", {"PartyB": "254712345678"}),
        ("shortcode:400200/inv-7", "mpesa_business_paybill", {"PartyB": "400200", "AccountReference": "INV-7"}),
        ("shortcode:555001", "mpesa_business_buygoods", {"PartyB": "555001"}),
    ],
)
def test_the_payee_picks_the_tool(gateway: Gateway, provider: Provider, payee: str, tool: str, expected: Json) -> None:
    provider.script = answers.accepted_as("REF-1")
    payment = {"amount": 150, "currency": "KES", "payee": payee, "idempotency_key": "invoice-7"}
    call = BareAgent(gateway).call_approved("lango_pay", payment)

    assert (call["state"], call["tool"], call["rail"]) == ("pending", tool, "mpesa")
    [sent] = provider.executed
    assert int(sent.body["Amount"]) == 150
    assert {name: sent.body[name] for name in expected} == expected


def test_cents_that_no_tool_can_send_are_refused(gateway: Gateway, provider: Provider) -> None:
    payment = {"amount": 150.5, "currency": "KES", "payee": "0712345678", "idempotency_key": "invoice-8"}
    assert BareAgent(gateway).call("lango_pay", payment).codes == ["NO_RAIL"]
    assert provider.executed == []
