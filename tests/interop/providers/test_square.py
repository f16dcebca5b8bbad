"""Square's one generic tool is metered by what each call does, and no payment through it passes as a read."""

import json

import pytest

from ..harness.agent import BareAgent
from ..harness.answers import Json
from ..harness.gateway import Gateway
from .base import keyed, new_id
from .square import TOOL, Square, call

MONEY = {"amount": 1_250, "currency": "USD"}


@pytest.fixture
def kind() -> object:
    return Square


def changes(provider: Square) -> list[str]:
    return [request.path for request in provider.requests if request.method != "GET"]


def test_a_reader_can_read_but_no_spelling_of_a_refund_gets_through(gateway: Gateway, provider: Square) -> None:
    reader, sale = BareAgent(gateway, "payments:status"), provider.sale(5_000)
    read = reader.call(TOOL, call("payments", "get", payment_id=sale))
    assert json.loads(read.text)["payment"]["id"] == sale

    refund: Json = {"payment_id": sale, "amount_money": MONEY}
    for service, method in [("refunds", "payment"), ("Refunds", "payment"), ("REFUNDS", "Payment")]:
        assert reader.call(TOOL, keyed(**call(service, method, **refund))).message["status"] == 403
    disguises: list[Json] = [
        call(" refunds", "payment", **refund),
        call("refunds", "payment\n", **refund),
        # JavaScript makes an S of a long s, so the server would take this for `Subscriptions`.
        call("\u017fubscriptions", "create", **refund),
        {"service": "refunds", "method": ["payment"], "request": refund},
        {"service": "refunds", "method": ["getPayment", "payment"], "request": refund},
        {"service": "refunds", "request": refund | {"method": "getPayment"}},
        call("refunds", "getPayment", **refund) | {"Method": "payment"},
    ]
    for arguments in disguises:
        for given in (arguments, keyed(**arguments)):
            reply = reader.call(TOOL, given)
            assert reply.message["status"] == 403 or reply.decision["state"] == "blocked", given
    assert (changes(provider), provider.moved) == ([], [])


def test_a_refund_inside_a_read_is_only_a_read(agent: BareAgent, provider: Square) -> None:
    sale = provider.sale(5_000)
    inner = call("refunds", "payment", payment_id=sale, amount_money=MONEY, idempotency_key="inner-key")
    agent.call(TOOL, call("payments", "get", payment_id=sale) | {"request": {"payment_id": sale} | inner})
    assert (changes(provider), provider.moved) == ([], [])


def test_every_other_method_that_is_not_a_read_is_refused(agent: BareAgent, provider: Square) -> None:
    # The server itself counts the first three as reads.
    for service, method in [
        ("orders", "pay"),
        ("oAuth", "obtainToken"),
        ("subscriptions", "changeBillingAnchorDate"),
        ("payments", "complete"),
        ("payments", "update"),
        ("terminal", "createRefund"),
        ("giftCardActivities", "createGiftCardActivity"),
        ("invoices", "publish"),
        ("disputes", "accept"),
    ]:
        assert agent.call(TOOL, keyed(**call(service, method, amount_money=MONEY))).decision["state"] == "blocked"
    assert changes(provider) == []


def test_a_refund_that_would_go_elsewhere_or_cannot_be_metered_is_refused(agent: BareAgent, provider: Square) -> None:
    refund: Json = {"payment_id": provider.sale(5_000), "amount_money": MONEY}
    wrongs: list[Json] = [
        {"destination_id": "ccof:another-card"},
        {"unlinked": True},
        {"app_fee_money": MONEY},
        {"amount_money": {"amount": 12.5, "currency": "USD"}},
        {"amount_money": {"amount": -1_250, "currency": "USD"}},
        {"amount_money": {"amount": 1_250}},
        {"amount_money": "12.50 USD"},
        {"payment_id": None},
    ]
    for wrong in wrongs:
        reply = agent.call(TOOL, keyed(**call("refunds", "payment", **refund | wrong)))
        assert reply.decision["state"] == "blocked", wrong
    assert changes(provider) == []


def test_money_that_a_host_sends_as_json_text_is_metered_and_sent_as_an_object(
    agent: BareAgent, provider: Square
) -> None:
    sale = provider.sale(5_000)
    arguments = keyed(**call("refunds", "payment", payment_id=sale, amount_money=json.dumps(MONEY)))
    assert agent.call_approved(TOOL, arguments)["amount"] == "12.50 USD"
    assert provider.moved == [(sale, 1_250)]


def test_a_charge_counts_its_tip_and_a_declined_one_counts_nothing(
    agent: BareAgent, gateway: Gateway, provider: Square
) -> None:
    def charge(source: str, customer: str) -> Json:
        tip = {"amount": 200, "currency": "USD"}
        request = {"source_id": source, "customer_id": customer, "amount_money": MONEY, "tip_money": tip}
        return keyed(**call("payments", "create", **request))

    card, customer = f"ccof:{new_id(16)}", new_id(26)
    assert agent.call(TOOL, charge("cnon:one-time-token", customer)).decision["state"] == "blocked"
    held = gateway.payment(agent.call(TOOL, charge(card, customer)).decision["id"])
    assert (held["effect"], held["amount"], held["payee"]) == ("collect", "14.50 USD", f"customer:{customer}")
    assert gateway.approve(held["id"])["state"] == "succeeded"
    provider.declines = True
    assert agent.call_approved(TOOL, charge(card, new_id(26)))["state"] == "failed"
    assert (provider.moved, agent.remaining()) == ([(card, 1_450)], "485.50 USD")
