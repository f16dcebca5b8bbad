"""MPP with the real `mppx` as both buyer and seller: one signature buys one result, and is counted once."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from .harness.agent import BareAgent, Reply
from .harness.answers import Json
from .harness.gateway import BUDGET, Gateway, running_gateway
from .harness.processes import PATIENCE_S, environment
from .harness.seller import GOODS, MANIFEST, PAY_TO, TRANSACTION

PEERS = Path(__file__).parent / "mpp/dist"
NAIROBI = {"city": "Nairobi"}
SETTLED = {"settled": "1234567"}

SETTINGS = """\
profile = "usdc"

[upstreams.seller]
manifest = "./seller.toml"
prefix = ""
command = {command}

[[budgets]]
name = "{budget}"
per = "agent"
window = "month"
limit = "2 USDC"
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    folder = tmp_path_factory.mktemp("mpp")
    (folder / "seller.toml").write_text(MANIFEST)
    command = json.dumps(["node", str(PEERS / "seller.js"), str(folder / "books"), PAY_TO, "1.234567"])
    with running_gateway(folder, SETTINGS.format(command=command, budget=BUDGET), {}) as running:
        yield running


@pytest.fixture(autouse=True)
def _fresh_books(gateway: Gateway) -> None:
    (gateway.folder / "books").write_text("")


def books(gateway: Gateway) -> list[Json]:
    """What the seller has settled and served."""
    return [json.loads(line) for line in (gateway.folder / "books").read_text().splitlines()]


def buy(agent: BareAgent, tool: str, arguments: Json) -> Reply:
    command = ["node", str(PEERS / "buyer.js"), agent.gateway.url, json.dumps({"name": tool, "arguments": arguments})]
    variables = environment({"LANGO_TOKEN": agent.token})
    return Reply(json.loads(subprocess.check_output(command, env=variables, timeout=PATIENCE_S)))


def grant(agent: BareAgent, *tools: str) -> None:
    terms = ["--total", "100 USDC", "--per-call", "50 USDC", "--expires", "1d", *tools]
    agent.gateway.run("mandates", "create", "--agent", agent.name, *terms)


def test_one_signature_buys_a_read_until_the_budget_is_spent(agent: BareAgent, gateway: Gateway) -> None:
    grant(agent)
    paid = buy(agent, "forecast", NAIROBI)
    assert (paid.text, paid.decision["state"], paid.message["signed"]) == (GOODS, "succeeded", 1)
    assert paid.result["receipt"]["reference"] == TRANSACTION
    assert (gateway.payment(paid.decision["id"])["reference"], agent.budget()["spent"]) == (
        TRANSACTION,
        "1.234567 USDC",
    )

    refused = buy(agent, "forecast", {"city": "Kisumu"}).message
    assert ("BUDGET_EXHAUSTED" in refused["error"], refused["signed"]) == (True, 1), refused
    assert books(gateway) == [SETTLED, {"served": "forecast"}]


def test_a_held_read_shows_what_was_signed_and_is_paid_once_after_approval(agent: BareAgent, gateway: Gateway) -> None:
    held = buy(agent, "forecast", NAIROBI)
    shown = gateway.show("holds", "show", held.decision["id"])
    assert (shown["amount"], shown["payee"]) == ("1.234567 USDC", f"address:{PAY_TO.lower()}")
    assert (gateway.approve(shown["id"])["state"], held.message["signed"], books(gateway)) == ("queued", 1, [])

    paid = buy(agent, "forecast", NAIROBI)
    assert (paid.decision["id"], paid.text) == (shown["id"], GOODS)
    assert books(gateway) == [SETTLED, {"served": "forecast"}]


def test_a_write_is_challenged_paid_and_replayed_under_one_key(agent: BareAgent, gateway: Gateway) -> None:
    grant(agent, "--tool", "subscribe")
    first, again = (buy(agent, "subscribe", NAIROBI | {"idempotency_key": agent.name}) for _ in range(2))
    assert (first.text, first.message["signed"]) == (GOODS, 1)
    assert (again.decision["id"], again.text, again.message["signed"]) == (first.decision["id"], GOODS, 0)
    assert books(gateway) == [SETTLED, {"served": "subscribe"}]


def test_a_write_with_no_mandate_is_approved_and_then_its_price_is(agent: BareAgent, gateway: Gateway) -> None:
    write = NAIROBI | {"idempotency_key": agent.name}
    challenged = gateway.approve(buy(agent, "subscribe", write).decision["id"])
    assert [reason["code"] for reason in challenged["reasons"]] == ["PAYMENT_REQUIRED"]
    priced = gateway.approve(buy(agent, "subscribe", write).decision["id"])
    assert (priced["state"], priced["amount"], books(gateway)) == ("queued", "1.234567 USDC", [])

    paid = buy(agent, "subscribe", write)
    assert (paid.decision["id"], paid.text, agent.budget()["spent"]) == (priced["id"], GOODS, "1.234567 USDC")
    assert books(gateway) == [SETTLED, {"served": "subscribe"}]
