"""Whatever the provider or mpesa-mcp answers, a call ends in the right state with the right budget left."""

from collections.abc import Iterator

import pytest

from .harness import answers, mpesa
from .harness.agent import Agent, BareAgent
from .harness.answers import Json
from .harness.calls import AIRTIME, AMOUNT_KES, COLLECTIONS, PAYOUTS, SAMPLES, WRITES, arguments
from .harness.gateway import BUDGET_KES, Gateway, kes, over_stdio
from .harness.provider import Behaviour, Provider

INVOICE = "mpesa_bill_manager_invoice"
AFRICAS_TALKING = ["airtime_send", "sms_send"]
DARAJA = [tool for tool in SAMPLES if tool not in AFRICAS_TALKING]


def assert_ends(agent: Agent, provider: Provider, tool: str, state: str, *, requests: int, **changes: object) -> Json:
    """Approves a call and then repeats it. Only a failure may give the money back, and nothing may resend it."""
    given = arguments(tool, **changes)
    call = agent.call_approved(tool, given)
    assert call["state"] == state, call["result"]
    replay = agent.call(tool, given).decision
    assert (replay["state"], replay["replayed"]) == (state, True)
    assert [request.path for request in provider.executed] == [SAMPLES[tool].path] * requests
    spent = 0 if state == "failed" or tool in WRITES else AMOUNT_KES
    assert agent.remaining() == kes(BUDGET_KES - spent)
    return call


@pytest.mark.parametrize("tool", [*PAYOUTS, *COLLECTIONS])
def test_an_accepted_payment_is_pending_under_its_reference(agent: Agent, provider: Provider, tool: str) -> None:
    call = assert_ends(agent, provider, tool, "pending", requests=1)
    assert provider.executed[0].body.items() >= SAMPLES[tool].received.items()
    assert call["reference"] == SAMPLES[tool].given.get("external_ref", answers.REFERENCE)


@pytest.mark.parametrize("tool", [*AIRTIME, *WRITES])
def test_what_the_provider_completes_at_once_succeeds(agent: Agent, provider: Provider, tool: str) -> None:
    assert_ends(agent, provider, tool, "succeeded", requests=1)
    assert provider.executed[0].body.items() >= SAMPLES[tool].received.items()


@pytest.mark.parametrize("tool", [tool for tool in SAMPLES if tool != INVOICE])
def test_a_decline_fails(agent: Agent, provider: Provider, tool: str) -> None:
    provider.script = Behaviour.DECLINE
    assert_ends(agent, provider, tool, "failed", requests=1)


@pytest.mark.parametrize(
    ("tool", "answer"),
    [
        ("mpesa_b2c", {}),
        ("mpesa_b2c", {"ResponseCode": "00000000", "ResponseDescription": "Received"}),
        ("mpesa_business_paybill", {"ResponseCode": 0, "ConversationID": "AG_1", "ResponseDescription": "Received"}),
        ("mpesa_stk_push", {"ResponseCode": "200", "CustomerMessage": "Check your phone"}),
        (INVOICE, {"rescode": 200, "resmsg": "Invoice sent"}),
        ("sms_send", answers.sms("Sent")),
    ],
)
def test_an_answer_that_the_server_mistakes_for_a_decline_is_unknown(
    agent: Agent, provider: Provider, tool: str, answer: Json
) -> None:
    provider.script = answer
    assert_ends(agent, provider, tool, "unknown", requests=1)


@pytest.mark.parametrize("tool", DARAJA)
def test_a_4xx_from_daraja_fails(agent: Agent, provider: Provider, tool: str) -> None:
    provider.script = Behaviour.HTTP_400
    assert_ends(agent, provider, tool, "failed", requests=1)


@pytest.mark.parametrize("tool", AFRICAS_TALKING)
def test_a_4xx_from_africas_talking_is_unknown_because_its_library_hides_the_status(
    agent: Agent, provider: Provider, tool: str
) -> None:
    provider.script = Behaviour.HTTP_400
    call = assert_ends(agent, provider, tool, "unknown", requests=1)
    assert "400" not in call["result"]["content"][0]["text"]


@pytest.mark.parametrize("tool", SAMPLES)
@pytest.mark.parametrize("fault", [Behaviour.HTTP_503, Behaviour.DROP, Behaviour.NOT_JSON], ids=lambda it: it.name)
def test_a_fault_after_sending_is_unknown(agent: Agent, provider: Provider, tool: str, fault: Behaviour) -> None:
    provider.script = fault
    assert_ends(agent, provider, tool, "unknown", requests=1)


@pytest.mark.parametrize("tool", DARAJA)
def test_a_5xx_while_signing_in_fails_unsent(agent: Agent, provider: Provider, tool: str) -> None:
    provider.grants_tokens = False
    assert_ends(agent, provider, tool, "failed", requests=0)


@pytest.mark.parametrize("tool", [*PAYOUTS, *AIRTIME])
def test_an_amount_over_the_servers_own_cap_fails_unsent(agent: Agent, provider: Provider, tool: str) -> None:
    amount = mpesa.SERVER_CAP_KES + 1
    call = assert_ends(agent, provider, tool, "failed", requests=0, amount=str(amount) if tool in AIRTIME else amount)
    assert "per-transaction cap" in call["result"]["structuredContent"]["error"]


@pytest.fixture(scope="module")
def misconfigured(provider: Provider, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    variables = mpesa.variables(provider)
    del variables["MPESA_CONSUMER_SECRET"], variables["AT_API_KEY"]
    with over_stdio(tmp_path_factory.mktemp("misconfigured"), mpesa.PROGRAM, variables) as gateway:
        yield gateway


@pytest.mark.parametrize("tool", SAMPLES)
def test_a_missing_variable_fails_unsent(misconfigured: Gateway, provider: Provider, tool: str) -> None:
    call = assert_ends(BareAgent(misconfigured), provider, tool, "failed", requests=0)
    missing = "AT_API_KEY" if tool in AFRICAS_TALKING else "MPESA_CONSUMER_SECRET"
    assert f"{missing} is not set" in call["result"]["content"][0]["text"]


def test_airtime_that_is_sent_is_pending_though_the_server_reports_no_success(agent: Agent, provider: Provider) -> None:
    provider.script = answers.airtime("Sent")
    call = assert_ends(agent, provider, "airtime_send", "pending", requests=1)
    assert call["result"]["structuredContent"]["success"] is False


def test_airtime_in_another_countrys_currency_fails_unsent(agent: Agent, provider: Provider) -> None:
    call = assert_ends(agent, provider, "airtime_send", "failed", requests=0, phone="+255712345678")
    assert call["result"]["structuredContent"]["expected_currency"] == "TZS"


def test_an_express_checkout_that_the_server_misreads_as_declined_is_unknown(agent: Agent, provider: Provider) -> None:
    provider.script = {"ResponseCode": "0", "ConversationID": answers.REFERENCE, "ResponseDescription": "Accepted"}
    call = assert_ends(agent, provider, "mpesa_b2b_express_checkout", "unknown", requests=1)
    assert call["result"]["structuredContent"]["accepted"] is False


def test_an_sms_that_reaches_only_some_recipients_succeeds(agent: Agent, provider: Provider) -> None:
    provider.script = answers.sms("Success", "InvalidPhoneNumber")
    report = assert_ends(agent, provider, "sms_send", "succeeded", requests=1)["result"]["structuredContent"]
    assert (report["sent"], report["failed"]) == (1, 1)
