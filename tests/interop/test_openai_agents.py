"""A model under the OpenAI Agents SDK reads what Lango decided, though the SDK hides errors and `_meta` from it."""

import json
import subprocess
from pathlib import Path

import pytest

from .harness.agent import BareAgent
from .harness.answers import REFERENCE, Json
from .harness.calls import arguments
from .harness.clients import SOURCES
from .harness.gateway import BUDGET, kes
from .harness.processes import PATIENCE_S, TOOLS, environment
from .harness.provider import Provider

SDKS: dict[str, list[str | Path]] = {
    "python": [TOOLS / "main/bin/python", SOURCES / "openai_agent.py"],
    "javascript": ["node", SOURCES / "dist/openai_agent.js"],
}


def read_by_the_model(sdk: str, agent: BareAgent, calls: list[tuple[str, Json]]) -> list[str]:
    done = subprocess.run(
        [*SDKS[sdk], agent.gateway.url],
        env=environment({"LANGO_TOKEN": agent.token}),
        input=json.dumps([{"name": name, "arguments": given} for name, given in calls]).encode(),
        stdout=subprocess.PIPE,
        timeout=PATIENCE_S,
        check=True,
    )
    return [json.dumps(output) for output in json.loads(done.stdout)]


@pytest.mark.parametrize("sdk", SDKS)
def test_the_model_reads_that_a_payment_is_pending_or_held_and_why_the_budget_ran_out(
    sdk: str, agent: BareAgent, provider: Provider
) -> None:
    sent, second, third = (
        arguments("mpesa_b2c", amount=amount, idempotency_key=f"invoice-{amount}") for amount in (4_700, 4_300, 1_001)
    )
    assert agent.call_approved("mpesa_b2c", sent)["state"] == "pending"

    calls = [("mpesa_b2c", sent), ("mpesa_b2c", second), ("mpesa_b2c", third), ("lango_budget", {})]
    pending, held, refused, budget = read_by_the_model(sdk, agent, calls)

    assert pending.index(REFERENCE) < pending.index("PENDING. ")
    assert "HELD for approval" in held
    for part in ("BUDGET_EXHAUSTED", BUDGET, kes(1_000), agent.budget()["resets_at"]):
        assert part in refused
    assert kes(1_000) in budget
    assert [request.body["Amount"] for request in provider.executed] == [4_700]
