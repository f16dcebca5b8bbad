"""The default part: Lango beside other gateways, and beside itself with many tools or many pending payments."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from . import backlog, lango, load, nginx, peers, say, targets, working
from .cases import LANGO, LANGO_CATALOG, LANGO_PENDING, LANGO_WORKING, NGINX, NGINX_WORKING, OTHERS, WORKING_PAY
from .catalog import LARGE
from .growth import Growth
from .lango import Lango
from .load import Case, Contender
from .peers import FASTMCP, PEER
from .report import Report
from .rig import Rig
from .settlement import Settler

# In one second FastMCP answers so few calls that those which wrk leaves in flight would inflate its CPU.
FASTMCP_STRETCH = 3
# The burst of payments whose settlement is timed. It must end before the first status check.
BURST_S = 3


def measure(rig: Rig, cases: list[Case], peer: peers.Peer | None, *, times_settlement: bool) -> Report:
    wanted = {case.contender for case in cases}
    gateways, contenders = _start(rig, wanted, peer)
    settler = Settler(gateways[LANGO_WORKING]) if LANGO_WORKING in gateways else None
    growths = {name: Growth(gateways[name]) for name in (LANGO_WORKING, LANGO) if name in gateways}
    polls_per_s: list[float] = []

    def settle() -> None:
        if settler:
            settler.resume()
            with growths[LANGO_WORKING].during("pay"):
                settler.settle()

    @contextmanager
    def conditions(case: Case) -> Iterator[None]:
        with ExitStack() as stack:
            if case.contender == LANGO_PENDING:
                stack.enter_context(backlog.counting_polls(gateways[LANGO_PENDING].server, rig.upstream, polls_per_s))
            elif LANGO_PENDING in gateways:
                # The gateways share a core, so the polling would otherwise slow the baseline too.
                stack.enter_context(gateways[LANGO_PENDING].server.paused())
            if case.contender == LANGO_WORKING:
                settle()
            if case.contender in growths:
                stack.enter_context(growths[case.contender].during(case.workload))
            yield
        if settler and case.contender == LANGO_WORKING and case.workload == "pay":
            settler.defer()

    runs = rig.alternate(
        cases, contenders, conditions, lambda case: FASTMCP_STRETCH if case.contender == FASTMCP else 1
    )
    settle()
    report = Report(rig)
    medians = report.add_runs(runs)
    targets.judge_runs(report, medians)
    targets.judge_growth(report, growths)
    if polls_per_s:
        report.figures["pending_polls_per_s"] = rate = statistics.median(polls_per_s)
        report.blocks.append(f"{LANGO_PENDING} also polled {rate:,.0f} of {backlog.SIZE:,} pending payments a second.")
    if settler and times_settlement and WORKING_PAY in medians:
        say("timing settlement")
        load.run(replace(contenders[LANGO_WORKING], status_every=2), WORKING_PAY, BURST_S, rig.machine.load_core)
        settler.defer()
        settler.resume()
        targets.judge_settlement(report, settler.settle(), medians[WORKING_PAY].calls_per_s)

    # Last, because listing the payments would add to the memory that the runs report.
    payments = 0
    for name, gateway in gateways.items():
        tally = contenders[name].tally
        payments += gateway.reconcile(tally.payments, pending=backlog.SIZE if name == LANGO_PENDING else 0)
        # A payment is recorded as it is sent and as it is answered, and a pending one as it is settled too.
        gateway.check_recorded(tally, records_per_payment=3 if name == LANGO_WORKING else 2)
    report.add_reconciled(payments)
    for name in wanted.intersection([*OTHERS, NGINX_WORKING]):
        peers.check_forwarded(rig, name, contenders[name])
    return report


def _start(rig: Rig, wanted: set[str], peer: peers.Peer | None) -> tuple[dict[str, Lango], dict[str, Contender]]:
    gateways: dict[str, Lango] = {}
    if LANGO in wanted:
        gateways[LANGO] = lango.start(rig, LANGO)
    if LANGO_CATALOG in wanted:
        gateways[LANGO_CATALOG] = lango.start(rig, LANGO_CATALOG, LARGE)
    if LANGO_PENDING in wanted:
        gateways[LANGO_PENDING] = lango.start(rig, LANGO_PENDING)
        say(f"leaving {backlog.SIZE:,} payments pending")
        backlog.build(gateways[LANGO_PENDING], rig.upstream)
    contenders = {name: gateway.contender() for name, gateway in gateways.items()}
    if LANGO_WORKING in wanted:
        gateways[LANGO_WORKING], contenders[LANGO_WORKING] = working.start(rig, LANGO_WORKING)

    if wanted & {NGINX, NGINX_WORKING}:
        proxy = rig.keep(nginx.proxy(rig.programs.nginx, rig.machine.gateway_core, rig.folder / NGINX, rig.upstream))
        # nginx ignores the tokens, but has as many bytes to read.
        if NGINX in wanted:
            contenders[NGINX] = Contender("proxy", [proxy.mcp_url], [proxy], contenders[LANGO].token)
        if NGINX_WORKING in wanted:
            url, tokens = f"{proxy.mcp_url}/working", contenders[LANGO_WORKING].working_tokens
            contenders[NGINX_WORKING] = Contender("proxy", [url], [proxy], "", working_tokens=tokens)
    if FASTMCP in wanted:
        contenders[FASTMCP] = peers.start_fastmcp(rig)
    if peer and PEER in wanted:
        contenders[PEER] = peers.meet(rig, peer)
    return gateways, contenders
