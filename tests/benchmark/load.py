"""Runs wrk against one contender, to warm it up or to time it."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from . import HERE, BenchError
from .catalog import SMALL, Catalog
from .processes import Process, output, pinned

MANY = 32
ITEMS_PER_LIST = 10
REPLY_WITHIN_S = 10
# Calls in flight when wrk stops, and audit records written behind the reply, belong to the run's CPU.
SETTLE_S = 0.25


@dataclass(frozen=True)
class Case:
    contender: str
    workload: Literal["read", "large", "pay", "nested", "listed", "list", "mixed"]
    connections: int

    def __str__(self) -> str:
        return f"{self.contender}, {self.workload}, {self.connections} connection(s)"


@dataclass(frozen=True)
class Figures:
    """What was not measured is None."""

    calls_per_s: float
    p50_ms: float
    p99_ms: float
    cpu_us_per_call: float | None
    resident_mb: float | None
    resident_without_binary_mb: float | None
    database_cpu_us_per_call: float | None


@dataclass
class Tally:
    """The load that one ledger has had."""

    # Ids go on from run to run, because idempotency keys, payees and amounts derive from them.
    last_id: int = 0
    # Calls of tools. Listing the tools is not one.
    calls: int = 0
    payments: int = 0


@dataclass(frozen=True)
class Contender:
    # Lango's replies must carry its decision, and a peer may write the upstream's in its own way.
    kind: Literal["lango", "proxy", "peer"]
    # One for each node; they share the connections.
    urls: list[str]
    processes: list[Process]
    token: str
    catalog: Catalog = SMALL
    database: Process | None = None
    sessions: list[str] = field(default_factory=list)
    tool_prefix: str = ""
    # In the mixed workload, one call in so many is a payment.
    payment_every: int = 1
    # A file with a token on each line. A contender that has one gets the working load.
    working_tokens: Path | None = None
    # In the working load, one payment in so many is settled by the status tool, and the rest by callback.
    status_every: int = 10
    tally: Tally = field(default_factory=Tally)


@dataclass(frozen=True)
class Summary:
    """What load.lua prints."""

    right: int
    paid: int
    wrong: int
    first_wrong: str
    lost: int
    last_id: int
    duration_us: int
    p50_us: int
    p99_us: int


def warm_up(contender: Contender, case: Case, seconds: int, core: int) -> None:
    # A first call may load tables, and on a slow machine outlast one warm-up.
    for _ in range(0, REPLY_WITHIN_S, seconds):
        if all(summary.right for summary in _drive(contender, case, seconds, core)):
            return
    raise BenchError(f"{case}: no reply within a run of {seconds} s; try more --seconds")


def run(contender: Contender, case: Case, seconds: int, core: int) -> Figures:
    """With several nodes, rates and CPU are their sums, and latency and memory are the worst one's."""
    nodes, database = contender.processes, contender.database
    nodes_before_s, database_before_s = sum(node.cpu_s() for node in nodes), database.cpu_s() if database else 0
    summaries = _drive(contender, case, seconds, core)
    if not all(summary.right for summary in summaries):
        raise BenchError(f"{case}: no reply in {seconds} s")
    us_per_call = 1e6 / sum(summary.right for summary in summaries)
    return Figures(
        calls_per_s=sum(summary.right / summary.duration_us * 1e6 for summary in summaries),
        p50_ms=max(summary.p50_us for summary in summaries) / 1000,
        p99_ms=max(summary.p99_us for summary in summaries) / 1000,
        cpu_us_per_call=(sum(node.cpu_s() for node in nodes) - nodes_before_s) * us_per_call if nodes else None,
        resident_mb=max((node.resident_mb() for node in nodes), default=None),
        resident_without_binary_mb=max((node.resident_mb() - node.binary_mb() for node in nodes), default=None),
        database_cpu_us_per_call=(database.cpu_s() - database_before_s) * us_per_call if database else None,
    )


def _drive(contender: Contender, case: Case, seconds: int, core: int) -> list[Summary]:
    nodes = range(len(contender.urls))
    with ThreadPoolExecutor(len(nodes)) as pool:
        summaries = list(pool.map(lambda node: _wrk(contender, node, case, seconds, core), nodes))
    time.sleep(SETTLE_S)
    contender.tally.last_id = max(summary.last_id for summary in summaries)
    if case.workload != "list":
        contender.tally.calls += sum(summary.right for summary in summaries)
    contender.tally.payments += sum(summary.paid for summary in summaries)
    return summaries


def _wrk(contender: Contender, node: int, case: Case, seconds: int, core: int) -> Summary:
    nodes = len(contender.urls)
    settings = {
        "WORKLOAD": case.workload,
        "KIND": contender.kind,
        "TOKEN": contender.token,
        "SESSIONS": " ".join(contender.sessions),
        "PREFIX": contender.tool_prefix,
        "TOOLS": contender.catalog.upstreams * contender.catalog.tools_each,
        "PAYMENT_EVERY": contender.payment_every,
        "WORKING_TOKENS": contender.working_tokens or "",
        "ITEMS_PER_LIST": ITEMS_PER_LIST,
        "STATUS_EVERY": contender.status_every,
        # The nodes' ids interleave.
        "LAST_ID": contender.tally.last_id + node,
        "ID_STEP": nodes,
    }
    env = {**os.environ, **{f"BENCH_{name}": str(value) for name, value in settings.items()}}
    wrk = ["wrk", "--threads=1", f"--connections={case.connections // nodes}", f"--duration={seconds}"]
    wrk += [f"--timeout={REPLY_WITHIN_S}", f"--script={HERE / 'load.lua'}", contender.urls[node]]
    printed = output(pinned(core, wrk), env, seconds + 30)
    try:
        summary = Summary(**json.loads(printed.rpartition("\n")[2]))
    except json.JSONDecodeError as error:
        raise BenchError(f"{case}: wrk printed no summary:\n{printed}") from error
    if summary.wrong:
        raise BenchError(f"{case}: {summary.wrong} wrong replies, {summary.right} right. First: {summary.first_wrong}")
    if summary.lost:
        raise BenchError(f"{case}: {summary.lost} socket errors or timeouts, {summary.right} right replies")
    return summary
