"""mpesa-mcp also works as an upstream over Streamable HTTP."""

from pathlib import Path

from .harness import mpesa
from .harness.agent import BareAgent
from .harness.answers import REFERENCE
from .harness.calls import AMOUNT_KES, DARAJA_PHONE, arguments
from .harness.gateway import over_http
from .harness.provider import Provider


def test_a_payout_over_http_is_executed_once_and_replayed(provider: Provider, tmp_path: Path) -> None:
    with mpesa.over_http(provider, tmp_path) as url, over_http(tmp_path, url) as gateway:
        agent = BareAgent(gateway)
        assert agent.call_approved("mpesa_b2c", arguments("mpesa_b2c"))["state"] == "pending"
        replay = agent.call("mpesa_b2c", arguments("mpesa_b2c"))

    assert replay.decision["replayed"] is True
    assert replay.result["structuredContent"]["conversation_id"] == REFERENCE
    [request] = provider.executed
    assert (request.body["PartyB"], request.body["Amount"]) == (DARAJA_PHONE, AMOUNT_KES)
