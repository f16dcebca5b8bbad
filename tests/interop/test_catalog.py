"""The shipped manifest fits the tools that the real mpesa-mcp lists."""

from .harness.agent import BareAgent
from .harness.calls import SAMPLES
from .harness.gateway import AGENT_SCOPES, Gateway

OWN_TOOLS = {"lango_status", "lango_cancel", "lango_budget", "lango_preview", "lango_pay", "lango_pay_batch"}


def test_all_24_tools_are_served_and_none_is_withheld(gateway: Gateway) -> None:
    [report] = gateway.show("upstreams", "list")
    assert (report["problem"], report["tools_served"], report["withheld"]) == (None, 24, [])
    listed = BareAgent(gateway, f"{AGENT_SCOPES} compliance:read").tools()
    assert len(listed.keys() - OWN_TOOLS) == 24


def test_the_report_on_all_callers_is_for_auditors_only(gateway: Gateway, agent: BareAgent) -> None:
    assert "mpesa_session_report" not in agent.tools()
    assert agent.call("mpesa_session_report", {}).message["status"] == 403

    report = BareAgent(gateway, "compliance:read").call("mpesa_session_report", {}).result["structuredContent"]
    assert (report["sandbox"], report["confirmation_required"]) == (False, True)


def test_exactly_the_side_effect_tools_need_a_key_and_say_that_they_write(agent: BareAgent) -> None:
    tools = {name: tool for name, tool in agent.tools().items() if name not in OWN_TOOLS}
    keyed = {name for name, tool in tools.items() if "idempotency_key" in tool["inputSchema"].get("required", [])}
    writing = {name for name, tool in tools.items() if not tool["annotations"]["readOnlyHint"]}
    assert keyed == writing == set(SAMPLES)


def test_no_tool_offers_the_agent_an_argument_that_lango_sets_or_denies(agent: BareAgent) -> None:
    offered = {name for tool in agent.tools().values() for name in tool["inputSchema"].get("properties", {})}
    assert "amount" in offered
    assert not offered & {"confirm_send", "callback_url"}
