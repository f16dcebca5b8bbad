"""Payments signed by the official x402 library are metered from what was signed, and reach the seller once."""

from collections.abc import Iterator
from decimal import Decimal

import pytest

from .harness.agent import Agent, BareAgent, Reply
from .harness.answers import Json
from .harness.gateway import BUDGET, Gateway, running_gateway
from .harness.seller import (
    BASE,
    BASE_SEPOLIA,
    GOODS,
    MANIFEST,
    PAY_TO,
    TRANSACTION,
    Chain,
    Seller,
    challenge,
    running_seller,
)
from .harness.wallet import sign

# Amounts are in millionths of a USDC, as on the wire. The price uses all six places.
PRICE = 1_234_567
LIMIT = 10_000_000
NAIROBI = {"city": "Nairobi"}
STRANGER = "0x" + "5c" * 20

SETTINGS = """\
profile = "usdc"

[upstreams.seller]
manifest = "./seller.toml"
prefix = ""
url = "{url}"

[[budgets]]
name = "{budget}"
per = "agent"
window = "month"
limit = "10 USDC"
"""

both_versions = pytest.mark.parametrize("version", [1, 2], ids=["v1", "v2"])


@pytest.fixture(scope="module")
def seller() -> Iterator[Seller]:
    with running_seller() as running:
        yield running


@pytest.fixture(autouse=True)
def _fresh_seller(seller: Seller) -> None:
    seller.reset()


@pytest.fixture(scope="module")
def gateway(seller: Seller, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    folder = tmp_path_factory.mktemp("x402")
    (folder / "seller.toml").write_text(MANIFEST)
    with running_gateway(folder, SETTINGS.format(url=seller.url, budget=BUDGET), {}) as running:
        yield running


@pytest.fixture
def buyer(agent: BareAgent, gateway: Gateway) -> BareAgent:
    """An agent whose mandate is wider than its budget."""
    terms = ["--total", "100 USDC", "--per-call", "50 USDC", "--expires", "1d"]
    gateway.run("mandates", "create", "--agent", agent.name, *terms)
    return agent


def spent(agent: Agent) -> int:
    return LIMIT - int(Decimal(agent.remaining().removesuffix(" USDC")).scaleb(6))


def buy(agent: BareAgent, payment: Json) -> Reply:
    return agent.call_paying("forecast", NAIROBI, payment)


def assert_blocked(agent: BareAgent, seller: Seller, payment: Json, code: str) -> None:
    reply = buy(agent, payment)
    assert (reply.decision["state"], reply.codes) == ("blocked", [code]), reply.text
    assert (seller.payments, spent(agent)) == ([], 0)


@both_versions
def test_a_challenge_passes_through_intact(agent: BareAgent, seller: Seller, version: int) -> None:
    seller.challenge = challenge(version, PRICE)
    reply = agent.call("forecast", NAIROBI)
    assert reply.message["status"] == 200
    assert reply.result.items() >= seller.demand().items()
    assert spent(agent) == 0


@both_versions
@pytest.mark.parametrize("chain", [BASE, BASE_SEPOLIA], ids=lambda chain: chain.name)
def test_a_paid_read_is_metered_exactly(
    buyer: BareAgent, gateway: Gateway, seller: Seller, version: int, chain: Chain
) -> None:
    seller.challenge = challenge(version, PRICE, chain)
    payment = sign(buyer.call("forecast", NAIROBI).result["structuredContent"])
    reply = buy(buyer, payment)

    is_simulated = chain == BASE_SEPOLIA
    assert (reply.decision["state"], reply.text.splitlines()[0]) == ("succeeded", GOODS)
    assert ("SIMULATED" in reply.text, spent(buyer)) == (is_simulated, 0 if is_simulated else PRICE)
    assert reply.result["_meta"]["x402/payment-response"]["transaction"] == TRANSACTION
    assert (seller.payments, buyer.budget(simulated=is_simulated)["spent"]) == ([payment], "1.234567 USDC")
    call = gateway.payment(reply.decision["id"])
    assert (call["effect"], call["amount"], call["payee"]) == (
        "pay",
        "1.234567 USDC",
        f"address:•••{PAY_TO.lower()[-3:]}",
    )
    assert call["id"] in [found["id"] for found in gateway.show("payments", "list", "--search", PAY_TO)]


def test_a_paid_write_takes_a_mandate_that_names_it(buyer: BareAgent, gateway: Gateway, seller: Seller) -> None:
    held = buyer.call_paying("subscribe", NAIROBI | {"idempotency_key": "subscription-0"}, sign(challenge(2, PRICE)))
    assert (held.decision["state"], seller.payments) == ("held", [])
    buyer.call("lango_cancel", {"id": held.decision["id"]})

    terms = ["--total", "100 USDC", "--per-call", "50 USDC", "--expires", "1d", "--tool", "subscribe"]
    gateway.run("mandates", "create", "--agent", buyer.name, *terms)
    payment = sign(challenge(2, PRICE))
    reply = buyer.call_paying("subscribe", NAIROBI | {"idempotency_key": "subscription-1"}, payment)
    assert reply.decision["state"] == "succeeded", reply.text
    assert (seller.payments, spent(buyer)) == ([payment], PRICE)


@both_versions
def test_the_same_payload_is_replayed(buyer: BareAgent, seller: Seller, version: int) -> None:
    payment = sign(challenge(version, PRICE))
    first, second = buy(buyer, payment), buy(buyer, payment)
    assert (first.decision["replayed"], second.decision["replayed"]) == (False, True)
    assert (second.decision["id"], second.text) == (first.decision["id"], GOODS)
    assert (seller.payments, spent(buyer)) == ([payment], PRICE)


def test_each_purchase_at_one_price_is_a_payment_of_its_own(buyer: BareAgent, seller: Seller) -> None:
    for city in ("Nairobi", "Kisumu"):
        reply = buyer.call_paying("forecast", {"city": city}, sign(challenge(2, PRICE)))
        assert (reply.decision["state"], reply.decision["replayed"]) == ("succeeded", False), reply.text
    assert (len(seller.payments), spent(buyer)) == (2, 2 * PRICE)


@pytest.mark.parametrize("change", [{"amount": "1"}, {"payTo": STRANGER}], ids=["amount", "payee"])
def test_unsigned_terms_that_differ_from_the_signed_are_refused(buyer: BareAgent, seller: Seller, change: Json) -> None:
    payment = sign(challenge(2, PRICE))
    payment["accepted"] |= change
    assert_blocked(buyer, seller, payment, "INVALID_PAYMENT")


@both_versions
def test_a_value_lowered_after_signing_is_refused(buyer: BareAgent, seller: Seller, version: int) -> None:
    payment = sign(challenge(version, PRICE))
    payment["payload"]["authorization"]["value"] = "1"
    if version == 2:
        payment["accepted"]["amount"] = "1"
    assert_blocked(buyer, seller, payment, "INVALID_PAYMENT")


def test_a_payment_signed_for_another_chain_than_it_names_is_refused(buyer: BareAgent, seller: Seller) -> None:
    payment = sign(challenge(1, PRICE, BASE)) | {"network": BASE_SEPOLIA.name}
    assert_blocked(buyer, seller, payment, "INVALID_PAYMENT")


@pytest.mark.parametrize(
    "terms",
    [
        pytest.param({"extra": {"assetTransferMethod": "permit2"}}, id="permit2"),
        pytest.param({"scheme": "upto", "extra": {"facilitatorAddress": STRANGER}}, id="upto"),
        pytest.param({"asset": STRANGER}, id="unknown-token"),
    ],
)
def test_what_cannot_be_metered_is_refused(buyer: BareAgent, seller: Seller, terms: Json) -> None:
    assert_blocked(buyer, seller, sign(challenge(2, PRICE, **terms)), "UNMETERABLE_PAYMENT")


def test_a_payment_over_the_budget_gets_a_402_that_is_no_challenge(buyer: BareAgent, seller: Seller) -> None:
    refusal = buy(buyer, sign(challenge(2, LIMIT + 1))).message
    assert (refusal["status"], refusal["error"]["data"]["code"]) == (402, "BUDGET_EXHAUSTED")
    assert not refusal["error"]["data"].keys() & {"x402Version", "accepts"}
    assert (seller.payments, spent(buyer)) == ([], 0)


def test_a_signature_that_the_seller_turns_down_stays_counted_because_it_can_still_be_spent(
    buyer: BareAgent, seller: Seller
) -> None:
    seller.settles = False
    reply = buy(buyer, sign(challenge(2, PRICE)))
    assert reply.decision["state"] == "unknown", reply.text
    assert (len(seller.payments), spent(buyer)) == (1, PRICE)


@both_versions
def test_an_approved_hold_waits_for_one_fresh_signature(
    agent: BareAgent, gateway: Gateway, seller: Seller, version: int
) -> None:
    terms = challenge(version, PRICE)
    held = buy(agent, sign(terms))
    assert held.decision["state"] == "held", held.text
    assert gateway.approve(held.decision["id"])["state"] == "queued"
    assert (seller.payments, spent(agent)) == ([], PRICE)

    fresh = sign(terms)
    paid = buy(agent, fresh)
    assert (paid.decision["id"], paid.decision["state"], paid.text) == (held.decision["id"], "succeeded", GOODS)
    assert buy(agent, fresh).decision["replayed"] is True
    assert (seller.payments, spent(agent)) == ([fresh], PRICE)

    buy(agent, sign(terms))
    assert seller.payments == [fresh]


@pytest.mark.parametrize("change", [{"amount": str(PRICE + 1)}, {"payTo": STRANGER}], ids=["amount", "payee"])
def test_an_approval_covers_no_other_terms(agent: BareAgent, gateway: Gateway, seller: Seller, change: Json) -> None:
    approved = gateway.approve(buy(agent, sign(challenge(2, PRICE))).decision["id"])
    other = buy(agent, sign(challenge(2, PRICE, **change)))
    assert other.decision["state"] == "held", other.text
    assert gateway.payment(approved["id"])["state"] == "queued"
    assert seller.payments == []


def test_no_signature_reaches_the_trace_log_the_audit_export_or_an_approver(agent: BareAgent, gateway: Gateway) -> None:
    payments = [sign(challenge(2, PRICE)) for _ in range(2)]
    call_id = buy(agent, payments[0]).decision["id"]
    shown = [gateway.show("holds", "show", call_id), gateway.approve(call_id)]
    assert buy(agent, payments[1]).decision["state"] == "succeeded"
    shown.append(gateway.payment(call_id))

    places = {"log": gateway.server.log.read_text(), "export": gateway.run("audit", "export"), "shown": str(shown)}
    assert call_id in places["export"]
    signatures = [payment["payload"]["signature"].removeprefix("0x") for payment in payments]
    assert [place for place, text in places.items() for signature in signatures if signature in text] == []
