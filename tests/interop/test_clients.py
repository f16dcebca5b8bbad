"""Each official client pays through Lango and the real mpesa-mcp, and understands every refusal."""

from collections.abc import Iterator

import pytest

from .harness.answers import REFERENCE, Json
from .harness.calls import AMOUNT_KES, DARAJA_PHONE, arguments
from .harness.clients import CLIENTS, ClientAgent, connected
from .harness.gateway import BLOCKED_PHONE, BUDGET, BUDGET_KES, Gateway, kes
from .harness.processes import wait_for
from .harness.provider import ORGANIZATION, Behaviour, Provider


@pytest.fixture(params=CLIENTS)
def app(request: pytest.FixtureRequest, gateway: Gateway) -> Iterator[ClientAgent]:
    with connected(gateway, CLIENTS[request.param]) as agent:
        yield agent


def payouts(provider: Provider) -> list[tuple[str, int]]:
    return [(request.body["PartyB"], request.body["Amount"]) for request in provider.executed]


def test_a_payout_is_held_then_approved_executed_once_and_replayed(
    app: ClientAgent, gateway: Gateway, provider: Provider
) -> None:
    payout = arguments("mpesa_b2c")
    held = app.call("mpesa_b2c", payout)
    assert (held.decision["decision"], held.decision["state"]) == ("escalate", "held")
    assert app.call("mpesa_b2c", payout).decision["id"] == held.decision["id"]
    assert payouts(provider) == []

    assert gateway.approve(held.decision["id"])["state"] == "pending"
    assert payouts(provider) == [(DARAJA_PHONE, AMOUNT_KES)]

    for _ in range(2):
        replay = app.call("mpesa_b2c", payout)
        assert (replay.decision["id"], replay.decision["replayed"]) == (held.decision["id"], True)
        assert not replay.result.get("isError")
        assert replay.result["structuredContent"]["conversation_id"] == REFERENCE
    assert payouts(provider) == [(DARAJA_PHONE, AMOUNT_KES)]
    assert app.remaining() == kes(BUDGET_KES - AMOUNT_KES)


def test_held_blocked_and_unknown_replies_pass_the_clients_output_schema_check(
    app: ClientAgent, gateway: Gateway, provider: Provider
) -> None:
    # A client checks results only against a schema that it was given.
    assert app.tools["mpesa_b2c"]["outputSchema"]["type"] == "object"

    blocked = app.call("mpesa_b2c", arguments("mpesa_b2c", phone=BLOCKED_PHONE))
    held = app.call("mpesa_b2c", arguments("mpesa_b2c"))
    assert payouts(provider) == []
    provider.script = Behaviour.DROP
    gateway.approve(held.decision["id"])
    unknown = app.call("mpesa_b2c", arguments("mpesa_b2c"))

    for reply, state, headline in [
        (blocked, "blocked", "BLOCKED"),
        (held, "held", "HELD"),
        (unknown, "unknown", "OUTCOME UNKNOWN"),
    ]:
        assert reply.decision["state"] == state
        assert reply.text.startswith(headline)
        assert reply.result["isError"] is True
        assert "structuredContent" not in reply.result
    assert blocked.codes == ["PAYEE_BLOCKED"]
    assert payouts(provider) == [(DARAJA_PHONE, AMOUNT_KES)]


def test_a_spent_budget_is_explained_is_not_retried_and_leaves_reads_working(
    app: ClientAgent, gateway: Gateway, provider: Provider
) -> None:
    for amount in (5_000, 4_000):
        app.call_approved("mpesa_b2c", arguments("mpesa_b2c", amount=amount, idempotency_key=f"invoice-{amount}"))

    refusal = app.call("mpesa_b2c", arguments("mpesa_b2c", amount=1_001))

    if app.client.hears_402_as == "result":
        assert refusal.result["isError"] is True
        codes, figures, words = refusal.codes, refusal.decision["budget"], refusal.text
    else:
        error = refusal.message["error"]
        assert error["code"] == -31402
        assert refusal.message.get("status") == (402 if app.client.hears_402_as == "http" else None)
        codes, figures, words = [error["data"]["code"]], error["data"], error["message"]
    resets_at = app.budget()["resets_at"]
    assert codes == ["BUDGET_EXHAUSTED"]
    assert (figures["budget"], figures["limit"], figures["remaining"]) == (BUDGET, kes(BUDGET_KES), kes(1_000))
    assert figures["resets_at"] == resets_at
    assert resets_at in words

    read = app.call("mpesa_query_org_info", {"shortcode": "888880"})
    assert read.result["structuredContent"]["name"] == ORGANIZATION
    assert provider.lookups == ["/v1/info/details/888880"]
    assert payouts(provider) == [(DARAJA_PHONE, 5_000), (DARAJA_PHONE, 4_000)]

    # A retry would be refused too and never reach the provider, so only the audit log can count them.
    def events_up_to_the_read() -> list[Json] | None:
        events = gateway.audit_events(app.name)
        return events if any(event["call"]["id"] == read.decision["id"] for event in events) else None

    events = wait_for("the read's audit record", events_up_to_the_read)
    assert [event["codes"] for event in events if event["event"] == "refused"] == [["BUDGET_EXHAUSTED"]]
