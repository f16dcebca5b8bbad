"""`--only peaks`: the most memory that a gateway takes to list calls with huge replies, or to load many payees."""

from . import BenchError, lango, say
from .client import connect
from .lango import AGENT, Lango
from .report import Report
from .rig import Rig

PEAK_MB = 150
HUGE_REPLIES = 50


def measure(rig: Rig, payees: int) -> Report:
    report = Report(rig)
    _list_huge_replies(report)
    _load_payees(report, payees)
    return report


def _list_huge_replies(report: Report) -> None:
    say(f"making {HUGE_REPLIES} payments with 4 MB replies")
    installation = lango.install(report.rig, "huge-replies")
    with installation.serving() as gateway, connect(gateway.server.mcp_url) as client:
        installation.grant_mandate(AGENT)
        for number in range(HUGE_REPLIES):
            payee, key = f"+2547130{number:05}", f"huge-{number:012}"
            client.pay(gateway.agent_token, payee, 10, key, note="reply at length", expect='"state":"succeeded"')
    # A new process, so that the peak is the listing's own.
    with installation.serving() as gateway:
        if (listed := len(gateway.payments(f"limit={HUGE_REPLIES}"))) != HUGE_REPLIES:
            raise BenchError(f"{listed} of {HUGE_REPLIES} payments were listed")
        _judge(report, "listing", f"Peak memory, listing {HUGE_REPLIES} calls with 4 MB replies", gateway)


def _load_payees(report: Report, payees: int) -> None:
    say(f"loading {payees:,} payees")
    installation = lango.install(report.rig, "many-payees", policies="policies")
    last = installation.block_payees(payees)
    with installation.serving() as gateway, connect(gateway.server.mcp_url) as client:
        client.pay(gateway.agent_token, last, 10, "to-a-listed-payee", note="Invoice", expect="PAYEE_BLOCKED")
        _judge(report, "payees", f"Peak memory, loading {payees:,} payees", gateway)


def _judge(report: Report, name: str, figure: str, gateway: Lango) -> None:
    whole_mb = gateway.server.peak_resident_mb()
    apart_mb = whole_mb - gateway.server.binary_mb()
    report.figures |= {f"{name}_peak_resident_mb": whole_mb, f"{name}_peak_resident_without_binary_mb": apart_mb}
    report.judge_memory(figure, apart_mb, whole_mb, PEAK_MB)
