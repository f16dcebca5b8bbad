"""A Wise transfer is metered by the quote and the recipient that Lango saw, and is refused without them."""

from datetime import timedelta

import pytest

from ..harness.agent import BareAgent
from ..harness.gateway import Gateway
from .base import keyed
from .wise import Wise


@pytest.fixture
def kind() -> object:
    return Wise


def test_a_quote_or_recipient_that_this_agent_has_not_seen_is_refused(
    agent: BareAgent, gateway: Gateway, provider: Wise
) -> None:
    own, others = provider.payment(agent, 5_000).arguments, provider.payment(BareAgent(gateway), 5_000).arguments
    for argument in ("quote_uuid", "target_account"):
        assert agent.call("create_transfer", own | {argument: others[argument]}).codes == ["UNKNOWN_REFERENCE"]
    assert provider.moved == []


def test_a_quote_is_refused_once_wise_says_that_it_has_expired(agent: BareAgent, provider: Wise) -> None:
    provider.quotes_last = timedelta(minutes=-1)
    assert agent.call("create_transfer", provider.payment(agent, 5_000).arguments).codes == ["UNKNOWN_REFERENCE"]
    assert provider.moved == []


def test_a_quote_for_a_target_amount_is_refused(agent: BareAgent, provider: Wise) -> None:
    reply = agent.call("create_quote", {"source_currency": "USD", "target_currency": "GBP", "target_amount": 50})
    assert reply.decision["state"] == "blocked"
    assert [request for request in provider.requests if request.method == "POST"] == []


def test_a_listed_recipient_can_be_paid_and_a_quote_pays_once(agent: BareAgent, provider: Wise) -> None:
    first, second = provider.recipient(), provider.recipient()
    agent.call("list_recipient_accounts", {})
    quote = provider.quote(agent, source_amount=80.1)

    paid = agent.call_approved("create_transfer", keyed(quote_uuid=quote, target_account=first, reference="Rent"))
    assert (paid["state"], paid["amount"]) == ("pending", "80.10 USD")
    again = agent.call_approved("create_transfer", keyed(quote_uuid=quote, target_account=second, reference="Rent"))
    assert again["state"] == "failed"
    assert (provider.moved, agent.remaining()) == ([(str(first), 8_010)], "419.90 USD")
