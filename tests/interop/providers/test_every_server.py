"""What holds for a payment through each of the real servers."""

import pytest

from ..harness.agent import BareAgent
from ..harness.gateway import Gateway
from .base import BUDGET_MAJOR, Fault, Provider
from .daraja import Daraja
from .paypal import PayPal
from .square import Square
from .wise import Wise

BUDGET_MINOR = BUDGET_MAJOR * 100
# How many tools each serves, and withholds on purpose.
TOOLS = {"square": (3, 0), "paypal": (20, 12), "wise": (13, 3), "mpesa-daraja": (12, 12)}


@pytest.fixture(params=[Square, PayPal, Wise, Daraja], ids=lambda kind: kind.name)
def kind(request: pytest.FixtureRequest) -> object:
    return request.param


def test_the_manifest_fits_every_tool_and_a_withheld_one_cannot_be_called(
    agent: BareAgent, gateway: Gateway, provider: Provider
) -> None:
    [report] = gateway.show("upstreams", "list")
    assert (report["problem"], report["tools_served"], len(report["withheld"])) == (None, *TOOLS[provider.name])
    listed = agent.tools()
    for withheld in report["withheld"]:
        assert withheld["tool"] not in listed
        assert agent.call(withheld["tool"], {"idempotency_key": "never-sent"}).decision["state"] == "blocked"
    assert provider.requests == []


def test_a_payment_is_held_approved_paid_once_and_cut_off_at_the_budget(
    agent: BareAgent, gateway: Gateway, provider: Provider
) -> None:
    # M-Pesa moves whole shillings only.
    amount = 31_200 if provider.currency == "KES" else 31_207
    payment = provider.payment(agent, amount)
    held = agent.call(payment.tool, payment.arguments)
    shown = gateway.payment(held.decision["id"])
    assert (shown["state"], shown["effect"], shown["amount"]) == ("held", "pay", provider.money(amount))
    assert shown["payee"].casefold() == payment.payee.casefold()
    assert provider.moved == []

    assert gateway.approve(shown["id"])["state"] == "pending"
    for _ in range(2):
        repeat = agent.call(payment.tool, payment.arguments)
        assert (repeat.decision["id"], repeat.decision["replayed"]) == (shown["id"], True)
        assert repeat.result["content"][-1]["text"].startswith("PENDING.")
    assert provider.moved == [(payment.account, amount)]

    left = BUDGET_MINOR - amount
    too_much, rest = provider.payment(agent, left + 100), provider.payment(agent, left)
    refusal = agent.call(too_much.tool, too_much.arguments).message
    assert (refusal["status"], refusal["error"]["data"]["remaining"]) == (402, provider.money(left))
    assert agent.call_approved(rest.tool, rest.arguments)["state"] == "pending"
    assert agent.remaining() == provider.money(0)
    assert provider.moved == [(payment.account, amount), (rest.account, left)]


def test_a_pending_payment_settles_as_the_provider_later_says(
    agent: BareAgent, gateway: Gateway, provider: Provider
) -> None:
    # Both run at once, because the first status check comes after five seconds.
    calls = []
    for amount, is_paid in [(12_000, True), (7_000, False)]:
        payment = provider.payment(agent, amount)
        calls.append(agent.call_approved(payment.tool, payment.arguments))
        provider.finish(gateway, calls[-1]["reference"], is_paid=is_paid)

    # Daraja does not sign its callbacks, so one of them cannot give money back.
    unpaid, counted = ("unknown", 19_000) if isinstance(provider, Daraja) else ("failed", 12_000)
    assert [gateway.payment_after("pending", call["id"])["state"] for call in calls] == ["succeeded", unpaid]
    assert agent.remaining() == provider.money(BUDGET_MINOR - counted)
    assert len(provider.moved) == 2


def test_a_refusal_by_the_provider_gives_the_money_back(agent: BareAgent, provider: Provider) -> None:
    payment = provider.payment(agent, 12_000)
    provider.declines = True
    assert agent.call_approved(payment.tool, payment.arguments)["state"] == "failed"
    assert (provider.moved, agent.remaining()) == ([], provider.money(BUDGET_MINOR))


def test_a_payment_whose_answer_is_lost_is_unknown_stays_counted_and_is_not_sent_again(
    agent: BareAgent, provider: Provider
) -> None:
    for count, fault in enumerate(Fault, start=1):
        provider.fault = fault
        payment = provider.payment(agent, 5_000)
        assert agent.call_approved(payment.tool, payment.arguments)["state"] == "unknown", fault
        assert agent.call(payment.tool, payment.arguments).text.startswith("OUTCOME UNKNOWN")
        assert len(provider.moved) == count
    assert agent.remaining() == provider.money(BUDGET_MINOR - 5_000 * len(Fault))


def test_two_agents_with_one_key_are_both_paid(agent: BareAgent, gateway: Gateway, provider: Provider) -> None:
    accounts = []
    for each in (agent, BareAgent(gateway)):
        payment = provider.payment(each, 5_000)
        call = each.call_approved(payment.tool, payment.arguments | {"idempotency_key": "invoice-1"})
        assert call["state"] == "pending"
        accounts.append(payment.account)
    assert provider.moved == [(account, 5_000) for account in accounts]
