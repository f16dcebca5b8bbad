"""The targets of the default part. Each is judged only if both sides of its comparison were measured."""

from dataclasses import replace

from . import BenchError, cases
from .cases import LANGO, LANGO_WORKING, NGINX, NGINX_WORKING, OTHERS, PAY, READ, WORKING_PAY, WORKING_READ
from .growth import Growth
from .load import Case, Figures
from .report import CALLS, Report, ratio
from .settlement import Settled

CPU_RATIOS = {
    "working_read_cpu_vs_nginx": (WORKING_READ, replace(WORKING_READ, contender=NGINX_WORKING)),
    "working_pay_cpu_vs_nginx": (WORKING_PAY, replace(WORKING_PAY, contender=NGINX_WORKING)),
    **{f"read_cpu_vs_{other}": (READ, replace(READ, contender=other)) for other in OTHERS},
    **{f"pay_cpu_vs_{other}": (PAY, replace(PAY, contender=other)) for other in OTHERS},
    "large_read_cpu_vs_small": (cases.LARGE_READ, READ),
    "catalog_read_cpu_vs_single": (cases.CATALOG_READ, READ),
    "pending_pay_cpu_vs_none": (cases.PAY_WITH_PENDING, PAY),
}
CPU_TARGETS = [
    ("working_read_cpu_vs_nginx", "CPU per read, working, against nginx", 5.5),
    ("working_pay_cpu_vs_nginx", "CPU per durable payment up to its reply, working, against nginx", 12),
    ("read_cpu_vs_nginx", "CPU per read, plain, against nginx", 3.6),
    ("pay_cpu_vs_nginx", "CPU per durable payment, plain, against nginx", 9),
    ("pay_cpu_vs_nginx", "The same, as a further goal", 5.5),
    ("large_read_cpu_vs_small", "CPU per read with a 64 KB reply, against a small one", 2),
    ("catalog_read_cpu_vs_single", "CPU per read with 1,000 tools, against two", 1.1),
]
# For each gateway: the name of its load, the prefix of its JSON members, and its baseline.
LOADS = {LANGO_WORKING: ("working", "working_", NGINX_WORKING), LANGO: ("plain", "", NGINX)}
ADDED_MS = 0.5
STORED_BYTES = {"pay": 1500, "read": 400}
LIST_MS = 10
PENDING_SLOWDOWN = 0.1


def judge_runs(report: Report, medians: dict[Case, Figures]) -> None:
    _judge_cpu(report, medians)
    for gateway, (load, prefix, baseline) in LOADS.items():
        if (lone := medians.get(Case(gateway, "pay", 1))) and (proxied := medians.get(Case(baseline, "pay", 1))):
            report.figures[f"{prefix}pay_added_p50_ms"] = added_ms = lone.p50_ms - proxied.p50_ms
            limit_ms = ADDED_MS + 2 * report.rig.machine.disk_sync_ms
            figure = f"Added p50 for a payment on one connection, {load}"
            target = f"under {ADDED_MS} ms plus two syncs: {limit_ms:.2f} ms"
            report.judge(figure, target, f"{added_ms:.2f} ms", added_ms < limit_ms)
        if own := [median for case, median in medians.items() if case.contender == gateway]:
            report.figures[f"{prefix}resident_mb"] = whole_mb = max(median.resident_mb or 0 for median in own)
            apart_mb = max(median.resident_without_binary_mb or 0 for median in own)
            report.figures[f"{prefix}resident_without_binary_mb"] = apart_mb
            report.judge_memory(f"Memory, {load}", apart_mb, whole_mb)
    if listing := medians.get(cases.CATALOG_LIST):
        figure = "`tools/list` with 10 upstreams and 1,000 tools"
        report.judge(figure, f"under {LIST_MS} ms", f"{listing.p50_ms:.1f} ms", listing.p50_ms < LIST_MS)
    if with_pending := medians.get(cases.PAY_WITH_PENDING):
        report.figures["pending_pay_rate_vs_none"] = rate = ratio(with_pending.calls_per_s, medians[PAY].calls_per_s)
        figure = "Payments per second while 10,000 pending ones are polled"
        report.judge(figure, f"under {PENDING_SLOWDOWN:.0%} fewer", f"{rate - 1:+.1%}", 1 - rate < PENDING_SLOWDOWN)


def judge_growth(report: Report, growths: dict[str, Growth]) -> None:
    for gateway, growth in growths.items():
        load, prefix, _ = LOADS[gateway]
        for workload, limit in STORED_BYTES.items():
            if (size := growth.bytes_per_call(workload)) is not None:
                report.figures[f"{prefix}stored_bytes_per_{workload}"] = size
                figure = f"Stored bytes per {CALLS[workload].lower()}, {load}"
                report.judge(figure, f"at most {limit:,}", f"{size:,.0f}", size <= limit)


def judge_settlement(report: Report, by_way: dict[str, Settled], payments_per_s: float) -> None:
    for way, settled in by_way.items():
        if not settled.payments:
            raise BenchError(f"no payment was settled by {way}")
        report.figures[f"{way}_settlements_per_s"] = rate = settled.payments / settled.seconds
        report.figures[f"{way}_settlement_cpu_us"] = cpu_us = settled.cpu_s / settled.payments * 1e6
        target = f"as fast as payments arrive: {payments_per_s:,.0f}"
        measured = f"{rate:,.0f}, at {cpu_us:,.0f} µs of CPU each"
        report.judge(f"Settlements per second, by {way}", target, measured, rate >= payments_per_s)


def _judge_cpu(report: Report, medians: dict[Case, Figures]) -> None:
    cpu_us = {case: median.cpu_us_per_call for case, median in medians.items() if median.cpu_us_per_call is not None}
    ratios = {
        name: ratio(cpu_us[case], cpu_us[baseline])
        for name, (case, baseline) in CPU_RATIOS.items()
        if case in cpu_us and baseline in cpu_us
    }
    report.figures |= ratios
    for name, figure, limit in CPU_TARGETS:
        if name in ratios:
            report.judge(figure, f"at most {limit} times", f"{ratios[name]:.2f} times", ratios[name] <= limit)
    targeted = {name for name, _, _ in CPU_TARGETS}
    if others := [f"`{name}` {times:.2f}" for name, times in ratios.items() if name not in targeted]:
        report.blocks.append(f"Other ratios of CPU: {', '.join(others)}.")
