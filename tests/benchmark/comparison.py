"""The default part: Lango beside other gateways, and beside itself with many tools or many pending payments."""

import statistics
from contextlib import AbstractContextManager, nullcontext

from . import backlog, lango, nginx, peers, say
from .catalog import LARGE
from .load import MANY, Case, Contender, Figures
from .peers import FASTMCP, PEER
from .report import MEMORY_MB, Report, ratio
from .rig import Rig

NGINX, LANGO, LANGO_CATALOG, LANGO_PENDING = "nginx", "lango", "lango-catalog", "lango-pending"
OTHERS = (NGINX, PEER, FASTMCP)
# In one second FastMCP answers so few calls that those which wrk leaves in flight would inflate its CPU.
FASTMCP_STRETCH = 3

# Cases that a ratio compares stand side by side, so that the machine drifts little between them.
SIDE_BY_SIDE = (FASTMCP, PEER, NGINX, LANGO)
READS = [Case(contender, "read", connections) for connections in (1, MANY) for contender in SIDE_BY_SIDE]
PAYMENTS = [Case(contender, "pay", connections) for connections in (1, MANY) for contender in SIDE_BY_SIDE]
CATALOG = [Case(LANGO_CATALOG, "read", MANY), Case(LANGO_CATALOG, "list", 1)]
CASES = [*READS, *CATALOG, *PAYMENTS]
SELECTIONS = {
    "read": READS,
    "pay": PAYMENTS,
    "catalog": [Case(LANGO, "read", MANY), *CATALOG],
    "pending": [Case(name, "pay", connections) for connections in (1, MANY) for name in (LANGO, LANGO_PENDING)],
}

READ, PAY, PAY_WITH_PENDING = Case(LANGO, "read", MANY), Case(LANGO, "pay", MANY), Case(LANGO_PENDING, "pay", MANY)
CPU_RATIOS = {
    **{f"read_cpu_vs_{other}": (READ, Case(other, "read", MANY)) for other in OTHERS},
    **{f"pay_cpu_vs_{other}": (PAY, Case(other, "pay", MANY)) for other in OTHERS},
    "catalog_read_cpu_vs_single": (CATALOG[0], READ),
    "pending_pay_cpu_vs_none": (PAY_WITH_PENDING, PAY),
}
CPU_TARGETS = {
    "read_cpu_vs_nginx": ("CPU per read, against nginx", 12),
    "pay_cpu_vs_nginx": ("CPU per durable payment, against nginx", 20),
    "catalog_read_cpu_vs_single": ("CPU per read with 1,000 tools, against two", 1.1),
}
PAY_STRETCH_GOAL = 17
LIST_MS = 10
PENDING_SLOWDOWN = 0.1


def measure(rig: Rig, cases: list[Case], peer: peers.Peer | None) -> Report:
    wanted = {case.contender for case in cases}
    gateways = {LANGO: lango.start(rig, LANGO)}
    if LANGO_CATALOG in wanted:
        gateways[LANGO_CATALOG] = lango.start(rig, LANGO_CATALOG, LARGE)
    if LANGO_PENDING in wanted:
        gateways[LANGO_PENDING] = lango.start(rig, LANGO_PENDING)
        say(f"leaving {backlog.SIZE:,} payments pending")
        backlog.build(gateways[LANGO_PENDING], rig.upstream)
    contenders = {name: gateway.contender() for name, gateway in gateways.items()}
    if NGINX in wanted:
        proxy = rig.keep(nginx.proxy(rig.programs.nginx, rig.machine.gateway_core, rig.folder / NGINX, rig.upstream))
        # nginx ignores the token, but has as many bytes to read.
        contenders[NGINX] = Contender("proxy", [proxy.mcp_url], [proxy], gateways[LANGO].agent_token)
    if FASTMCP in wanted:
        contenders[FASTMCP] = peers.start_fastmcp(rig)
    if peer and PEER in wanted:
        contenders[PEER] = peers.meet(rig, peer)

    polls_per_s: list[float] = []

    def conditions(case: Case) -> AbstractContextManager[None]:
        if case.contender == LANGO_PENDING:
            return backlog.counting_polls(gateways[LANGO_PENDING].server, rig.upstream, polls_per_s)
        # The gateways share a core, so the polling would otherwise slow the baseline too.
        return gateways[LANGO_PENDING].server.paused() if LANGO_PENDING in wanted else nullcontext()

    runs = rig.alternate(cases, contenders, conditions, lambda it: FASTMCP_STRETCH if it.contender == FASTMCP else 1)
    report = Report(rig)
    _compare(report, report.add_runs(runs))
    if polls_per_s:
        report.figures["pending_polls_per_s"] = rate = statistics.median(polls_per_s)
        report.blocks.append(f"{LANGO_PENDING} also polled {rate:,.0f} of {backlog.SIZE:,} pending payments a second.")

    # Last, because listing the payments would add to the memory that the runs report.
    report.add_reconciled(
        sum(
            gateway.reconcile(contenders[name].tally.payments, pending=backlog.SIZE if name == LANGO_PENDING else 0)
            for name, gateway in gateways.items()
        )
    )
    for name in wanted.intersection(OTHERS):
        peers.check_forwarded(rig, name, contenders[name])
    return report


def _compare(report: Report, medians: dict[Case, Figures]) -> None:
    """Makes the comparisons for which both sides were measured."""
    cpu_us = {case: median.cpu_us_per_call for case, median in medians.items() if median.cpu_us_per_call is not None}
    ratios = {
        name: ratio(cpu_us[case], cpu_us[baseline])
        for name, (case, baseline) in CPU_RATIOS.items()
        if case in cpu_us and baseline in cpu_us
    }
    report.figures |= ratios
    for name, times in ratios.items():
        if name in CPU_TARGETS:
            figure, limit = CPU_TARGETS[name]
            report.judge(figure, f"at most {limit} times", f"{times:.2f} times", times <= limit)
        if name == "pay_cpu_vs_nginx":
            goal = f"under {PAY_STRETCH_GOAL} times"
            report.judge("The same, as a further goal", goal, f"{times:.2f} times", times < PAY_STRETCH_GOAL)
    if untargeted := [f"`{name}` {times:.2f}" for name, times in ratios.items() if name not in CPU_TARGETS]:
        report.blocks.append(f"Other ratios of CPU: {', '.join(untargeted)}.")

    if (lone := medians.get(Case(LANGO, "pay", 1))) and (proxied := medians.get(Case(NGINX, "pay", 1))):
        report.figures["pay_added_p50_ms"] = added_ms = lone.p50_ms - proxied.p50_ms
        limit_ms = 1 + 2 * report.rig.machine.disk_sync_ms
        target = f"under 1 ms plus two syncs: {limit_ms:.2f} ms"
        report.judge("Added p50 for a payment on one connection", target, f"{added_ms:.2f} ms", added_ms < limit_ms)
    if sizes := [it.resident_mb for case, it in medians.items() if case.contender == LANGO and it.resident_mb]:
        report.judge("Memory", f"under {MEMORY_MB} MB", f"{max(sizes):.1f} MB", max(sizes) < MEMORY_MB)
    if listing := medians.get(CATALOG[1]):
        figure = "`tools/list` with 10 upstreams and 1,000 tools"
        report.judge(figure, f"under {LIST_MS} ms", f"{listing.p50_ms:.1f} ms", listing.p50_ms < LIST_MS)
    if PAY_WITH_PENDING in medians:
        rate = ratio(medians[PAY_WITH_PENDING].calls_per_s, medians[PAY].calls_per_s)
        report.figures["pending_pay_rate_vs_none"] = rate
        figure = f"Payments per second while {backlog.SIZE:,} pending ones are polled"
        report.judge(figure, f"under {PENDING_SLOWDOWN:.0%} fewer", f"{rate - 1:+.1%}", 1 - rate < PENDING_SLOWDOWN)
