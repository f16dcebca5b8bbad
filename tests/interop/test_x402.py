"""Payments signed by the official x402 library are metered from what was signed, and reach the seller once."""

from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from operator import getitem

import pytest
from x402.mechanisms.evm.default_assets import DEFAULT_ASSETS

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
from .harness.wallet import sign, sign_allowance

# Amounts are in millionths of a USDC, as on the wire. The price uses all six places.
PRICE = 1_234_567
LIMIT = 10_000_000
NAIROBI = {"city": "Nairobi"}
STRANGER = "0x" + "5c" * 20
PERMIT2: Json = {"extra": {"assetTransferMethod": "permit2"}}
UP_TO: Json = {"scheme": "upto", "extra": {"facilitatorAddress": STRANGER}}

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
both_permit2_schemes = pytest.mark.parametrize("terms", [PERMIT2, UP_TO], ids=["exact", "upto"])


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


def test_an_unknown_token_cannot_be_metered(buyer: BareAgent, seller: Seller) -> None:
    assert_blocked(buyer, seller, sign(challenge(2, PRICE, asset=STRANGER)), "UNMETERABLE_PAYMENT")


def test_usdc_is_known_on_every_network_of_the_sdk(buyer: BareAgent, seller: Seller) -> None:
    known = [
        (caip2, token) for caip2, tokens in DEFAULT_ASSETS.items() for token in tokens if token["symbol"] == "USDC"
    ]
    simulated = set()
    for caip2, token in known:
        extra = {"name": token["name"], "version": token["version"]}
        terms = challenge(2, PRICE // 1000, network=caip2, asset=token["asset"], extra=extra)
        reply = buyer.call_paying("forecast", {"city": caip2}, sign(terms))
        assert reply.decision["state"] == "succeeded", (caip2, reply.text)
        if reply.decision.get("simulated"):
            simulated.add(int(caip2.removeprefix("eip155:")))
    assert (len(seller.payments), simulated) == (len(known), {51, 1328, 10143, 84532, 421614, 5042002, 11142220})


@both_permit2_schemes
def test_a_permit2_payment_is_counted_in_full_and_once(buyer: BareAgent, seller: Seller, terms: Json) -> None:
    payment = sign(challenge(2, PRICE, **terms))
    assert [buy(buyer, payment).decision["replayed"] for _ in range(2)] == [False, True]
    assert buyer.call_paying("forecast", {"city": "Kisumu"}, payment).codes == ["PAYMENT_REUSED"]
    assert (seller.payments, spent(buyer)) == ([payment], PRICE)


@both_permit2_schemes
@pytest.mark.parametrize(
    ("path", "value", "code"),
    [
        ("permitted.amount", "1", "INVALID_PAYMENT"),
        ("witness.to", STRANGER, "INVALID_PAYMENT"),
        ("nonce", "1", "INVALID_PAYMENT"),
        ("deadline", "99999999999", "INVALID_PAYMENT"),
        ("permitted.token", STRANGER, "UNMETERABLE_PAYMENT"),
        ("spender", STRANGER, "UNMETERABLE_PAYMENT"),
    ],
)
def test_a_permit2_authorization_that_was_changed_is_refused(
    buyer: BareAgent, seller: Seller, terms: Json, path: str, value: str, code: str
) -> None:
    payment = sign(challenge(2, PRICE, **terms))
    *outer, last = path.split(".")
    reduce(getitem, outer, payment["payload"]["permit2Authorization"])[last] = value
    assert_blocked(buyer, seller, payment, code)


def test_only_an_allowance_for_permit2_may_come_with_a_payment(buyer: BareAgent, seller: Seller) -> None:
    payment, allowance = sign(challenge(2, PRICE, **PERMIT2)), sign_allowance(BASE, PRICE)
    for extensions in (
        {"eip2612GasSponsoring": {"info": allowance | {"amount": "1"}}},
        {"erc20ApprovalGasSponsoring": {"info": {"signedTransaction": "0x02f8"}}},
    ):
        assert_blocked(buyer, seller, payment | {"extensions": extensions}, "UNMETERABLE_PAYMENT")
    payment["extensions"] = {"eip2612GasSponsoring": {"info": allowance}}
    assert (buy(buyer, payment).text, seller.payments) == (GOODS, [payment])


def test_a_person_gives_back_what_the_seller_left_of_an_upto_payment(buyer: BareAgent, gateway: Gateway) -> None:
    settle = ("--as", "succeeded", "--paid", "0.2 USDC", "--note", "Seen on the chain.")
    gateway.run("payments", "settle", buy(buyer, sign(challenge(2, PRICE, **UP_TO))).decision["id"], *settle)
    assert spent(buyer) == 200_000

    exact = buyer.call_paying("forecast", {"city": "Kisumu"}, sign(challenge(2, PRICE, **PERMIT2)))
    gateway.run("payments", "settle", exact.decision["id"], *settle, exits=(1,))
    assert spent(buyer) == 200_000 + PRICE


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
