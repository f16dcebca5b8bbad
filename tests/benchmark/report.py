"""Turns the runs into medians and ratios, as a table or as JSON."""

import json
import statistics
from dataclasses import asdict, astuple

from . import backlog
from .catalog import LARGE
from .load import Case, Figures
from .method import LANGO, LANGO_CATALOG, LANGO_PENDING, MANY, NGINX, Results

WITH_PENDING, WITH_NONE = Case(LANGO_PENDING, "pay", MANY), Case(LANGO, "pay", MANY)
CPU_RATIOS = {
    "read_cpu_vs_nginx": (Case(LANGO, "read", MANY), Case(NGINX, "read", MANY)),
    "pay_cpu_vs_nginx": (Case(LANGO, "pay", MANY), Case(NGINX, "pay", MANY)),
    "catalog_read_cpu_vs_single": (Case(LANGO_CATALOG, "read", MANY), Case(LANGO, "read", MANY)),
    "pending_pay_cpu_vs_none": (WITH_PENDING, WITH_NONE),
}
ROW = "{:<9}{:<15}{:>6}{:>10}{:>9}{:>9}{:>10}{:>17}{:>8}"


def as_json(results: Results) -> str:
    cases = [
        {**asdict(case), **asdict(_median(runs)), "runs": [asdict(run) for run in runs]}
        for case, runs in results.runs.items()
    ]
    document = {
        "machine": asdict(results.machine),
        "seconds": results.seconds,
        "rounds": results.rounds,
        "payments_reconciled": results.payments_reconciled,
        **_comparisons(results),
        "cases": cases,
    }
    return json.dumps(document, indent=2)


def as_table(results: Results) -> str:
    host = results.machine
    lines = [
        f"{host.cpu_model}; {host.filesystem}, {host.disk_sync_ms:.2f} ms per sync",
        f"Medians of {results.rounds} alternating run(s) of {results.seconds} s, the gateway on one core",
        "",
        ROW.format("workload", "gateway", "conns", "calls/s", "p50 ms", "p99 ms", "CPU us", "CPU range", "RSS MB"),
        *(_row(case, runs) for case, runs in results.runs.items()),
        "",
        *(f"{name:<28}{value:>8.2f}" for name, value in _comparisons(results).items()),
    ]
    if any(case.contender == LANGO_CATALOG for case in results.runs):
        lines.append(f"{LANGO_CATALOG} serves {LARGE.upstreams} upstreams of {LARGE.tools_each} tools each.")
    if results.polls_per_s:
        lines.append(f"{LANGO_PENDING} also polls {backlog.SIZE:,} pending payments. Its target is under 10% slower.")
    if results.payments_reconciled:
        lines.append(f"The ledger and the upstream agree on {results.payments_reconciled:,} payments.")
    return "\n".join(lines).rstrip()


def _row(case: Case, runs: list[Figures]) -> str:
    median = _median(runs)
    cpu_us = [run.cpu_us_per_call for run in runs]
    return ROW.format(
        case.workload,
        case.contender,
        case.connections,
        f"{median.calls_per_s:,.0f}",
        f"{median.p50_ms:.2f}",
        f"{median.p99_ms:.2f}",
        f"{median.cpu_us_per_call:,.1f}",
        f"{min(cpu_us):,.0f}-{max(cpu_us):,.0f}",
        f"{median.resident_mb:.1f}",
    )


def _median(runs: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*map(astuple, runs), strict=True)))


def _comparisons(results: Results) -> dict[str, float]:
    """Those for which both sides were run."""
    medians = {case: _median(runs) for case, runs in results.runs.items()}
    comparisons = {
        name: medians[case].cpu_us_per_call / medians[baseline].cpu_us_per_call
        for name, (case, baseline) in CPU_RATIOS.items()
        if case in medians and baseline in medians
    }
    lone, proxied = medians.get(Case(LANGO, "pay", 1)), medians.get(Case(NGINX, "pay", 1))
    if lone and proxied:
        comparisons["pay_added_p50_ms"] = lone.p50_ms - proxied.p50_ms
    if WITH_PENDING in medians and WITH_NONE in medians:
        comparisons["pending_pay_rate_vs_none"] = medians[WITH_PENDING].calls_per_s / medians[WITH_NONE].calls_per_s
    if results.polls_per_s:
        comparisons["pending_polls_per_s"] = statistics.median(results.polls_per_s)
    return comparisons
