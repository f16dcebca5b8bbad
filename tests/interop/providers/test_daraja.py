"""Each of mpesa-daraja-mcp's payments has its real payee, and agents choose neither shortcode nor result URL."""

import pytest

from ..harness import callbacks
from ..harness.agent import BareAgent
from ..harness.answers import Json
from ..harness.gateway import Gateway
from .base import keyed, new_id
from .daraja import Daraja, new_phone


@pytest.fixture
def kind() -> object:
    return Daraja


def to_business(command: str, shortcode: str) -> Json:
    return keyed(command=command, receiver_shortcode=shortcode, account_reference="ACC1", amount=100)


def test_a_payment_to_a_business_is_held_for_the_payee_that_its_command_pays(
    agent: BareAgent, provider: Daraja
) -> None:
    for command, shortcode, payee in [
        ("BusinessPayBill", "888880", "shortcode:888880/acc1"),
        ("BusinessBuyGoods", "5123456", "shortcode:5123456"),
        ("PayTaxToKRA", "572572", "shortcode:572572/acc1"),
    ]:
        call = agent.call_approved("mpesa_b2b_payment", to_business(command, shortcode))
        assert (call["state"], call["payee"].casefold(), provider.moved[-1]) == ("pending", payee, (shortcode, 10_000))
    for command in ("PayTaxToKRA", "BusinessPayToBulk"):
        assert agent.call("mpesa_b2b_payment", to_business(command, "888880")).decision["state"] == "blocked"
    assert len(provider.moved) == 3


def test_a_second_reversal_is_not_taken_for_the_first_ones_acceptance(agent: BareAgent, provider: Daraja) -> None:
    receipt = new_id(10)
    for amount, state in [(100, "pending"), (200, "unknown")]:
        arguments = keyed(transaction_id=receipt, amount=amount, remarks="Paid twice")
        assert agent.call_approved("mpesa_reverse_transaction", arguments)["state"] == state
    assert provider.moved == [(receipt, 10_000)]


def test_an_stk_push_settles_by_its_callback(agent: BareAgent, gateway: Gateway, provider: Daraja) -> None:
    phone = new_phone()
    call = agent.call_approved("mpesa_stk_push", keyed(phone=phone, amount=150, account_reference="ORDER1"))
    url = provider.accepted[call["reference"]]["CallBackURL"]
    assert (call["state"], call["effect"], url) == ("pending", "collect", f"{callbacks.URL}/mpesa/stk/callback")
    callbacks.deliver(gateway, url, callbacks.prompt_paid(call["reference"], 150))
    assert gateway.payment_after("pending", call["id"])["state"] == "succeeded"
    assert provider.moved == [(phone, 15_000)]


def test_an_amount_that_the_server_refuses_is_given_back(agent: BareAgent, provider: Daraja) -> None:
    payment = provider.payment(agent, 900)
    assert agent.call_approved(payment.tool, payment.arguments)["state"] == "failed"
    assert (provider.requests, agent.remaining()) == ([], "500 KES")


def test_an_agent_chooses_neither_a_result_url_nor_a_shortcode(agent: BareAgent, provider: Daraja) -> None:
    payout = provider.payment(agent, 5_000)
    for extra in ({"result_url": "https://x.example"}, {"timeout_url": "https://x.example"}, {"party_a": "600999"}):
        assert agent.call(payout.tool, payout.arguments | extra).decision["state"] == "blocked"
        assert agent.call("mpesa_account_balance", extra).decision["state"] == "blocked"
    assert provider.requests == []
    assert agent.call("mpesa_account_balance", {}).result["structuredContent"]["status"] == "ACCEPTED"
