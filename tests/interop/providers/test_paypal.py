"""PayPal's orders are metered by what PayPal says that they come to, and its refunds by what they state."""

import json

import pytest

from ..harness.agent import BareAgent
from ..harness.gateway import Gateway
from .base import keyed
from .paypal import PayPal


@pytest.fixture
def kind() -> object:
    return PayPal


def new_order(agent: BareAgent) -> str:
    """Comes to 71 USD, whatever `itemTotal` says."""
    items = [{"name": "Kettle", "itemCost": 30, "quantity": 2, "taxPercent": 10, "itemTotal": 1}]
    arguments = keyed(currencyCode="USD", items=items, shippingCost=5)
    assert agent.call_approved("create_order", arguments)["state"] == "succeeded"
    # From the agent's repeat, since an approver's copy masks an id that looks like an account number.
    return str(json.loads(agent.call("create_order", arguments).result["content"][0]["text"])["id"])


def test_a_refund_with_no_amount_is_refused(agent: BareAgent, provider: PayPal) -> None:
    arguments = provider.payment(agent, 5_000).arguments
    del arguments["amount"]
    assert agent.call("create_refund", arguments).decision["state"] == "blocked"
    assert provider.moved == []


def test_an_order_is_captured_only_for_the_agent_that_saw_it_approved(
    agent: BareAgent, gateway: Gateway, provider: PayPal
) -> None:
    order = new_order(agent)
    agent.call("get_order", {"id": order})
    buyer = provider.approve_as_buyer(order)
    assert agent.call("pay_order", keyed(id=order)).codes == ["UNKNOWN_REFERENCE"]
    agent.call("get_order", {"id": order})
    assert BareAgent(gateway).call("pay_order", keyed(id=order)).codes == ["UNKNOWN_REFERENCE"]
    assert provider.moved == []

    held = gateway.payment(agent.call("pay_order", keyed(id=order)).decision["id"])
    assert (held["effect"], held["amount"], held["payee"]) == ("collect", "71 USD", f"paypal:{buyer}")
    assert gateway.approve(held["id"])["state"] == "succeeded"
    assert (provider.moved, agent.remaining()) == ([(buyer, 7_100)], "429 USD")


def test_a_capture_ends_by_its_own_status_though_the_server_says_success(
    agent: BareAgent, gateway: Gateway, provider: PayPal
) -> None:
    for status, state in [("DECLINED", "failed"), ("PENDING", "pending")]:
        order, provider.capture_status = new_order(agent), status
        provider.approve_as_buyer(order)
        agent.call("get_order", {"id": order})
        call = agent.call_approved("pay_order", keyed(id=order))
        assert (json.loads(call["result"]["content"][0]["text"])["status"], call["state"]) == ("success", state)

    provider.orders[order]["purchase_units"][0]["payments"]["captures"][0]["status"] = "COMPLETED"
    assert gateway.payment_after("pending", call["id"])["state"] == "succeeded"
    assert (len(provider.moved), agent.remaining()) == (1, "429 USD")
