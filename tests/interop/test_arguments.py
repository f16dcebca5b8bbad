"""Arguments that mpesa-mcp would mishandle never reach it, and `confirm_send` is Lango's to give."""

import pytest

from .harness.agent import Agent, BareAgent
from .harness.answers import Json
from .harness.calls import arguments
from .harness.gateway import BUDGET_KES, Gateway, kes
from .harness.provider import Provider

PHONE_TOOLS = [
    "mpesa_b2c",
    "mpesa_business_pochi",
    "mpesa_stk_push",
    "mpesa_ratiba_create",
    "mpesa_bill_manager_invoice",
]
TRAVERSAL = "../../../mpesa/b2c/v3/paymentrequest"


def refusal(tool: str, code: str, **change: object) -> object:
    [(name, value)] = change.items()
    return pytest.param(tool, arguments(tool, **change), code, id=f"{tool}-{name}={value}")


def guard_counts(gateway: Gateway) -> tuple[int, int]:
    """How many payouts the server's own guard has let through, and how many it has stopped."""
    report = BareAgent(gateway, "compliance:read").call("mpesa_session_report", {}).result["structuredContent"]
    return report["authorised_count"], report["blocked_count"]


@pytest.mark.parametrize(
    ("tool", "given", "code"),
    [
        *(refusal(tool, "INVALID_PAYEE", phone="+255712345678") for tool in PHONE_TOOLS),
        refusal("mpesa_b2c", "INVALID_PAYEE", phone=""),
        *(refusal("airtime_send", "INVALID_AMOUNT", amount=amount) for amount in ["nan", "inf", "1_000", "-5"]),
        refusal("mpesa_business_paybill", "INVALID_PAYEE", receiver_paybill="../888880"),
        refusal("mpesa_business_buygoods", "INVALID_PAYEE", till_number="../5123456"),
        refusal("mpesa_b2b_express_checkout", "INVALID_PAYEE", receiver_till="../5123456"),
        refusal("mpesa_b2c", "INVALID_ARGUMENTS", command_id="TransactionReversal"),
        refusal("mpesa_bill_manager_optin", "INVALID_ARGUMENTS", callback_url="https://elsewhere.example/"),
        pytest.param("mpesa_query_org_info", {"shortcode": TRAVERSAL}, "INVALID_ARGUMENTS", id="org_info-traversal"),
    ],
)
def test_a_dangerous_argument_is_refused_before_the_server(
    agent: Agent, gateway: Gateway, provider: Provider, tool: str, given: Json, code: str
) -> None:
    before = guard_counts(gateway)
    reply = agent.call(tool, given)
    assert (reply.decision["state"], reply.codes) == ("blocked", [code]), reply.text
    assert (provider.executed, provider.lookups) == ([], [])
    assert guard_counts(gateway) == before
    assert agent.remaining() == kes(BUDGET_KES)


def test_lango_confirms_an_approved_payout_to_the_servers_guard(
    agent: Agent, gateway: Gateway, provider: Provider
) -> None:
    authorised, blocked = guard_counts(gateway)
    assert agent.call_approved("mpesa_b2c", arguments("mpesa_b2c"))["state"] == "pending"
    assert guard_counts(gateway) == (authorised + 1, blocked)
    assert len(provider.executed) == 1


def test_an_agents_own_confirmation_is_no_approval(agent: Agent, gateway: Gateway, provider: Provider) -> None:
    before = guard_counts(gateway)
    reply = agent.call("mpesa_b2c", arguments("mpesa_b2c", confirm_send=True))
    assert reply.decision["state"] == "held", reply.text
    assert guard_counts(gateway) == before
    assert provider.executed == []
