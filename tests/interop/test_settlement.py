"""Payments that mpesa-mcp leaves pending reach their end with no person: by Lango's polling, or by a callback."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from .harness import answers, callbacks, mpesa
from .harness.agent import Agent, BareAgent
from .harness.answers import Json
from .harness.callbacks import ACKNOWLEDGED, deliver
from .harness.calls import AMOUNT_KES, arguments
from .harness.gateway import BUDGET_KES, Gateway, kes, over_stdio
from .harness.processes import wait_for
from .harness.provider import Provider

PAID, CANCELLED = "0", "1032"
CHARGED, UNCHARGED = kes(BUDGET_KES - AMOUNT_KES), kes(BUDGET_KES)


@pytest.fixture(scope="module")
def gateway(provider: Provider, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    variables = mpesa.variables(provider) | {"MPESA_CALLBACK_URL": callbacks.URL}
    with over_stdio(tmp_path_factory.mktemp("settlement"), mpesa.PROGRAM, variables, callbacks.TABLE) as running:
        yield running


@dataclass(frozen=True)
class Pending:
    id: str
    reference: str
    # Where the server told Daraja to send the result.
    callback_url: str


def start(agent: Agent, provider: Provider, tool: str) -> Pending:
    reference = f"REF-{uuid.uuid4().hex}"
    provider.script = answers.accepted_as(reference)
    call = agent.call_approved(tool, arguments(tool))
    assert (call["state"], call["reference"]) == ("pending", reference)
    sent = provider.executed[-1].body
    return Pending(call["id"], reference, sent.get("ResultURL") or sent["CallBackURL"])


def ending(gateway: Gateway, payment: Pending) -> tuple[str, str]:
    call = gateway.payment_after("pending", payment.id)
    return call["state"], call["settlement"]["source"]


def heard(gateway: Gateway, reference: str) -> list[tuple[str, int]]:
    """The fate of each callback that is listed under a reference, and how often it was repeated."""
    listed: list[Json] = gateway.show("callbacks")
    return [(callback["fate"], callback["repeats"]) for callback in listed if reference in callback["references"]]


def await_earlier_callbacks(gateway: Gateway, provider: Provider) -> None:
    """Callbacks are worked on after they are acknowledged, so this sends another and waits for its effect."""
    payout = start(BareAgent(gateway), provider, "mpesa_b2c")
    deliver(gateway, payout.callback_url, callbacks.payout_made(payout.reference, AMOUNT_KES))
    gateway.payment_after("pending", payout.id)


@pytest.mark.parametrize(
    ("code", "state", "left"),
    [(PAID, "succeeded", CHARGED), *((code, "failed", UNCHARGED) for code in [CANCELLED, "2028", "SFC_IC0003"])],
)
def test_an_stk_push_settles_by_itself(
    agent: Agent, gateway: Gateway, provider: Provider, code: str, state: str, left: str
) -> None:
    push = start(agent, provider, "mpesa_stk_push")
    provider.prompt_results[push.reference] = code

    assert ending(gateway, push) == (state, "status")
    assert agent.remaining() == left
    replay = agent.call("mpesa_stk_push", arguments("mpesa_stk_push")).decision
    assert (replay["state"], replay["replayed"]) == (state, True)
    assert len(provider.executed) == 1


def test_an_unanswered_stk_push_stays_pending_and_is_asked_about_again_after_a_restart(
    provider: Provider, tmp_path: Path
) -> None:
    with over_stdio(tmp_path, mpesa.PROGRAM, mpesa.variables(provider)) as gateway:
        push = start(BareAgent(gateway), provider, "mpesa_stk_push")
        wait_for("the first query", lambda: push.reference in provider.prompt_queries)
    with over_stdio(tmp_path, mpesa.PROGRAM, mpesa.variables(provider)) as gateway:
        assert gateway.payment(push.id)["state"] == "pending"
        provider.prompt_results[push.reference] = PAID
        assert ending(gateway, push) == ("succeeded", "status")
    assert len(provider.executed) == 1


def test_the_status_query_overrules_an_stk_callback(agent: Agent, gateway: Gateway, provider: Provider) -> None:
    push = start(agent, provider, "mpesa_stk_push")
    provider.prompt_results[push.reference] = CANCELLED
    assert deliver(gateway, push.callback_url, callbacks.prompt_paid(push.reference, AMOUNT_KES)) == ACKNOWLEDGED
    assert ending(gateway, push) == ("failed", "status")


def test_a_callback_confirms_a_payout_and_its_repeat_changes_nothing(
    agent: Agent, gateway: Gateway, provider: Provider
) -> None:
    payout = start(agent, provider, "mpesa_b2c")
    made = callbacks.payout_made(payout.reference, AMOUNT_KES)
    assert deliver(gateway, payout.callback_url, made) == ACKNOWLEDGED
    assert ending(gateway, payout) == ("succeeded", "callback")
    assert agent.call("mpesa_b2c", arguments("mpesa_b2c")).decision["state"] == "succeeded"
    assert len(provider.executed) == 1

    confirmed = gateway.payment(payout.id)
    assert deliver(gateway, payout.callback_url, made) == ACKNOWLEDGED
    await_earlier_callbacks(gateway, provider)
    assert gateway.payment(payout.id) == confirmed
    assert heard(gateway, payout.reference) == [("matched", 1)]
    assert agent.remaining() == CHARGED


def test_a_callback_with_the_wrong_secret_changes_nothing(agent: Agent, gateway: Gateway, provider: Provider) -> None:
    payout = start(agent, provider, "mpesa_b2c")
    guessed = payout.callback_url.replace(callbacks.SECRET, "x" * len(callbacks.SECRET))
    for forged in (callbacks.payout_made(payout.reference, AMOUNT_KES), callbacks.payout_failed(payout.reference)):
        status, _ = deliver(gateway, guessed, forged)
        assert status == 401

    await_earlier_callbacks(gateway, provider)
    assert gateway.payment(payout.id)["state"] == "pending"
    assert heard(gateway, payout.reference) == []
    assert agent.remaining() == CHARGED


def test_a_failure_callback_makes_a_payout_unknown_and_frees_no_budget(
    agent: Agent, gateway: Gateway, provider: Provider
) -> None:
    payout = start(agent, provider, "mpesa_b2c")
    assert deliver(gateway, payout.callback_url, callbacks.payout_failed(payout.reference)) == ACKNOWLEDGED

    assert gateway.payment_after("pending", payout.id)["state"] == "unknown"
    assert "REPORTED_UNPAID" in agent.call("mpesa_b2c", arguments("mpesa_b2c")).codes
    assert agent.remaining() == CHARGED
    assert len(provider.executed) == 1


def test_a_callback_for_another_amount_confirms_nothing(agent: Agent, gateway: Gateway, provider: Provider) -> None:
    payout = start(agent, provider, "mpesa_b2c")
    short = callbacks.payout_made(payout.reference, AMOUNT_KES - 1)
    assert deliver(gateway, payout.callback_url, short) == ACKNOWLEDGED

    assert gateway.payment_after("pending", payout.id)["state"] == "unknown"
    assert agent.remaining() == CHARGED


def test_a_callback_about_no_payment_of_ours_is_listed_as_unmatched(gateway: Gateway, provider: Provider) -> None:
    assert deliver(gateway, callbacks.URL, callbacks.payout_made("REF-elsewhere", AMOUNT_KES)) == ACKNOWLEDGED
    await_earlier_callbacks(gateway, provider)
    assert heard(gateway, "REF-elsewhere") == [("unmatched", 0)]


def test_the_callback_secret_reaches_no_log_export_or_listing(gateway: Gateway, provider: Provider) -> None:
    await_earlier_callbacks(gateway, provider)
    listed: list[Json] = gateway.show("callbacks")
    assert listed
    places = {"log": gateway.server.log.read_text(), "export": gateway.run("audit", "export"), "list": str(listed)}
    assert [place for place, text in places.items() if callbacks.SECRET in text] == []
